"""Sparse predictions against the same values held whole."""

from pathlib import Path

import numpy as np
import pytest
import torch

from foldwise.artifacts import top_k_file
from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.task import Task
from foldwise.blending.assessment import correlations, nest
from foldwise.blending.combine import combiner_for
from foldwise.core import top_k
from foldwise.core.errors import InputError
from foldwise.modeling.gallery import Gallery
from foldwise.modeling.losses import arcface
from foldwise.targets import metric_for
from foldwise.targets.matrix import one_hot

SAMPLE = Path(__file__).parent / "formats/format2/top_k/oof.csv"
NAMES = tuple(f"{n:02}" for n in range(30))


def task_of(outputs=NAMES, **fields):
    usual = {"kind": "multiclass", "metric": "accuracy", "top_k": 6}
    return Task(id="id", outputs=outputs, targets=("y",), **usual | fields)


def noisy(seed, rows=300):
    classes = np.random.default_rng(0).integers(30, size=rows)
    values = np.random.default_rng(seed).dirichlet(np.ones(30), rows) + 0.07 * np.eye(30)[classes]
    return one_hot(classes, 30), values.astype(np.float32)


@pytest.mark.parametrize("name", ["accuracy", "balanced_accuracy", "recall", "f1", "kappa", "map_at_k"])
def test_a_metric_of_the_likeliest_loses_nothing(name):
    (labels, values), metric = noisy(1), metric_for(task_of(metric=name))
    assert metric(labels, top_k.keep(values, 6)) == pytest.approx(metric(labels.toarray(), values))


@pytest.mark.parametrize("method", ["mean", "greedy"])
def test_a_nested_blend_is_the_one_of_the_same_values_held_whole(method):
    labels, members = noisy(1)[0], [top_k.keep(noisy(seed)[1], 6) for seed in (1, 2, 3)]
    whole, folds = [member.toarray() for member in members], np.arange(300) % 3
    combiner = combiner_for(task_of(metric="f1"), method, [1, 1, 1])
    ours, theirs = nest(combiner, labels, members, folds), nest(combiner, labels.toarray(), whole, folds)
    np.testing.assert_allclose(ours.values.toarray(), theirs.values, atol=1e-7)
    np.testing.assert_array_equal(ours.answers.toarray(), theirs.answers)
    np.testing.assert_allclose(correlations(members), correlations(whole), atol=2e-4)


def test_files_are_read_and_written_in_chunks(tmp_path, monkeypatch):
    monkeypatch.setattr(top_k_file, "_CELLS", 1000)
    values, ids, folds = noisy(1)[1], np.array([f"{n:04}" for n in range(300)], object), np.arange(300) % 3
    Predictions(ids, values, folds).save(tmp_path / "whole.csv", task_of(top_k=0))
    Predictions(ids, top_k.keep(values, 6), folds).save(tmp_path / "few.csv", task_of())
    for name in ("whole.csv", "few.csv"):
        found = Predictions.load(tmp_path / name, task_of())
        np.testing.assert_array_equal(found.values.toarray(), values * (values >= np.sort(values)[:, [-6]]))
        assert list(found.ids) == list(ids) and list(found.folds) == list(folds)
    Predictions(ids[:0], top_k.keep(values[:0], 6)).save(tmp_path / "none.csv", task_of())
    assert Predictions.load(tmp_path / "none.csv", task_of()).values.shape == (0, 30)
    with pytest.raises(InputError, match="needs them all"):
        Predictions.load(tmp_path / "few.csv", task_of(top_k=0))


def test_the_stored_sample_opens_and_a_later_format_is_refused(tmp_path):
    found = Predictions.load(SAMPLE, task := task_of(("01", "NA", "c"), top_k=2))
    assert found.values.toarray().tolist() == [[0.125, 0.75, 0], [0, 0, 1]] and list(found.ids) == [
        "007",
        "b",
    ]
    (tmp_path / "later.csv").write_text(SAMPLE.read_text().replace("007,1", "007,2"))
    with pytest.raises(InputError, match="has format 2"):
        Predictions.load(tmp_path / "later.csv", task)


def test_a_model_has_no_say_on_an_individual_that_it_never_saw():
    parts = [top_k.keep(np.array([row], np.float32), 3) for row in ([0.75, 0.5, 0.5], [0, 0.25, 0])]
    assert top_k.mean(parts, absent=[[], [0]]).toarray().tolist() == [[0.75, 0.375, 0.25]]


def test_nan_is_never_dropped():
    values = np.array([[0.5, np.nan, 0.4, 0.1], [0.5, 0.3, 0.1, 0.1]], np.float32)
    assert list(top_k.finite_rows(top_k.keep(top_k.keep(values, 3), 1))) == [False, True]


def test_a_folds_threshold_for_a_new_individual_comes_from_the_other_folds():
    task = task_of(("new", "a", "b"), kind="identification", metric="map_at_k", new_label="new", top_k=3)
    # Strangers reach 0.7 in fold 0 and 0.2 in fold 1; known individuals 0.9 and 0.4.
    values = top_k.keep(np.array([[0, cosine, 0.01] for cosine in (0.7, 0.9, 0.2, 0.4)], np.float32), 3)
    labels = one_hot(np.array([0, 1, 0, 1]), 3)
    nested = nest(combiner_for(task, "mean", [1]), labels, [values], np.array([0, 0, 1, 1]))
    thresholds = nested.answers.toarray()[:, 0]
    assert 0.2 < thresholds[0] < 0.4 and 0.7 < thresholds[2] < 0.9
    assert metric_for(task).formula(labels, nested.answers)(None) == 0.75


def test_arcface_adds_its_margin_to_the_true_angle():
    cosines, true = torch.linspace(-0.9, 0.9, 12).reshape(3, 4), torch.tensor([0, 3, 1])
    targets = torch.eye(4)[true]
    expected = torch.nn.functional.cross_entropy(
        20 * (cosines.acos() + 0.4 * targets).cos(), true, reduction="none"
    )
    torch.testing.assert_close(arcface(20, 0.4)(cosines, targets), expected)


def test_an_individual_is_as_near_as_its_nearest_photo():
    gallery = Gallery.of(np.array([[1, 0], [0.6, 0.8], [0, 1]]), np.array([2, 0, 2]))
    np.testing.assert_allclose(gallery.similarities(np.array([[0.8, 0.6]]), 3), [[0.96, 0, 0.8]], rtol=1e-6)
