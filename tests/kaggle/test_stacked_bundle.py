import json
import runpy
import shutil
import sys
from contextlib import chdir
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from kaggle_tree import PLUGIN, mount, read_tree
from patients import edit_table, patients_table
from sklearn.metrics import roc_auc_score
from workbench import work_here

import foldwise
from foldwise import InputError
from foldwise.kaggle.offline.replicas import Replicas

CONFIG = {
    "name": "a",
    "task": {"root": "root", "id": "image_id", "target": "target", "group": "patient", "metric": "auc"},
    "folds": {"count": 2},
    "loader": {"workers": 0},
    "model": {"name": "net.py:tiny", "pretrained": False},
    "train": {"epochs": 2, "batch_size": 16, "image_size": 8, "lr": 0.03},
    "predict": {"tta": "none"},
    "device": {"kind": "cpu", "cores": 1},
    "ensemble": {"members": ["a", "b"], "columns": ["size", "site", "patient"], "stack": "trees"},
}


@pytest.fixture(scope="module")
def _project(tmp_path_factory):
    """Two runs and their stacked bundle. The test patients' rows are spread over three chunks."""
    random, work = np.random.default_rng(0), tmp_path_factory.mktemp("stacked")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(work)
        for part, rows in (("train", 300), ("test", 80)):
            table, told = patients_table(part, rows, random)
            shades, folder = random.normal(size=rows), Path(f"root/{part}_images")
            folder.mkdir(parents=True)
            for name, shade in zip(table.image_id, shades, strict=True):
                cv2.imwrite(str(folder / f"{name}.png"), np.full((10, 10, 3), 128 + 35 * shade).astype("u1"))
            labelled = table.assign(target=1 * (shades + told > 0))
            labelled.to_csv("root/train.csv" if part == "train" else "solution.csv", index=False)
        table.to_csv("root/test.csv", index=False)
        table[["image_id"]].assign(target=0.5).to_csv("root/sample_submission.csv", index=False)
        Path("net.py").write_text(PLUGIN)
        work_here(patch)
        foldwise.predict(CONFIG, "name=b", "train.lr=0.01")
        foldwise.bundle(CONFIG)
    return work


@pytest.fixture(autouse=True)
def project(_project, kaggle, tmp_path, monkeypatch):
    shutil.copytree(_project, tmp_path, dirs_exist_ok=True)
    work_here(monkeypatch)


@pytest.fixture
def rerun(tmp_path, monkeypatch):
    """In this process, with no library that fits a stacker."""

    def run():
        files = {name: data for name, data in read_tree(Path("root")).items() if not name.startswith("train")}
        root = mount(tmp_path / "no-kaggle", files, {"bundle": read_tree(Path("data/bundles/a"))})
        (pack,) = root.rglob("*.pack")
        monkeypatch.setattr("tempfile.tempdir", str(root / "scratch"))
        for library in ("lightgbm", "sklearn.linear_model"):
            monkeypatch.setitem(sys.modules, library, None)
        unpack = runpy.run_path(str(pack))["unpack"]
        unpack.__globals__["_make_importable"] = lambda *_: None
        with chdir(tmp_path):  # Unpacking leaves this folder.
            result = foldwise.infer(unpack(pack, root / "working"))
        return result, pd.read_csv(result["submission"], index_col=0).target

    return run


def submitted():
    assert json.loads(Path("submissions/a.json").read_text())["stacker"]["name"] == "trees"
    return pd.read_csv("submissions/a.csv", index_col=0).target


def test_the_rerun_sees_groups_whole_though_it_predicts_in_chunks(rerun, capsys):
    pd.testing.assert_series_equal(rerun()[1], submitted(), atol=1e-5)
    assert "unlike its out-of-fold" not in "".join(capsys.readouterr())


def test_load_stacks_too_and_asks_for_the_table():
    models = foldwise.load("data/bundles/a")
    np.testing.assert_allclose(
        models.predict("root/test_images", "root/test.csv").target, submitted(), atol=1e-5
    )
    with pytest.raises(InputError, match="needs the columns size, site, patient"):
        models.predict("root/test_images")


def test_load_warns_of_values_that_the_stacker_has_not_learned(capsys):
    table = pd.read_csv("root/test.csv").replace("arm", "Arm")
    foldwise.load("data/bundles/a").predict("root/test_images", table)
    assert f"not learned (Arm) in {(table.site == 'Arm').sum()} of 80 rows" in capsys.readouterr().out


def test_load_reads_the_table_as_the_competitions_was_read(rerun):
    for table in ("train", "test"):
        edit_table(
            f"root/{table}.csv", lambda rows: rows.replace({"site": {"arm": "hand"}, "size": {"": "-1"}})
        )
    foldwise.bundle(CONFIG, "task.remap={site: {hand: arm}, size: {'-1': null}}")
    loaded = foldwise.load("data/bundles/a").predict("root/test_images", "root/test.csv").target
    np.testing.assert_allclose(loaded, submitted(), atol=1e-5)
    pd.testing.assert_series_equal(rerun()[1], submitted(), atol=1e-5)


def test_the_images_of_one_answer_are_stacked_as_one(rerun):
    for table in ("train", "test"):
        edit_table(f"root/{table}.csv", lambda rows: rows.assign(lesion=rows.image_id))
    edit_table("root/test.csv", lambda rows: rows.assign(lesion=rows.lesion[rows.index // 2 * 2].to_numpy()))
    edit_table("root/sample_submission.csv", lambda rows: rows[::2].rename(columns={"image_id": "lesion"}))
    foldwise.ensemble(CONFIG, "task.answer=lesion")
    foldwise.bundle(CONFIG, "task.answer=lesion")
    loaded = foldwise.load("data/bundles/a").predict("root/test_images", "root/test.csv").target
    np.testing.assert_allclose(loaded, submitted().repeat(2), atol=1e-5)
    pd.testing.assert_series_equal(rerun()[1], submitted(), atol=1e-5)


def test_the_stacker_outlives_a_failing_member(rerun, monkeypatch):
    predict = Replicas.predict
    monkeypatch.setattr(
        Replicas, "predict", lambda self, name, *rest: predict(self, name.replace("b", "?"), *rest)
    )
    monkeypatch.setenv("KAGGLE_IS_COMPETITION_RERUN", "1")
    result, values = rerun()
    labels = pd.read_csv("solution.csv").target
    assert result["dropped"] == ["the member b"]
    assert (
        roc_auc_score(labels, values)
        > roc_auc_score(labels, pd.read_csv("data/runs/a/test.csv").target) + 0.1
    )


def test_a_lost_column_stops_only_the_visible_run(rerun, monkeypatch, capsys):
    edit_table("root/test.csv", lambda rows: rows.drop(columns="site"))
    with pytest.raises(InputError, match="The stacker needs site"):
        rerun()
    monkeypatch.setenv("KAGGLE_IS_COMPETITION_RERUN", "1")
    assert rerun()[0]["predicted"] == 80
    assert "Its values count as missing" in "".join(capsys.readouterr())


def test_the_rerun_warns_of_predictions_unlike_the_out_of_fold_ones(rerun, capsys):
    for path in Path("root/test_images").iterdir():
        cv2.imwrite(str(path), np.zeros((10, 10, 3), np.uint8))
    assert rerun()[0]["predicted"] == 80
    assert "the test predictions of a are unlike its out-of-fold ones" in "".join(capsys.readouterr())
