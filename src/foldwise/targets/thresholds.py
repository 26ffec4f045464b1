"""Tune thresholds on out-of-fold rows, one at a time, against the competition's own metric."""

from collections.abc import Iterable

import numpy as np

from foldwise.core.errors import InputError
from foldwise.metrics.metric import Metric

_TRIALS = 192
"""Candidates a pass, shared between the thresholds."""
_MOST_OUTPUTS = 64
_FEWEST_POSITIVES = 10
"""With more outputs or fewer positives than these, a label keeps the threshold that all labels share."""
_MOST_GRADES = 101


def has_thresholds(metric: Metric) -> bool:
    return metric.needs_decisions and metric.task.kind != "multiclass"


def tune(
    metric: Metric, labels: np.ndarray, values: np.ndarray, start: np.ndarray | None = None
) -> np.ndarray:
    """Thresholds as `decide` takes them. They score no worse on these rows than `start` or the defaults."""
    if metric.task.kind == "regression":
        return _grade_cuts(metric, labels, values, start)
    outputs = labels.shape[1]
    default = np.full(outputs, 0.5)
    if metric.task.encoding == "names":
        default = np.append(default, 0.0 if labels.any(axis=1).all() else 1.0)
    positive = labels >= 0.5
    shared = _below(values[positive], values.ravel(), max(_TRIALS // outputs, 24))
    trials = [default, *([] if start is None else [start]), *_varied(default, slice(outputs), shared)]
    best = _best(metric, labels, values, trials)
    if 1 < outputs <= _MOST_OUTPUTS:
        for k in np.flatnonzero(positive.sum(axis=0) >= _FEWEST_POSITIVES).tolist():
            own = _below(values[positive[:, k], k], values[:, k], max(_TRIALS // outputs, 12))
            best = _best(metric, labels, values, [best, *_varied(best, k, own)])
    return best


def _below(positives: np.ndarray, everything: np.ndarray, count: int) -> np.ndarray:
    """Cuts halfway between a positive row and the row under it: a best cut is always one of those."""
    if not len(positives):
        return np.empty(0)
    steps = np.unique(np.append(everything, 0.0))
    at = steps.searchsorted(np.unique(np.quantile(positives, np.linspace(0, 1, count), method="nearest")))
    return (steps[at] + steps[np.maximum(at - 1, 0)]) / 2


def _grade_cuts(
    metric: Metric, labels: np.ndarray, values: np.ndarray, start: np.ndarray | None
) -> np.ndarray:
    lowest, highest = round(labels.min()), round(labels.max())
    if highest - lowest >= _MOST_GRADES:
        raise InputError(
            f"task.metric: {metric.name} scores grades, and the target runs from {lowest} to {highest}.",
            "Choose rmse or mae for a continuous target.",
        )
    halves = np.arange(lowest, highest) + 0.5
    # Predictions shrink towards the mean, so cuts that give each grade its true share are a good start.
    by_share = np.quantile(values, [(labels < half).mean() for half in halves])
    trials = [np.append(lowest, halves), np.append(lowest, by_share)]
    best = _best(metric, labels, values, trials if start is None else [*trials, start])
    for k in [*range(1, len(best))] * 2:
        bounds = np.concatenate([[-np.inf], best[1:], [np.inf]])
        between = values[(values > bounds[k - 1]) & (values < bounds[k + 1])]
        if len(between):
            cuts = np.quantile(between, np.linspace(0, 1, max(_TRIALS // len(best), 8)))
            best = _best(metric, labels, values, [best, *_varied(best, k, cuts)])
    return best


def _varied(thresholds: np.ndarray, where: int | slice, cuts: np.ndarray) -> np.ndarray:
    trials = np.tile(thresholds, (len(cuts), 1))
    trials[:, where].T[...] = cuts
    return trials


def _best(metric: Metric, labels: np.ndarray, values: np.ndarray, trials: Iterable[np.ndarray]) -> np.ndarray:
    """The first of the best, so that a threshold moves only for a gain."""
    return max(trials, key=lambda thresholds: metric.merit(metric(labels, values, thresholds)))
