"""A run of format 1 is adopted when its one key matches, and is then known part by part like any other."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from project import cut_short, zero_the_end
from workbench import work_here

import foldwise
from foldwise import InputError

RUN = Path("data/runs/toy")
BLEND = ("name=final", "ensemble.members=[toy]")


@pytest.fixture(autouse=True)
def calls(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(Path(__file__).with_name("format1"), tmp_path / "project"))
    return work_here(monkeypatch)


def weights():
    return {path: (path.stat().st_ctime_ns, path.read_bytes()) for path in RUN.glob("*/model.safetensors")}


def mend_a_label():
    table = pd.read_csv("competition/train.csv")
    table.loc[0, "label"] = "red"
    table.to_csv("competition/train.csv", index=False)


@pytest.mark.parametrize("first", [(), BLEND], ids=["by its own config", "by a blend"])
def test_an_adopted_run_keeps_its_weights_and_outlives_a_mended_label(calls, first):
    before, score = weights(), foldwise.ensemble("toy.yaml", *first)["score"]
    mend_a_label()
    result = foldwise.predict("toy.yaml")
    assert result["score"] != score and "1 labels were changed" in result["notes"][0]
    assert weights() == before and not calls
    zero_the_end(RUN / "fold1-seed0/model.safetensors")
    with pytest.raises(InputError, match=r"fold1-seed0/model\.safetensors is damaged"):
        foldwise.predict("toy.yaml")


def test_a_run_whose_key_no_longer_matches_is_refused_by_name_and_still_blends(calls):
    mend_a_label()
    with pytest.raises(InputError, match="other tables, folds or parent runs"):
        foldwise.predict("toy.yaml")
    assert "toy" in [run["name"] for run in foldwise.runs("toy.yaml")["runs"]]
    before = pd.read_csv(RUN / "oof.csv")
    assert "an earlier foldwise trained toy" in foldwise.ensemble("toy.yaml", *BLEND)["caveats"][0]
    pd.testing.assert_frame_equal(pd.read_csv(RUN / "oof.csv"), before, atol=1e-5)
    assert "train_fit" not in calls


def test_without_its_record_no_config_adopts_it():
    (RUN / "run.json").unlink()
    with pytest.raises(InputError, match=r"run\.json is missing or damaged"):
        foldwise.predict("toy.yaml", "train.lr=0.5")


def test_predictions_that_were_cut_short_are_not_adopted(calls):
    before = pd.read_csv(RUN / "test.csv")
    cut_short(next(RUN.glob("fold0-seed0/tta-*/test.csv")))
    foldwise.predict("toy.yaml")
    pd.testing.assert_frame_equal(pd.read_csv(RUN / "test.csv"), before, atol=1e-5)
    assert calls == ["predict_fit"]


def test_it_is_taken_over_from_an_earlier_output_and_can_be_a_parent(calls):
    foldwise.predict("toy.yaml", "paths.data=later", "train.resume_from=data")
    assert not calls
    with pytest.raises(InputError, match="has learned from 6 of the rows that validate fold 1"):
        foldwise.train("toy.yaml", "name=b", f"model.pretrained={RUN}/fold0-seed0/model.safetensors", fold=1)
    foldwise.train("toy.yaml", "name=b", "train={init_from: toy, pseudo_labels: {teachers: toy}}")
    assert calls.count("train_fit") == 2 and "predict_fit" not in calls
