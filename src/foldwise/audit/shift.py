"""Adversarial validation: whether a model can tell test images from training ones."""

from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from foldwise.audit.ridge import held_out_scores

FEWEST_GROUPS = 10
_SHUFFLES = 100


class Shift(NamedTuple):
    auc: float
    noise: float
    """Where there is no difference, 19 AUCs in 20 fall within this of 0.5."""
    likeness: np.ndarray
    """How much each row looks like a test image, as a rank from 0 to 1."""

    @property
    def is_real(self) -> bool:
        return self.auc > 0.5 + self.noise


def measure_shift(features: np.ndarray, is_test: np.ndarray, groups: np.ndarray) -> Shift | None:
    """None where either side has too few groups. `features` are `kernel_features`."""
    codes = np.unique(groups, return_inverse=True)[1]
    if min(len(np.unique(codes[side])) for side in (is_test, ~is_test)) < FEWEST_GROUPS:
        return None
    # The noise is that of the same fit with whole groups dealt to the sides at random.
    count, random = codes.max() + 1, np.random.default_rng(0)
    dealt = np.arange(count) < np.clip(round(count * is_test.mean()), 1, count - 1)
    sides = np.column_stack([is_test, *(random.permutation(dealt)[codes] for _ in range(_SHUFFLES))])
    scores = np.empty(sides.shape, np.float32)
    for rows, found in held_out_scores(features, sides.astype(np.float32), codes, np.ones(len(codes))):
        scores[rows] = found
    real, *shuffled = map(_auc, sides.T, scores.T)
    noise = 2 * np.sqrt(np.mean(np.square(np.subtract(shuffled, 0.5))))
    return Shift(real, float(noise), rankdata(scores[:, 0]) / len(scores))


def _auc(is_positive: np.ndarray, scores: np.ndarray) -> float:
    positives, negatives = is_positive.sum(), (~is_positive).sum()
    return float((rankdata(scores)[is_positive].mean() - (positives + 1) / 2) / negatives)
