"""The metrics of single competitions, each against scikit-learn or a sum done by hand."""

import numpy as np
import pytest
from made_up import guesses, labels_of, task_of
from scipy.stats import entropy, laplace
from sklearn import metrics
from tabletop import load

from foldwise.targets import metric_for

RANDOM = np.random.default_rng(0)
COUNTS = RANDOM.integers(0, 3, 300)


def agrees(task, labels, values, reference):
    """On the rows themselves, and on a resample of them."""
    metric, rows = metric_for(task), np.arange(300).repeat(COUNTS)
    assert metric(labels, values) == pytest.approx(reference(labels, values), abs=1e-6)
    resampled = metric.formula(labels, metric.answers(values))(COUNTS.astype(float))
    assert resampled == pytest.approx(reference(labels[rows], values[rows]), abs=1e-6)


@pytest.mark.parametrize("digits", [1, 6])
def test_partial_auc(digits):
    def reference(labels, values):
        scaled = metrics.roc_auc_score(1 - labels, -values, max_fpr=0.2)  # McClish's scale, undone below.
        return 0.02 + (0.2 - 0.02) * (2 * scaled - 1)

    labels = labels_of("binary")
    agrees(task_of("binary", "partial_auc"), labels, guesses("binary", labels).round(digits), reference)


def test_probabilistic_f1():
    labels, values = np.array([[1], [1], [0]]), np.array([[0.9], [0.3], [0.4]])
    precision, recall = 1.2 / 1.6, 1.2 / 2
    expected = 2 * precision * recall / (precision + recall)
    assert metric_for(task_of("binary", "probabilistic_f1"))(labels, values) == pytest.approx(expected)
    decided = metric_for(task_of("binary", "probabilistic_f1", needs_decisions=True))
    assert decided(labels, values, [0.2]) == pytest.approx(0.8)


def test_macro_recall_counts_a_class_that_is_only_predicted():
    labels = np.eye(4)[np.arange(300) % 3]

    def reference(labels, values):
        return metrics.recall_score(labels.argmax(1), values.argmax(1), average="macro", zero_division=0)

    agrees(task_of("multiclass", "recall"), labels, guesses("multiclass", labels), reference)


def test_map_at_k():
    values = np.array([[0.4, 0.3, 0.2, 0.1]] * 4 + [[0.25] * 4])
    metric = metric_for(task_of("multiclass", "map_at_k", k=3))
    assert metric(np.eye(4)[[0, 1, 2, 3, 1]], values) == pytest.approx((1 + 1 / 2 + 1 / 3 + 0 + 1 / 2) / 5)


def test_weighted_r2():
    labels = RANDOM.normal([5, 30], [1, 9], (300, 2))

    def reference(labels, values):
        return metrics.r2_score(labels.ravel(), values.ravel(), sample_weight=np.tile([1, 5], len(labels)))

    task = task_of("regression", "r2", outputs=("a", "b"), weights={"b": 5})
    agrees(task, labels, labels + RANDOM.normal(0, 4, (300, 2)), reference)


def test_soft_labels():
    labels, values = RANDOM.dirichlet([1, 1, 1], (2, 300))
    labels[0] = 1, 0, 0
    for name, reference in {
        "kl_divergence": lambda a, b: entropy(a, b, axis=1).mean(),
        "log_loss": lambda a, b: -(a * np.log(b)).sum(1).mean(),
        "accuracy": lambda a, b: metrics.accuracy_score(a.argmax(1), b.argmax(1)),
    }.items():
        agrees(task_of("soft", name, outputs=tuple("abc")), labels, values, reference)


def test_laplace():
    task = task_of("uncertain", "laplace", "columns", ("y", "sigma"), min_sigma=70, max_error=1000)
    labels, values = np.array([[2000, 0], [2000, 0]]), np.array([[2100, 10], [5000, 200]])
    expected = laplace.logpdf([100, 1000], scale=np.array([70, 200]) / 2**0.5).mean()
    assert metric_for(task)(labels, values) == pytest.approx(expected)


def heads(tmp_path, **task):
    names = {"s1": {}, "s2": {}, "f1": {"weight": 2}}
    files = {"train.csv": "id,s1,s2,f1 / a,n,m,s"}
    found = load(tmp_path, files, id="id", heads=names, classes=list("nms"), **task).task
    true, values = RANDOM.integers(0, 3, (300, 3)), RANDOM.dirichlet([1] * 3, (300, 3))
    labels = np.eye(3)[true]
    labels[::7, 1] = np.nan
    return found, labels.reshape(300, 9), values.reshape(300, 9)


def head(labels, values, at):
    known = ~np.isnan(labels[:, 3 * at])
    return labels[known, 3 * at : 3 * at + 3].argmax(1), values[known, 3 * at : 3 * at + 3]


def test_a_weighted_mean_over_heads_with_gaps(tmp_path):
    def reference(labels, values):
        pairs = (head(labels, values, at) for at in range(3))
        scores = [metrics.recall_score(true, said.argmax(1), average="macro") for true, said in pairs]
        return np.average(scores, weights=[1, 1, 2])

    agrees(*heads(tmp_path, metric="recall"), reference)


def test_grouped_log_loss(tmp_path):
    def reference(labels, values):
        terms = []
        for group in ([0, 1], [2]):
            true, said = map(np.concatenate, zip(*(head(labels, values, at) for at in group), strict=True))
            terms.append(metrics.log_loss(true, said, sample_weight=2.0**true))
        worst = np.nan_to_num(labels[:, :6]).reshape(-1, 2, 3).argmax(2).max(1)
        said = np.nanmax((values + 0 * labels)[:, [2, 5]], axis=1)
        return np.mean([*terms, metrics.log_loss(worst == 2, said, sample_weight=2.0**worst)])

    args = {"weights": {"m": 2, "s": 4}, "groups": ["s", "f"], "any_of": "s"}
    agrees(*heads(tmp_path, metric={"name": "grouped_log_loss", "args": args}), reference)
