"""format2/toy/ is format1/'s project with its run, blend and bundle in format 2. Never write it again."""

import shutil
from pathlib import Path

import pytest
from project import zero_the_end
from workbench import work_here

import foldwise
from foldwise import InputError
from foldwise.artifacts.blends import BlendRecord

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
