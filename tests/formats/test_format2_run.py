"""format2/toy/ is format1/'s project with its run, blend and bundle in format 2.

unfinished/ is a run that was stopped in its first fold, and packed/ a bundle of format 3 as it is uploaded,
less foldwise's own code. Never write them again.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from project import zero_the_end
from workbench import oof_of, train_here, work_here

import foldwise
from foldwise import InputError
from foldwise.artifacts.blends import BlendRecord
from foldwise.config import load_config
from foldwise.saved.models import _unpacked

HERE = Path(__file__).parent


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    outputs = shutil.ignore_patterns("data", "submissions", "bundle")
    monkeypatch.chdir(shutil.copytree(HERE / "format1", tmp_path / "project", ignore=outputs))
    shutil.copytree(HERE / "format2/toy", ".", dirs_exist_ok=True)


def test_the_run_and_its_predictions_are_used_as_they_are(monkeypatch):
    calls, blend = work_here(monkeypatch), BlendRecord.load(Path("submissions/toy.json"))
    foldwise.bundle("toy.yaml")
    result = foldwise.run("toy.yaml")
    assert (result["score"], result["caveats"], calls) == (pytest.approx(blend.score), [], [])


def test_the_bundle_opens_and_knows_its_weights():
    assert len(foldwise.load("bundle").models) == 2
    zero_the_end("bundle/checkpoints/toy/fold1-seed0.safetensors")
    with pytest.raises(InputError, match=r"fold1-seed0\.safetensors is missing or damaged"):
        foldwise.load("bundle")


def test_an_unfinished_fold_goes_on_to_the_same_result(capsys):
    shutil.copytree(HERE / "format2/unfinished", "data/runs/unfinished")
    job, _ = train_here(load_config("toy.yaml", ["name=unfinished"]))
    assert "Resuming in fold 0 at epoch 2, step 1" in capsys.readouterr().out
    finished = pd.read_csv("data/runs/toy/fold0-seed0/oof.csv")
    np.testing.assert_allclose(oof_of(job).values, finished.iloc[:, 1:4], atol=0.02)


def test_the_packed_bundle_predicts_the_same_at_home_and_in_a_notebook(monkeypatch):
    found = foldwise.load(HERE / "format2/packed").predict("competition/test_images")
    np.testing.assert_allclose(found, pd.read_csv("data/runs/toy/test.csv", index_col=0), atol=1e-4)
    shutil.copytree("competition", "kaggle/input/competitions/toy")
    Path("kaggle/working").mkdir()
    monkeypatch.setenv("FOLDWISE_KAGGLE_ROOT", str(Path("kaggle").absolute()))
    with _unpacked(next(HERE.glob("format2/packed/*.pack"))) as bundle:
        result = foldwise.infer(bundle)
    assert result["predicted"] == 3
    assert Path(result["submission"]).read_text() == Path("submissions/toy.csv").read_text()
