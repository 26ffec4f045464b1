import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up import guesses, ids_of, labels_of, task_of
from scipy.stats import rankdata
from sklearn.metrics import precision_recall_curve

from foldwise.artifacts.predictions import Predictions
from foldwise.blending.assessment import assess, nest, nesting_folds
from foldwise.blending.combine import combiner_for
from foldwise.blending.members import Member, Truth
from foldwise.config.ensemble import EnsembleConfig
from foldwise.metrics.metric import interval, resampled_scores
from foldwise.targets import metric_for, target_for

TASKS = [
    ("binary", "auc"),
    ("binary", "f1"),
    ("multiclass", "accuracy"),
    ("multiclass", "log_loss"),
    ("multilabel", "f1"),
    ("regression", "rmse"),
    ("regression", "kappa"),
]


def assessed(task, labels, values, **options):
    rows = np.arange(len(labels))
    truth = Truth.of(ids_of("row", len(rows)), labels, rows % 5, rows)
    members = [Member(f"m{k}", Predictions(truth.ids, one), None) for k, one in enumerate(values)]
    return assess(metric_for(task), truth, members, EnsembleConfig(**options))[0]


@pytest.mark.parametrize("method", ["mean", "rank", "greedy"])
@pytest.mark.parametrize(("kind", "name"), TASKS)
def test_independent_members_gain_more_than_noise(kind, name, method):
    labels = labels_of(kind, 600)
    record = assessed(
        task_of(kind, name), labels, [guesses(kind, labels, seed=k) for k in (1, 2, 3)], method=method
    )
    assert 0 < record.gain.interval[0] < record.gain.value < record.gain.interval[1]
    assert record.interval[0] < record.score < record.interval[1]
    assert sum(member.weight for member in record.members) == pytest.approx(1)


@pytest.mark.parametrize(("kind", "name"), TASKS)
def test_greedy_leaves_little_to_a_useless_member(kind, name):
    labels = labels_of(kind, 600)
    values = [guesses(kind, labels, skill, seed) for seed, skill in enumerate((0.01, 2, 2), 1)]
    assert assessed(task_of(kind, name), labels, values).members[0].weight < 0.2


def test_forty_members_of_noise_score_about_a_half_though_the_search_claims_more():
    labels = (np.random.default_rng(0).random((3000, 1)) < 0.2).astype(np.float32)
    record = assessed(
        task_of("binary", "auc"), labels, [guesses("binary", labels, 0, k) for k in range(1, 41)]
    )
    assert record.in_sample_score > 0.55
    assert record.interval[0] < 0.5 < record.interval[1]
    assert record.gain.interval[0] < 0


@pytest.mark.parametrize(("kind", "name"), TASKS)
def test_a_folds_labels_have_no_say_in_its_own_answers(kind, name):
    metric, labels, folds = metric_for(task_of(kind, name)), labels_of(kind), np.arange(300) % 3
    values = [guesses(kind, labels, seed=k) for k in (1, 2, 3)]
    changed = np.where(folds[:, None] == 0, labels[::-1], labels)
    before, after = (
        nest(combiner_for(metric.task, "greedy", [1, 1, 1]), truth, values, folds)
        for truth in (labels, changed)
    )
    assert np.array_equal(before.answers[folds == 0], after.answers[folds == 0])
    assert np.array_equal(before.member_answers[0][folds == 0], after.member_answers[0][folds == 0])
    assert not np.array_equal(before.values[folds != 0], after.values[folds != 0])


def test_a_single_fold_is_nested_by_group():
    groups = np.arange(60) // 4
    folds = nesting_folds(np.zeros(60, int), groups)
    assert len(set(folds)) == 5
    assert len(set(zip(groups, folds, strict=True))) == 15


def test_copies_of_one_member_gain_exactly_nothing():
    labels = labels_of("binary")
    record = assessed(task_of("binary", "auc"), labels, [guesses("binary", labels)] * 2)
    assert (record.gain.value, record.gain.interval, record.correlations[0][1]) == (0, (0, 0), 1)


def test_repeating_rows_within_groups_does_not_narrow_the_interval():
    metric, labels = metric_for(task_of("binary", "auc")), labels_of("binary", 100)
    values, rows = guesses("binary", labels), np.arange(100).repeat(9)
    once = interval(resampled_scores(metric, labels, np.arange(100), values))
    assert interval(resampled_scores(metric, labels[rows], rows, values[rows])) == pytest.approx(once)
    by_row = interval(resampled_scores(metric, labels[rows], np.arange(900), values[rows]))
    assert np.ptp(by_row) == pytest.approx(np.ptp(once) / 3, rel=0.2)


def test_the_interval_of_accuracy_is_the_binomial_one():
    labels = labels_of("multiclass", 2000)
    record = assessed(task_of("multiclass", "accuracy"), labels, [guesses("multiclass", labels)])
    assert np.ptp(record.interval) == pytest.approx(
        3.92 * np.sqrt(record.score * (1 - record.score) / 2000), rel=0.1
    )


def test_a_tuned_threshold_is_the_best_that_there_is():
    metric, labels = metric_for(task_of("binary", "f1")), labels_of("binary")
    values = guesses("binary", labels) / 10
    precision, recall, _ = precision_recall_curve(labels, values)
    best = (2 * precision * recall / np.maximum(precision + recall, 1e-9)).max()
    assert metric(labels, values, target_for(metric.task).tune(labels, values)) == pytest.approx(best)


def test_each_label_gets_a_threshold_on_its_own_scale():
    metric, labels = metric_for(task_of("multilabel", "f1", average="macro")), labels_of("multilabel")
    values = guesses("multilabel", labels, 12) * [1, 0.1, 0.01]
    assert metric(labels, values) < 0.4
    assert metric(labels, values, target_for(metric.task).tune(labels, values)) == 1


def test_grade_cuts_undo_predictions_that_shrink_to_the_mean():
    metric, labels = metric_for(task_of("regression", "kappa")), labels_of("regression")
    values = 3 + (guesses("regression", labels, 10) - 3) / 5
    assert metric(labels, values) < 0.2
    assert metric(labels, values, target_for(metric.task).tune(labels, values)) == 1


def test_the_rank_mean_is_the_mean_of_ranks_whatever_the_scales():
    first, second = (guesses("binary", labels_of("binary"), seed=k).round(2) for k in (1, 2))
    blended = combiner_for(task_of("binary", "auc"), "rank", [3, 1]).predict([first, second**9])
    assert blended.ravel() * 300 + 0.5 == pytest.approx(0.75 * rankdata(first) + 0.25 * rankdata(second))


@given(
    st.sampled_from(TASKS), st.sampled_from(["mean", "rank", "greedy"]), st.integers(1, 30), st.integers(0, 9)
)
def test_a_blend_ignores_row_order_the_weights_sum_and_weightless_members(case, method, rows, seed):
    kind, task = case[0], task_of(*case)
    members = [guesses(kind, labels_of(kind, rows), seed=seed + k).round(1) for k in range(3)]
    order = np.random.default_rng(seed).permutation(rows)
    blended = combiner_for(task, method, [0.25, 0, 0.75]).predict(members)
    assert combiner_for(task, method, [1, 3]).predict(
        [members[0][order], members[2][order]]
    ) == pytest.approx(blended[order])
    assert np.isfinite(blended).all()
    assert kind == "regression" or (blended.min() >= 0 and blended.max() <= 1)
