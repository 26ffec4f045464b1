"""Every kind of task, from the `task` section of its shipped config alone."""

from pathlib import Path

import miniatures_inputs
import miniatures_labels
import miniatures_masks
import miniatures_mixed
import pandas as pd
import pytest
from individuals import write_individuals
from simulated import StillClock
from workbench import work_here

import foldwise
from foldwise.config import load_config
from foldwise.planner.auto import backbones
from foldwise.planner.auto.plan import Plan

MODULES = miniatures_inputs, miniatures_labels, miniatures_masks, miniatures_mixed
WRITERS = {name: write for module in MODULES for name, write in module.WRITERS.items()}
SMALL = (
    "train={image_size: 32, epochs: 1, seeds: [0]}",
    "folds.count=2",
    "device.kind=cpu",
    "loader.workers=0",
)
SLOW = "adrenal", "csiro", "rsna-breast", "whale", "hippocampus"


@pytest.mark.parametrize("name", ["aptos", "salt", *(pytest.param(n, marks=pytest.mark.slow) for n in SLOW)])
def test_each_run_that_it_plans_can_be_trained_and_blended(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    work_here(monkeypatch)
    monkeypatch.setattr("foldwise.commands.auto.Clock", StillClock)
    tiny = backbones.Backbone("tiny", "test_resnet", 0.1, 0, 1e-3, pretrained=False)
    monkeypatch.setattr(backbones, "PRETRAINED", [tiny])
    (root := Path("root")).mkdir()
    task = load_config(name).task.model_dump(mode="json", exclude_unset=True)
    if name == "whale":
        write_individuals(root)
        task = {key: task[key] for key in ("kind", "new_label", "metric")}
    else:
        WRITERS[name](root)
    result = foldwise.auto({"task": task}, "task.root=root", *SMALL, hours=100)

    assert "Skipping tiny" not in capsys.readouterr().out
    trials = Plan.load(Path("data/auto/run/plan.json")).trials
    modes = {False} if task.get("kind") == "segmentation" else {False, True}
    assert {trial.choice.frozen for trial in trials if trial.done} == modes
    written, sample = (
        pd.read_csv(path, dtype=str) for path in (result["submission"], root / "sample_submission.csv")
    )
    assert list(written) == list(sample)
    assert written.iloc[:, 0].equals(sample.iloc[:, 0])
