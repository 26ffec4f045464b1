"""Choose a blend's weights and thresholds, and predict each row with a choice that never saw it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foldwise.blending.combine import combine, on_common_scale, weighted_mean
from foldwise.config.ensemble import Method
from foldwise.metrics.metric import Metric
from foldwise.targets.thresholds import has_thresholds, tune

_ROUNDS = 30
_INNER_FOLDS = 5
_SEARCH_CELLS, _SEARCH_ROWS = 400_000, 20_000
"""A search samples its rows down to this many predictions, but not below this many rows."""


@dataclass(frozen=True)
class Choice:
    weights: np.ndarray
    thresholds: np.ndarray | None


@dataclass(frozen=True)
class Nested:
    choice: Choice
    """Made on all rows: the one to submit."""
    values: np.ndarray
    """Each row blended by a choice made on the other folds; `answers` is that under its thresholds."""
    answers: np.ndarray
    member_answers: list[np.ndarray]
    """Each member alone, under thresholds chosen in the same way."""


def nest(
    metric: Metric,
    labels: np.ndarray,
    members: Sequence[np.ndarray],
    folds: np.ndarray,
    method: Method,
    weights: Sequence[float] = (),
) -> Nested:
    """Search once on all rows, and once a fold without it. `weights` fixes them for `mean` and `rank`."""
    given = np.asarray(weights or np.ones(len(members)), np.float64)
    given /= given.sum()
    searched = method == "greedy" and len(members) > 1
    scaled = on_common_scale(metric.task, method, members) if searched else members
    fixed = combine(metric.task, method, given, members)

    def blend(weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return weighted_mean(weights, [member[rows] for member in scaled]) if searched else fixed[rows]

    def choose(rows: np.ndarray) -> tuple[Choice, Sequence[np.ndarray | None]]:
        if not len(rows):
            return Choice(given, None), [None] * len(members)
        rows = _sampled(rows, labels.shape[1])
        # Column by column, because numpy is slow to compare or sum along rows of a few outputs.
        truth, *seen = (np.asfortranarray(table[rows]) for table in (labels, *scaled))
        own = np.array([tune(metric, truth, one) for one in seen]) if has_thresholds(metric) else None
        found = greedy(metric, truth, seen, own) if searched else given
        if own is None:
            return Choice(found, None), [None] * len(members)
        cuts = (
            own[0]
            if len(members) == 1
            else tune(metric, truth, np.asfortranarray(blend(found, rows)), found @ own)
        )
        return Choice(found, cuts), list(own)

    values, answers = np.empty(labels.shape), np.empty(labels.shape)
    member_answers = [np.empty_like(member) for member in members]
    for fold in np.unique(folds):
        held = np.flatnonzero(folds == fold)
        choice, own_cuts = choose(np.flatnonzero(folds != fold))
        values[held] = blend(choice.weights, held)
        answers[held] = metric.answers(values[held], choice.thresholds)
        for alone, member, cuts in zip(member_answers, members, own_cuts, strict=True):
            alone[held] = metric.answers(member[held], cuts)
    return Nested(choose(np.arange(len(labels)))[0], values, answers, member_answers)


def greedy(
    metric: Metric, labels: np.ndarray, members: Sequence[np.ndarray], thresholds: np.ndarray | None
) -> np.ndarray:
    """Add the member that helps most, again and again, and keep the best blend met on the way.

    A member may be added many times, and its weight is its share of the picks (Caruana's ensemble
    selection). `thresholds` holds each member's own, and is blended along with them.
    """
    # Single precision halves the sorting, but would blur a regression target far from zero.
    members = [
        member.astype(np.float64 if metric.task.kind == "regression" else np.float32) for member in members
    ]
    picks, total = np.zeros(len(members)), np.zeros_like(members[0])

    def merit_with(k: int) -> tuple[float, float]:
        count = int(picks.sum()) + 1
        values = (total + members[k]) / count
        cuts = None if thresholds is None else (picks @ thresholds + thresholds[k]) / count
        merit = metric.merit(metric.formula(labels, metric.answers(values, cuts))(None))
        # Scores of labels tie often. The closer probabilities then win, and not the member listed first.
        return merit, -float(np.square(values - labels).sum()) if metric.needs_decisions else 0.0

    met = []
    for _ in range(_ROUNDS):
        merits = [merit_with(k) for k in range(len(members))]
        chosen = merits.index(max(merits))
        picks[chosen] += 1
        total += members[chosen]
        met.append((merits[chosen], picks / picks.sum()))
    return max(met, key=lambda entry: entry[0])[1]


def nesting_folds(folds: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """The folds themselves. A single fold is cut again, by group, so that it can be nested too."""
    if len(np.unique(folds)) > 1:
        return folds
    names, group_of = np.unique(groups, return_inverse=True)
    return np.random.default_rng(0).permutation(len(names))[group_of] % _INNER_FOLDS


def _sampled(rows: np.ndarray, outputs: int) -> np.ndarray:
    limit = max(_SEARCH_CELLS // outputs, _SEARCH_ROWS)
    return (
        rows if len(rows) <= limit else np.sort(np.random.default_rng(0).choice(rows, limit, replace=False))
    )
