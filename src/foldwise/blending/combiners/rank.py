"""The weighted mean of the members' ranks."""

from collections.abc import Sequence

import numpy as np

from foldwise.blending.combine import Combiner, at_ranks, ranks, weighted_mean
from foldwise.targets import target_for


class Rank(Combiner):
    name = "rank"
    uses_ranks = True

    def blend(self, weights: np.ndarray, members: Sequence[np.ndarray]) -> np.ndarray:
        mean = weighted_mean(weights, [ranks(member) for member in members] if len(members) > 1 else members)
        if len(members) == 1 or self.gives_ranks:
            return mean
        # A rank is neither a probability nor an amount, so each gets the value that the members have there.
        quantiles = weighted_mean(weights, [np.sort(member, axis=0) for member in members])
        return target_for(self.task).normalised(at_ranks(quantiles, ranks(mean)))
