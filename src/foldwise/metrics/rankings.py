"""Metrics of an order: of the rows by one output, or of a row's classes."""

import numpy as np

from foldwise.core import top_k
from foldwise.core.top_k import TopK
from foldwise.metrics.formulas import Counts, Outputs, Tally, built_in, mean_of


@built_in(fits=lambda outputs: outputs.exclusive and not outputs.one_hot)
def partial_auc(outputs: Outputs, labels: np.ndarray, values: np.ndarray, min_tpr: float = 0.8) -> Tally:
    """The area under the ROC curve and above `min_tpr`, so at most 1 - min_tpr."""
    if not 0 <= min_tpr < 1:
        raise ValueError("min_tpr should be at least 0, and below 1")
    positive, step_of = labels[:, 0] >= 0.5, np.unique(-values[:, 0], return_inverse=True)[1]

    def tally(counts: Counts) -> float:
        drawn = 1.0 if counts is None else counts
        ups, across = (np.bincount(step_of, side * drawn) for side in (positive, ~positive))
        if not ups.any() or not across.any():
            return np.nan
        rise = ups / ups.sum()
        high = np.maximum(rise.cumsum() - min_tpr, 0)
        # Tied rows make a slope, of which only a part may be above the line.
        above = np.minimum(np.divide(high, rise, out=np.ones_like(rise), where=rise > 0), 1)
        return float(across @ (above * (high - above * rise / 2)) / across.sum())

    return tally


@built_in(fits=lambda outputs: outputs.one_hot)
def map_at_k(outputs: Outputs, labels: np.ndarray, values: np.ndarray, k: int = 5) -> Tally:
    """One over the true class's place among a row's `k` guesses. Equal values rank as they are submitted."""
    if not isinstance(k, int) or k < 1:
        raise ValueError("k should be a whole number from 1")
    if top_k.is_top_k(values):
        place = _place_among_kept(labels, values)
        return mean_of((place <= k) / place)
    true = labels.argmax(axis=1)[:, None]
    own = np.take_along_axis(values, true, axis=1)
    place = 1 + ((values > own) | ((values == own) & (np.arange(values.shape[1]) < true))).sum(axis=1)
    return mean_of((place <= k) / place)


def _place_among_kept(labels: TopK, values: TopK) -> np.ndarray:
    """A class that was not kept is never submitted."""
    rows, true = top_k.row_of_each(values), top_k.highest(labels)[0]
    own = (labels * values).sum(axis=1)
    ahead = (values.data > own[rows]) | ((values.data == own[rows]) & (values.indices < true[rows]))
    return np.where(own > 0, 1 + np.bincount(rows, ahead, len(own)), np.inf)
