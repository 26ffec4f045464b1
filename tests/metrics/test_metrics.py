from functools import partial

import numpy as np
import pytest
from made_up import guesses, labels_of, task_of
from sklearn import metrics as sk

from foldwise import InputError
from foldwise.targets import kinds, metric_for, target_for


def on_labels(function, **args):
    def score(kind, labels, values):
        if kind == "multiclass":
            return function(labels.argmax(1), values.argmax(1), **args)
        return function(
            labels.squeeze(),
            (np.rint(values).clip(1, 5) if kind == "regression" else values >= 0.5).squeeze(),
            **args,
        )

    return score


def on_values(function, **args):
    return lambda kind, labels, values: function(labels.squeeze(), values.squeeze(), **args)


def by_column_log_loss(kind, labels, values, weights=(1, 1, 1)):
    return np.average(
        [sk.log_loss(*column) for column in zip(labels.T, values.T, strict=True)], weights=weights
    )


def class_weighted_log_loss(kind, labels, values):
    return sk.log_loss(labels, values, sample_weight=labels @ [1, 1, 1, 4])


CLASSES = ("binary", "multiclass", "multilabel")
CASES = [
    *((kind, "accuracy", {}, on_labels(sk.accuracy_score)) for kind in CLASSES),
    *((kind, "balanced_accuracy", {}, on_labels(sk.balanced_accuracy_score)) for kind in CLASSES[:2]),
    *((kind, "auc", {}, on_values(sk.roc_auc_score)) for kind in CLASSES),
    *((kind, "log_loss", {}, on_values(sk.log_loss)) for kind in CLASSES[:2]),
    ("multilabel", "log_loss", {}, by_column_log_loss),
    ("multilabel", "log_loss", {"weights": {"scab": 2}}, partial(by_column_log_loss, weights=(1, 2, 1))),
    ("multiclass", "log_loss", {"weights": {"fox": 4}}, class_weighted_log_loss),
    ("binary", "f1", {}, on_labels(sk.f1_score)),
    ("multiclass", "f1", {}, on_labels(sk.f1_score, average="macro")),
    ("multilabel", "f1", {}, on_labels(sk.f1_score, average="samples", zero_division=0)),
    ("multilabel", "f1", {"beta": 2}, on_labels(sk.fbeta_score, beta=2, average="samples", zero_division=0)),
    *(
        (kind, "f1", {"average": average}, on_labels(sk.f1_score, average=average))
        for kind in CLASSES
        for average in ("macro", "micro", "weighted")
    ),
    *(
        (kind, "kappa", args, on_labels(sk.cohen_kappa_score, weights=args.get("weights", "quadratic")))
        for kind in ("binary", "multiclass", "regression")
        for args in ({}, {"weights": "linear"}, {"weights": None})
    ),
    *((kind, "rmse", {}, on_values(sk.root_mean_squared_error)) for kind in ("regression", "multilabel")),
    *((kind, "mae", {}, on_values(sk.mean_absolute_error)) for kind in ("regression", "multilabel")),
]


@pytest.mark.parametrize(("kind", "name", "args", "reference"), CASES)
def test_a_metric_equals_scikit_learns_on_all_rows_and_on_a_resample(kind, name, args, reference):
    metric, labels = metric_for(task_of(kind, name, **args)), labels_of(kind)
    values = guesses(kind, labels).clip(1, 5) if kind == "regression" else guesses(kind, labels)
    assert metric(labels, values) == pytest.approx(reference(kind, labels, values))

    counts = np.random.default_rng(0).poisson(1, len(labels))
    resampled = metric.formula(labels, metric.answers(values))(counts.astype(float))
    assert resampled == pytest.approx(reference(kind, labels.repeat(counts, 0), values.repeat(counts, 0)))
    assert metric.merit(metric(labels, values)) > metric.merit(metric(labels, values[::-1]))


def test_auc_counts_a_tie_as_half():
    labels = labels_of("binary")
    values = guesses("binary", labels).round(1)
    assert metric_for(task_of("binary", "auc"))(labels, values) == pytest.approx(
        sk.roc_auc_score(labels, values)
    )


def test_a_score_is_nan_for_one_class_no_rows_or_nan_predictions():
    auc, labels = metric_for(task_of("binary", "auc")), labels_of("binary")
    assert np.isnan(auc(labels * 0, labels))
    assert np.isnan(auc(labels[:0], labels[:0]))
    assert np.isnan(metric_for(task_of("binary", "accuracy"))(labels, labels * np.nan))


