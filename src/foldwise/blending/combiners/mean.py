"""The weighted mean of the members."""

from collections.abc import Sequence

import numpy as np

from foldwise.blending.combine import Combiner, weighted_mean


class Mean(Combiner):
    name = "mean"

    def blend(self, weights: np.ndarray, members: Sequence[np.ndarray]) -> np.ndarray:
        return weighted_mean(weights, members)
