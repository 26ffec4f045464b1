"""The config that auto was given says nothing of masks, and the clock stands still."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from miniatures_masks import salt
from simulated import StillClock
from stand_in import SLUG
from workbench import work_here

import foldwise
from foldwise import InputError
from foldwise.artifacts.blends import BlendRecord

CONFIG = {
    "name": "my",
    "task": {"root": "comp", "competition": SLUG},
    "folds": {"count": 2},
    "model": {"name": "net.py:pixelwise"},
    "train": {"epochs": 4, "lr": 0.1, "batch_size": 4, "image_size": 32, "seeds": [0]},
    "loader": {"workers": 0},
    "device": {"kind": "cpu"},
}
PLUGIN = "from torch import nn\n\ndef pixelwise(num_classes):\n    return nn.Conv2d(3, num_classes, 1)\n"
CSV, WRITTEN = Path("submissions/my.csv"), "data/auto/my/my.yaml"


@pytest.fixture(scope="module")
def _project(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(work := tmp_path_factory.mktemp("auto"))
        Path("comp").mkdir()
        salt(Path("comp"), count=24)
        shutil.rmtree("comp/train/masks")
        for table in Path("comp").glob("*.csv"):  # The stand-in scores a column of this name.
            table.write_text(table.read_text().replace("rle_mask", "label"))
        Path("net.py").write_text(PLUGIN)
        work_here(patch)
        patch.setattr("foldwise.commands.auto.Clock", StillClock)
        return work, foldwise.auto(CONFIG, hours=100)


@pytest.fixture(autouse=True)
def made(_project, kaggle, tmp_path, monkeypatch):
    """What auto returned."""
    shutil.copytree(_project[0], tmp_path, dirs_exist_ok=True)
    work_here(monkeypatch)
    monkeypatch.setattr("foldwise.kaggle.bundle.wheels_for", lambda *_: {})
    kaggle.solution = Path("comp/sample_submission.csv").read_bytes()
    return _project[1]


def test_the_same_config_submits_bundles_and_reports_autos_blend(made, kaggle):
    written = CSV.read_bytes()
    CSV.unlink()
    assert foldwise.submit(CONFIG)["cv_score"] == made["score"]
    assert kaggle.storage["blob0"] == written
    assert foldwise.bundle(CONFIG)["key"] == foldwise.bundle(WRITTEN)["key"]
    assert {run["name"]: run["score"] for run in foldwise.runs(CONFIG)["runs"]} == made["scores"]
    assert "the blend my" in Path(foldwise.report(CONFIG)["path"]).read_text()
    assert not Path("data/runs/my/run.json").exists()


@pytest.mark.parametrize("verb", [foldwise.submit, foldwise.bundle])
def test_mended_labels_or_an_edited_config_outdate_it_and_the_remedy_works(kaggle, verb):
    table = pd.read_csv("comp/train.csv", dtype=str)
    table.assign(label=table.label.mask(table.index == 1, "1 5")).to_csv("comp/train.csv", index=False)
    with pytest.raises(InputError, match=rf"(?s)the labels in train\.csv changed.*CONFIG={WRITTEN}"):
        verb(CONFIG)
    assert not kaggle.calls
    foldwise.ensemble(WRITTEN)
    verb(CONFIG)
    with pytest.raises(InputError, match="out of date"):
        verb(CONFIG, "task.kind=segmentation", "task.masks.order=rows")


def test_a_later_blend_of_the_users_own_takes_nothing_from_auto():
    own = "task.kind=segmentation", "task.masks.order=columns"
    foldwise.run(CONFIG, *own)
    assert [member.run for member in BlendRecord.load(CSV.with_suffix(".json")).members] == ["my"]
    with pytest.raises(InputError, match="segmentation"):
        foldwise.runs(CONFIG)


@pytest.mark.slow
def test_the_same_config_rehearses_it():
    assert foldwise.rehearse(CONFIG, "kaggle.rehearsal_images=6")["predicted"] == 6
