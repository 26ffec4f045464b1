"""Compact labels read, hash and compare as the dense array does."""

import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from tabletop import load

from foldwise.core.records import key_of
from foldwise.targets import target_for
from foldwise.targets.matrix import Labels


@pytest.mark.parametrize("stored", [np.asarray, sparse.csr_array])
def test_labels_stand_for_the_dense_array(stored):
    marks = (np.random.default_rng(0).random((700, 2000)) < 0.001).astype(np.float32)
    marks[1] = marks[0]
    marks[:2, 5], marks[2, 7] = np.nan, 1
    labels = Labels.joined([Labels.of(stored(marks)), Labels.unknown(3, 2000)])
    dense = np.concatenate([marks, np.full((3, 2000), np.nan, np.float32)])
    assert key_of(labels) == key_of(dense)
    np.testing.assert_array_equal(labels[np.array([702, 2])], dense[[702, 2]])
    np.testing.assert_array_equal(labels.take(np.arange(2, 700)).mean(), marks[2:].mean(axis=0))
    assert labels.differ(np.array([0, 0, 700]), np.array([1, 2, 701])).tolist() == [False, True, False]


@pytest.mark.parametrize(("kind", "metric"), [("multiclass", "accuracy"), ("multilabel", "f1")])
def test_many_classes_take_little_memory(tmp_path, kind, metric):
    rows = " / ".join(f"t{row},w{row % 4000}" for row in range(8000))
    files = {"train.csv": f"id,label / {rows}", "sample_submission.csv": "id,label / x,w0"}
    tracemalloc.start()
    competition = load(tmp_path, files, kind=kind, metric=metric)
    target, labels = target_for(competition.task), competition.labels.take(competition.train)
    assert target.strata(labels.cells, 2)[1].sum() == 8000 and (target.sampling_weights(labels) == 0.5).all()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4000 * 4000 * 2
