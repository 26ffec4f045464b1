"""Real runs of tiny models. The clock stands still, so no choice depends on this machine's speed."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from project import mend_label, write_project
from simulated import StillClock
from workbench import work_here

import foldwise
from foldwise.artifacts.blends import BlendRecord
from foldwise.cli import main
from foldwise.core.errors import OutOfTime
from foldwise.planner.auto import backbones
from foldwise.planner.auto.plan import Plan
from foldwise.planner.auto.stages import RealStages

CONFIG = {
    "name": "a",
    "task": {"root": "comp"},
    "folds": {"count": 2},
    "train": {"epochs": 2, "image_size": 8, "seeds": [0]},
    "loader": {"workers": 0},
    "device": {"kind": "cpu"},
}
SUBMISSION, PLAN = Path("submissions/a.csv"), Path("data/auto/a/plan.json")


@pytest.fixture(autouse=True)
def calls(tmp_path, monkeypatch):
    """Of the workers. One backbone is at hand, and one is not."""
    monkeypatch.chdir(tmp_path)
    write_project()
    offered = [backbones.Backbone(label, "tiny:Tiny", 0.01, 0, 0.1) for label in ("tiny", "absent")]
    offered[1] = backbones.Backbone("absent", "nobody/absent", 1, 5, 0.1)
    monkeypatch.setattr(backbones, "PRETRAINED", offered)
    monkeypatch.setattr(backbones, "_why_absent", lambda name: "offline" * ("absent" in name))
    monkeypatch.setattr("foldwise.commands.auto.Clock", StillClock)
    return work_here(monkeypatch)


def auto(*overrides):
    return foldwise.auto(CONFIG, *overrides, hours=100)


def test_its_configs_give_the_same_under_run_and_a_second_command_trains_nothing(calls, capsys):
    result, said, submitted = auto(), capsys.readouterr().out, SUBMISSION.read_bytes()

    assert "Skipping nobody/absent: it cannot be downloaded (offline)." in said
    assert list(result["weights"]) == ["a-1-tiny-frozen-8", "a-2-tiny-8"]
    assert [Path(path).stem for path in result["configs"]] == [*result["weights"], "a"]
    assert result["score"] > 0.8

    calls.clear()
    assert auto() == result
    assert not {"train_fit", "predict_fit"} & set(calls)

    configs = [shutil.copy(path, ".") for path in result.pop("configs")]
    shutil.rmtree("data")
    shutil.rmtree("submissions")
    *runs, blend = map(foldwise.run, configs)
    assert [run["score"] for run in runs] == list(result["scores"].values())
    assert (blend, SUBMISSION.read_bytes()) == (result, submitted)


def test_there_is_a_submission_before_any_model_and_a_kill_loses_nothing(calls, monkeypatch):
    def killed(stages, trial, folds):
        seen.append((trial.name, folds, pd.read_csv(SUBMISSION).label.nunique()))
        if len(seen) == 3:
            raise KeyboardInterrupt
        train(stages, trial, folds)

    seen, train = [], RealStages.train
    monkeypatch.setattr(RealStages, "train", killed)
    with pytest.raises(KeyboardInterrupt):
        auto()
    assert seen == [("a-1-tiny-frozen-8", 2, 1), ("a-2-tiny-8", 1, 3), ("a-2-tiny-8", 2, 3)]
    assert "folds: [0]" in Path("data/auto/a/a-2-tiny-8.yaml").read_text()

    calls.clear()
    assert len(auto()["weights"]) == 2
    assert calls.count("train_fit") == 1


def test_a_better_submission_is_not_replaced(capsys):
    stated = "task.metric=log_loss", "model={name: 'tiny:Tiny', pretrained: false}"
    good = foldwise.run(CONFIG, *stated, "train.epochs=15", "train.lr=0.1", "train.batch_size=4")
    before = SUBMISSION.read_bytes(), BlendRecord.load(Path("submissions/a.json"))

    assert auto(*stated, "train.lr=1e-6")["score"] == good["score"]
    assert (SUBMISSION.read_bytes(), BlendRecord.load(Path("submissions/a.json"))) == before
    assert "worse than the submission" in capsys.readouterr().out


def test_other_labels_start_a_new_plan_beside_the_old_runs():
    first = auto("model.probe=true")
    mend_label(0)
    second = auto("model.probe=true")

    assert (list(first["weights"]), list(second["weights"])) == (["a-1-tiny-frozen-8"], ["a-2-tiny-frozen-8"])
    assert Path("data/runs/a-1-tiny-frozen-8/oof.csv").is_file()


def test_with_no_time_for_a_model_it_says_that_the_submission_is_a_constant(monkeypatch):
    def late(stages, *_):
        clock.time = clock.until
        raise OutOfTime("Stopped before the time limit.")

    clock = StillClock()
    monkeypatch.setattr("foldwise.commands.auto.Clock", lambda: clock)
    monkeypatch.setattr(RealStages, "train", late)
    result = auto()

    assert (result["score"], result["configs"], result["weights"]) == (pytest.approx(1 / 3), [], {})
    assert "same answer" in result["caveats"][0]
    assert len(pd.read_csv(result["submission"])) == 4


def test_a_missing_image_is_an_error_and_no_backbone_is_blamed(capsys):
    Path("comp/train_images/train05.bmp").unlink()
    with pytest.raises(foldwise.InputError, match="train05"):
        auto()
    assert "Skipping tiny" not in capsys.readouterr().out


@pytest.mark.parametrize("hours", [[], ["--hours", "0"], ["--hours", "nan"]])
def test_it_needs_a_budget(hours, capsys):
    assert main(["auto", "beans", *hours]) == 2
    assert "hours" in capsys.readouterr().err


@pytest.mark.slow
def test_with_no_backbone_at_hand_it_trains_from_scratch(monkeypatch):
    monkeypatch.setattr(backbones, "_why_absent", lambda name: "offline")
    auto("train.image_size=32")
    assert [trial.settings["model.pretrained"] for trial in Plan.load(PLAN).trials] == [False]


@pytest.mark.slow
def test_on_shuffled_labels_it_reports_chance(monkeypatch):
    """Six backbones whose features are noise. The best of them looks far better than it is."""
    noise = [backbones.Backbone(f"noise{k}", "tiny:Noise", 0.01, 0, 0.1, args={"seed": k}) for k in range(6)]
    monkeypatch.setattr(backbones, "PRETRAINED", noise)
    write_project(rows=60)
    table = pd.read_csv("comp/train.csv")
    table.assign(label=np.random.default_rng(0).permutation(60) % 2).to_csv("comp/train.csv", index=False)
    pd.read_csv("comp/sample_submission.csv").assign(label=0.5).to_csv(
        "comp/sample_submission.csv", index=False
    )
    result = auto("model.probe=true", "task.metric=auc")

    assert len(result["scores"]) == 6
    assert max(result["scores"].values()) > 0.6
    assert result["interval"][0] < 0.5 < result["interval"][1]
    assert result["method"] == "mean"
