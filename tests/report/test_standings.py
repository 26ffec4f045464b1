from datetime import UTC, datetime

import numpy as np
import pandas as pd
import pytest
from made_up import write_run, write_tables
from sklearn.metrics import mean_squared_error, roc_auc_score

import foldwise
from foldwise.artifacts.ledger import Entry, note


def test_runs_are_scored_on_shared_rows_and_todays_labels(tmp_path, capsys):
    source = write_tables(tmp_path, "binary", "auc", rows=900, members=())
    runs = {
        "strong": write_run(source, "strong", 2.0)[1],
        "twin": write_run(source, "twin", 2.0, overrides=["train.lr=0.5"])[1],
        "guess": write_run(source, "guess", 0.2, folds=[0, 1])[1],
    }
    write_run(source, "x-apart", folds=[4])
    write_run(source, "begun", folds=[], predicted=False)
    sent = {"name": "twin", "competition": "c", "time": datetime.now(UTC), "status": "complete", "digest": ""}
    note(tmp_path / "submissions/ledger.json", Entry(tag="a", config_key="twin", public_score=0.75, **sent))
    note(tmp_path / "submissions/ledger.json", Entry(tag="b", config_key="blend", public_score=0.9, **sent))
    folds = pd.read_csv(foldwise.folds(source)["path"])["fold"]
    table = pd.read_csv(tmp_path / "root/train.csv")
    table.loc[:19, "target"] = 1 - table["target"]
    table[:-30].to_csv(tmp_path / "root/train.csv", index=False)

    result = foldwise.runs(source)
    rows, found = np.flatnonzero(folds[:-30] < 2), {run["name"]: run for run in result["runs"]}
    assert result["rows"] == len(rows)
    for name, values in runs.items():
        assert found[name]["score"] == pytest.approx(roc_auc_score(table["target"][rows], values[rows]))
    assert [run["beyond_noise"] for run in result["runs"][:3]] == [None, False, True]
    assert found["x-apart"]["score"] is found["begun"]["score"] is None
    assert (found["guess"]["folds"], found["guess"]["seconds"]) == ([0, 1], 600)
    assert (found["twin"]["leaderboard"], found["twin"]["keys"]) == (0.75, {"train.lr": "0.5"})
    assert "more than noise" in (said := capsys.readouterr().out) and "twin: train.lr=0.5" in said


def test_a_few_groups_cannot_show_that_a_gap_is_more_than_noise(tmp_path):
    source = write_tables(tmp_path, "regression", "rmse", members=())
    table = pd.read_csv(path := tmp_path / "root/train.csv")
    table.assign(site=table.index % 5).to_csv(path, index=False)
    source["task"]["group"] = "site"
    write_run(source, "one", folds=[0])
    write_run(source, "its twin", folds=[0])
    second = foldwise.runs(source)["runs"][1]
    assert second["gap"] > 0 and second["gap_interval"] is second["beyond_noise"] is None


def test_lower_is_better_for_an_error(tmp_path):
    source = write_tables(tmp_path, "regression", "rmse", members=())
    assert foldwise.runs(source)["runs"] == []
    write_run(source, "loose", 1.0)
    labels, values = write_run(source, "tight", 3.0)
    best, other = foldwise.runs(source)["runs"]
    assert (best["name"], best["score"]) == (
        "tight",
        pytest.approx(mean_squared_error(labels, values) ** 0.5),
    )
    assert other["gap_interval"][0] < other["gap"] < other["gap_interval"][1] and other["beyond_noise"]
