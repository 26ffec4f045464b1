"""How far a score, or the gap between two, would move on other rows like these."""

import numpy as np

from foldwise.artifacts.blends import Interval
from foldwise.metrics.metric import Metric

_CELLS = 100_000_000
"""A large table gets fewer draws, so that this many predictions are scored at most."""


def resampled_scores(
    metric: Metric, labels: np.ndarray, groups: np.ndarray, *answers: np.ndarray
) -> np.ndarray:
    """Scores of shape (draws, len(answers)). Whole groups are drawn, and all answers see the same draw."""
    names, group_of = np.unique(groups, return_inverse=True)
    tallies = [metric.formula(labels, one) for one in answers]
    random = np.random.default_rng(0)
    scores = np.empty((int(np.clip(_CELLS // labels.size, 200, 1000)), len(answers)))
    for draw in scores:
        times = np.bincount(random.integers(len(names), size=len(names)), minlength=len(names))
        counts = times.astype(np.float64)[group_of]
        draw[:] = [tally(counts) for tally in tallies]
    return scores


def interval(draws: np.ndarray) -> Interval | None:
    """The middle 95% of the draws; None when the metric was undefined on most of them."""
    defined = draws[np.isfinite(draws)]
    if len(defined) < len(draws) / 2:
        return None
    low, high = np.percentile(defined, [2.5, 97.5])
    return float(low), float(high)
