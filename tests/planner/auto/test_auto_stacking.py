"""When auto turns stacking on. The members are files, so nothing is trained or timed."""

from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from patients import edit_table, write_patients
from simulated import StillClock

import foldwise
from foldwise.config import load_config
from foldwise.planner.auto import backbones, campaign
from foldwise.planner.auto.facts import DataProfile, Machine, Stated
from foldwise.planner.auto.loop import Planner
from foldwise.planner.auto.prospects import Situation
from foldwise.session import Session


@pytest.fixture
def config(tmp_path):
    """Beside the columns that both tables have, the training table has a diagnosis."""
    config = write_patients(tmp_path, rows=300, members=1)
    del config["ensemble"]["columns"]
    edit_table(tmp_path / "root/train.csv", lambda rows: rows.assign(diagnosis=rows.target + rows.site))
    return config


def keys_for(config, *overrides, rows=300, budget=3600):
    config = load_config(config, overrides)
    data = DataProfile(rows=rows, test_rows=200, folds=3, outputs=1, height=8, width=8, shorter_side=8)
    now = Situation(data, Machine(), {}, budget, budget, Stated.of(config))
    return campaign._stacking(Session(config), now)


def test_it_stacks_on_the_columns_that_both_tables_have(config, tmp_path, monkeypatch, capsys):
    for part in ("train", "test"):
        (folder := tmp_path / f"root/{part}_images").mkdir()
        for name in pd.read_csv(tmp_path / f"root/{part}.csv").image_id:
            cv2.imwrite(str(folder / f"{name}.png"), np.zeros((8, 8, 3), np.uint8))
    monkeypatch.setattr("foldwise.commands.auto.Clock", StillClock)
    tiny = backbones.Backbone("tiny", "test_resnet", 0.1, 0, 1e-3, pretrained=False)
    monkeypatch.setattr(backbones, "PRETRAINED", [tiny])
    monkeypatch.setattr(Planner, "run", lambda planner: planner.stages.blend([]))
    result = foldwise.auto(config, "device.kind=cpu", hours=1)

    assert "will try to stack on patient, size, site, noise:" in capsys.readouterr().out
    assert result["stacker"] and result["score"] > result["stacking"]["plain_score"] + 0.05
    submitted = (path := Path(result["submission"])).read_bytes()
    path.unlink()
    again = foldwise.ensemble(tmp_path / "data/auto/blend/blend.yaml")
    assert (again["stacking"], path.read_bytes()) == (result["stacking"], submitted)


@pytest.mark.parametrize("stated", ["ensemble.stack=false", "ensemble.stack=linear", "ensemble.columns=site"])
def test_what_the_user_says_of_stacking_stands(config, stated):
    assert keys_for(config, stated) == {}


def test_it_does_not_stack_without_the_time(config, capsys):
    assert keys_for(config, rows=1_000_000, budget=600) == {}
    assert "There is no time to stack on patient, size" in capsys.readouterr().out
    assert keys_for(config, rows=1_000_000, budget=100 * 3600)["ensemble.stack"] is True


def test_it_does_not_stack_a_task_that_cannot_be_stacked(tmp_path):
    config = write_patients(tmp_path, "multiclass", "accuracy")
    del config["ensemble"]["columns"]
    assert keys_for(config) and keys_for(config, "task.top_k=2") == {}


def test_it_leaves_out_a_column_whose_test_values_are_all_new(config, tmp_path):
    edit_table(tmp_path / "root/test.csv", lambda rows: rows.assign(site="another " + rows.site))
    assert keys_for(config)["ensemble.columns"] == ["patient", "size", "noise"]


@pytest.mark.parametrize("kept", [lambda rows: rows[["image_id"]], lambda rows: rows[:0]])
def test_it_does_not_stack_unless_test_rows_show_a_column(config, tmp_path, kept):
    edit_table(tmp_path / "root/test.csv", kept)
    assert keys_for(config) == {}
