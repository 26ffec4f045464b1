"""From probabilities to a mask: a threshold, and the least areas of each connected part and of the whole."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from foldwise.core.masks import Mask, Order, Shape
from foldwise.core.probabilities import LEVELS, Probabilities


class Parts:
    """A mask's connected parts, found among its runs. Pixels that touch at a corner are connected."""

    def __init__(self, mask: Mask) -> None:
        length, lines = mask.shape if mask.order == "columns" else mask.shape[::-1]
        ends = np.arange(1, lines) * length
        before, until = (np.searchsorted(mask.edges, ends, side) for side in ("left", "right"))
        crossed = ends[(before % 2 == 1) & (before == until)]
        self._mask = mask
        self._runs = np.sort(np.concatenate([mask.edges, crossed, crossed])).reshape(-1, 2)
        """Starts and stops, each run within one line."""

        # With a spare pixel after each line, no line's end is next to another's start.
        starts, stops = (self._runs + self._runs[:, :1] // max(length, 1)).T
        first = np.searchsorted(stops, starts + length + 1)
        touched = np.searchsorted(starts, stops + length + 1, "right") - first
        bounds = np.append(0, touched.cumsum())
        below = np.arange(bounds[-1]) + np.repeat(first - bounds[:-1], touched)
        links = sparse.csr_array((np.ones(len(below)), below, bounds), shape=(len(starts),) * 2)
        self._part_of = connected_components(links, directed=False)[1]
        self.areas = self._totals(stops - starts)

    def covered_by(self, other: Mask) -> np.ndarray:
        """How many of each part's pixels `other` has too. Its runs go the same way."""
        edges = np.append(0, other.edges)
        passed = np.append(0, (np.diff(edges) * (np.arange(len(other.edges)) % 2)).cumsum())
        last = np.searchsorted(other.edges, self._runs, "right")
        return self._totals(np.diff(passed[last] + (self._runs - edges[last]) * (last % 2))[:, 0])

    def of_at_least(self, area: float) -> Mask:
        edges, counts = np.unique(self._runs[self.areas[self._part_of] >= area], return_counts=True)
        return replace(self._mask, edges=edges[counts == 1])

    def _totals(self, of_runs: np.ndarray) -> np.ndarray:
        return np.bincount(self._part_of, of_runs).astype(np.int64)


@dataclass(frozen=True)
class Decision:
    """The pixels above a threshold, without the parts that are too small, or none if too few remain."""

    probabilities: Probabilities
    level: int = LEVELS // 2
    least_area: float = 0
    least_part: float = 0

    def counts(self, truth: Mask) -> np.ndarray:
        """Its area, and how much of that `truth` covers."""
        if self.least_part:
            parts = self.part_counts(truth)
            counts = parts[:, parts[0] >= self.least_part].sum(axis=1)
        else:
            counts = self.probabilities.counts(truth)[:, self.level]
        return counts * (counts[0] >= self.least_area)

    def part_counts(self, truth: Mask) -> np.ndarray:
        """(2, parts): the same for each connected part above the threshold, however small."""
        if not self.probabilities.counts(truth)[0, self.level]:
            return np.zeros((2, 0), np.int64)

        def count() -> np.ndarray:
            parts = Parts(self.probabilities.above(self.level, truth.order, truth.shape))
            return np.stack([parts.areas, parts.covered_by(truth)])

        return self.probabilities.remembered((truth, self.level), count)

    def mask(self, order: Order, shape: Shape | None = None) -> Mask:
        mask = self.probabilities.above(self.level, order, shape or self.probabilities.shape)
        if self.least_part and mask.area:
            mask = Parts(mask).of_at_least(self.least_part)
        return mask if mask.area >= self.least_area else Mask(mask.shape, order)
