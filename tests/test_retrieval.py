"""Identification, and predictions that keep a row's likeliest classes, through every stage."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from individuals import NEW, write_individuals
from safetensors.numpy import load_file
from small_runs import SMALL, rerun
from workbench import assert_same_weights, oof_of, stop_at, train_here, work_here

import foldwise
from foldwise.config import load_config
from foldwise.core.errors import InputError, OutOfTime
from foldwise.session import Session

LEARNS = (
    *SMALL,
    "model={name: 'individuals:grid_of_colours', pooling: null}",
    "train={image_size: 16, epochs: 12, lr: 0.005, batch_size: 8}",
    "augment.transforms=[]",
)
AS_CLASSES = (*LEARNS, "task={kind: multiclass, new_label: null}", "train={loss: cross_entropy, epochs: 2}")


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    work_here(monkeypatch)


def test_the_shipped_config_lists_five_individuals_a_row():
    truth = write_individuals(Path("root"), known=5, photos=2, singles=6, new=6)
    written = pd.read_csv(foldwise.run("whale", *SMALL)["submission"])
    assert written.Image.equals(truth.Image)
    assert all(len(set(row.split()) & set(truth.Id)) == 5 for row in written.Id)


def test_planted_individuals_are_found_and_strangers_are_called_new(monkeypatch):
    truth = write_individuals(Path("root"))
    result = foldwise.run("whale", *LEARNS)
    written = pd.read_csv(result["submission"])
    # No classifier could: strangers share nothing, and a single photo is in only one model's gallery.
    is_right = written.Id.str.split().str[0] == truth.Id
    assert is_right[truth.Id == NEW].mean() > 0.7 and is_right[truth.Id != NEW].mean() > 0.7
    assert result["score"] > 0.9
    assert foldwise.run("whale", *LEARNS, "name=untrained", "train={epochs: 1, lr: 1.0e-9}")["score"] < 0.6

    session = Session(load_config("whale", LEARNS))
    names, folds = pd.read_csv("root/train.csv").Id, session.folds.folds
    gallery = load_file(session.run.path / "fold0-seed0" / "model.safetensors")["gallery.classes"]
    enrolled = np.array(session.competition.task.outputs)[gallery]
    assert sorted(enrolled) == sorted(names[(folds != 0) & (names != NEW)])
    assert session.truth.labels.sum(axis=0)[0] == 8 + 4  # A held-out single photo is new to its model.

    stored, model = pd.read_csv(session.run.test), foldwise.load(session.run.path)
    paths = [f"root/test/{name}" for name in stored.Image]
    loaded = model.predict(paths)
    assert (stored.class_1 == truth.Id)[truth.Id != NEW].mean() > 0.9
    assert list(loaded.class_1) == list(stored.class_1)
    np.testing.assert_allclose(loaded.value_1, stored.value_1, atol=1e-5)
    np.testing.assert_allclose((model.embed(paths) ** 2).sum(axis=1), 2, rtol=1e-4)
    assert "Confusion matrix" in Path(foldwise.report("whale", *LEARNS)["path"]).read_text()
    pd.testing.assert_frame_equal(rerun("whale", LEARNS, monkeypatch), written)


@pytest.mark.slow
def test_a_refit_has_a_gallery_and_runs_blend():
    truth = write_individuals(Path("root"))
    foldwise.predict("whale", *LEARNS, "name=other", "train.refit=true")
    result = foldwise.run(
        "whale", *LEARNS, "ensemble={members: [whale, other], method: greedy}", "task.metric=accuracy"
    )
    assert (pd.read_csv(result["submission"]).Id.str.split().str[0] == truth.Id).mean() > 0.75


def test_a_resumed_model_has_the_same_weights_and_neighbours():
    write_individuals(Path("root"), known=5, photos=4)
    whole, broken = (load_config("whale", [*LEARNS, "train.epochs=2", f"name={name}"]) for name in "ab")
    with pytest.raises(OutOfTime):
        train_here(broken, heartbeat=stop_at(3))
    first, second = (train_here(config)[0] for config in (whole, broken))
    assert_same_weights(first, second)
    assert (oof_of(first).values != oof_of(second).values).nnz == 0


@pytest.mark.parametrize(
    "metric", ["f1", pytest.param("sklearn.metrics:accuracy_score", marks=pytest.mark.slow)]
)
def test_the_likeliest_classes_score_and_submit_as_all_do(metric):
    write_individuals(Path("root"))
    whole = (*AS_CLASSES, f"task.metric={metric}", "predict.tta=hflip")
    few = (*whole, "task.top_k=17")
    ours = foldwise.run("whale", *few)
    written = pd.read_csv(ours["submission"])
    assert "class_17" in pd.read_csv("data/runs/whale/oof.csv")
    assert foldwise.runs("whale", *few)["runs"][0]["score"] == pytest.approx(ours["score"])
    if metric == "f1":
        assert "Confusion matrix" in Path(foldwise.report("whale", *few)["path"]).read_text()
        files = "{oof: data/runs/whale/oof.csv, test: data/runs/whale/test.csv}"
        blend = foldwise.ensemble("whale", *few, "name=blend", f"ensemble.members=[whale, {files}]")
        assert blend["score"] == pytest.approx(ours["score"])
        foldwise.predict(
            "whale", *few, "name=student", "train.pseudo_labels={teachers: whale, min_confidence: 0}"
        )

    theirs = foldwise.run("whale", *whole)  # The same models, predicted again with every class.
    assert NEW in pd.read_csv("data/runs/whale/oof.csv")
    model, photo = foldwise.load("data/runs/whale"), next(Path("root/test").iterdir())
    assert NEW in model.predict(photo) and model.embed(photo).min() < 0  # Features, and no probabilities.
    assert theirs["score"] == pytest.approx(ours["score"])
    assert (pd.read_csv(theirs["submission"]).Id == written.Id).all()
    assert foldwise.run("whale", *few)["score"] == pytest.approx(ours["score"])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ((*AS_CLASSES, "task={top_k: 5, metric: log_loss}"), "log_loss needs a probability for every class"),
        ((*LEARNS, "task.metric=auc"), "auc needs a probability"),
        ((*LEARNS, "task.top_k=3"), "needs at least 5"),
        ((*LEARNS, "task.kind=multiclass"), "task.new_label is for identification"),
        ((*LEARNS, "ensemble={members: [whale, whale], method: rank}"), "rank needs every class"),
    ],
)
def test_what_needs_every_class_is_refused(overrides, message):
    write_individuals(Path("root"), known=5, photos=2)
    with pytest.raises(InputError, match=message):
        foldwise.run("whale", *overrides)


def test_the_real_table_keeps_the_likeliest_by_itself():
    real = Path(os.environ.get("FOLDWISE_TEST_DATA", "absent"), "layouts", "whale")
    if not real.is_dir():
        pytest.skip("needs the real tables")

    def competition(*overrides):
        return Session(load_config("whale", [*overrides, f"task.root={real}"])).competition

    task = competition().task
    assert (task.outputs[0], len(task.outputs), task.top_k) == (NEW, 5005, 20)
    assert competition(*AS_CLASSES).task.top_k == 20
    whole = competition(*AS_CLASSES, "task.metric=log_loss")
    assert not whole.task.top_k and "keep all 5,005 classes" in " ".join(whole.warnings)