def test_mean_auc_passes_over_a_label_with_no_positive_row():
    labels = labels_of("multilabel") * [1, 1, 0]
    values = guesses("multilabel", labels)
    expected = sk.roc_auc_score(labels[:, :2], values[:, :2])
    assert metric_for(task_of("multilabel", "auc"))(labels, values) == pytest.approx(expected)


def test_log_loss_is_finite_for_a_sure_mistake_in_float32():
    labels = np.array([[0], [1]], np.float32)
    assert metric_for(task_of("binary", "log_loss"))(labels, 1 - labels) == pytest.approx(34.54, abs=0.01)


@pytest.mark.parametrize("kind", [*CLASSES, "regression"])
def test_the_default_metric_fits_its_kind(kind):
    labels = labels_of(kind)
    assert metric_for(task_of(kind, kinds()[kind].default_metric))(labels, labels) == (kind != "regression")


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (task_of("binary", "logloss"), 'Did you mean "log_loss"'),
        (task_of("regression", "auc"), "cannot score a regression task.\nChoose from: kappa, rmse, mae"),
        (task_of("multilabel", "log_loss", weights={"scabs": 2}), 'no output "scabs".\nDid you mean "scab"'),
        (task_of("multilabel", "log_loss", weights=[1, 2, 1]), "weights should name outputs"),
        (task_of("multiclass", "f1", average="samples"), "takes macro, micro, weighted"),
        (task_of("binary", "f1", averag="macro"), "It takes: average, beta"),
        (task_of("binary", "kappa", weights="square"), "quadratic, linear or none"),
    ],
)
def test_a_mistaken_metric_is_refused(task, message):
    with pytest.raises(InputError, match=message):
        metric_for(task)


@pytest.mark.parametrize(
    ("kind", "function", "args", "ours", "traits"),
    [
        ("binary", "roc_auc_score", {}, "auc", (True, False)),
        ("multiclass", "f1_score", {"average": "macro"}, "f1", (True, True)),
        ("multiclass", "log_loss", {}, "log_loss", (False, False)),
        ("regression", "mean_absolute_error", {}, "mae", (False, False)),
    ],
)
def test_a_scikit_learn_function_is_a_plug_in_as_it_stands(kind, function, args, ours, traits):
    metric, labels = metric_for(task_of(kind, f"sklearn.metrics:{function}", **args)), labels_of(kind)
    values = guesses(kind, labels)
    assert (metric.higher_is_better, metric.needs_decisions) == traits
    assert metric(labels, values) == pytest.approx(metric_for(task_of(kind, ours))(labels, values))


@pytest.fixture
def own(tmp_path):
    (tmp_path / "own.py").write_text(
        "def error(power):\n    return lambda labels, values: (abs(labels - values) ** power).mean()\n"
        "def agreement(labels, chosen):\n    return (labels == chosen).mean()\n"
        "def broken(labels, values):\n    return values[0][9]\n"
    )
    return tmp_path / "own.py"


def test_a_factory_in_a_file_gets_its_args(own):
    metric, labels = metric_for(task_of("regression", f"{own}:error", power=3)), labels_of("regression")
    assert metric(labels, labels + 2) == 8
    assert (metric.name, metric.higher_is_better) == ("error", False)


def test_a_plug_in_that_compares_labels_is_given_labels(own):
    metric, labels = metric_for(task_of("binary", f"{own}:agreement")), labels_of("binary")
    values = guesses("binary", labels)
    assert metric(labels, values) == sk.accuracy_score(labels, values >= 0.5)


def test_a_plug_in_that_fails_is_named_before_any_work(own):
    with pytest.raises(InputError, match=r"own.py:broken failed \(IndexError"):
        metric_for(task_of("binary", f"{own}:broken"))


def test_names_are_never_left_empty_unless_the_last_threshold_says_so():
    task, values = task_of("multilabel", "f1", "names"), np.array([[0.1, 0.3, 0.2], [0.9, 0.6, 0.1]])
    assert target_for(task).decide(values).tolist() == [[0, 1, 0], [1, 1, 0]]
    assert target_for(task).decide(values, [0.5, 0.7, 0.5, 1.0]).tolist() == [[0, 0, 0], [1, 0, 0]]


def test_grades_start_at_the_lowest_and_stay_in_range():
    values = np.array([[-4.0], [1.7], [1.9], [9.0]])
    assert target_for(task_of("regression", "kappa")).decide(values, [1, 1.8, 2.5]).ravel().tolist() == [
        1,
        1,
        2,
        3,
    ]
