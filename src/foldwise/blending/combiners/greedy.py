"""Caruana's ensemble selection, over ranks where the metric sees only the order."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from foldwise.blending.combine import Combiner, ranks, weighted_mean
from foldwise.core import top_k
from foldwise.core.probabilities import as_numbers
from foldwise.core.top_k import Values
from foldwise.targets import metric_for, target_for


class Greedy(Combiner):
    name = "greedy"
    uses_ranks = True

    def blend(self, weights: np.ndarray, members: Sequence[np.ndarray]) -> np.ndarray:
        return weighted_mean(weights, self.features(members))

    def features(self, members: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        return [ranks(member) for member in members] if self.gives_ranks and len(members) > 1 else members

    def apply(self, features: Sequence[np.ndarray]) -> np.ndarray:
        return weighted_mean(self.weights, features)

    def fit(self, labels: np.ndarray, features: Sequence[np.ndarray], thresholds: np.ndarray | None) -> Self:
        """Add the member that helps most, again and again, and keep the best blend met on the way.

        A member's weight is its share of the picks, and its thresholds are blended along with it.
        """
        if len(features) == 1:
            return self
        metric = metric_for(self.task)
        # Single precision halves the sorting, but would blur an amount far from zero.
        precision = (
            np.float32 if metric.outputs.has_classes else np.result_type(features[0].dtype, np.float64)
        )
        members: list[Values] = [one.astype(precision) for one in features]
        truth = as_numbers(labels)
        picks, total = np.zeros(len(members)), members[0] * 0

        def merit_with(k: int) -> tuple[float, float]:
            count = int(picks.sum()) + 1
            values = (total + members[k]) / count
            cuts = None if thresholds is None else (picks @ thresholds + thresholds[k]) / count
            merit = metric.merit(metric.formula(labels, metric.answers(values, cuts))(None))
            # Scores of labels tie often. The closer probabilities then win, not the member listed first.
            return merit, -_squares(as_numbers(values) - truth) if metric.needs_decisions else 0.0

        met = []
        for _ in range(target_for(self.task).blend_rounds):
            merits = [merit_with(k) for k in range(len(members))]
            chosen = merits.index(max(merits))
            picks[chosen] += 1
            total += members[chosen]
            met.append((merits[chosen], picks / picks.sum()))
        return replace(self, weights=max(met, key=lambda entry: entry[0])[1])


def _squares(errors: Values) -> float:
    return float(np.nansum(np.square(errors.data if top_k.is_top_k(errors) else errors)))
