"""Scores of masks. All but the Hausdorff distance follow from three counts for each image and class."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from foldwise.config.section import Spec
from foldwise.metrics.formulas import Counts, Tally

By = Literal["image", "volume", "all"]
Empty = float | None
"""What a class scores where it is neither there nor predicted. With None it is left out."""


@dataclass(frozen=True)
class Overlaps:
    """Areas in pixels, each (rows, classes)."""

    true: np.ndarray
    said: np.ndarray
    both: np.ndarray
    volumes: np.ndarray
    """Each row's scan, by number."""
    masks: tuple[np.ndarray, np.ndarray] | None = None
    """The truth and the decisions. A search leaves them out, and so goes by the areas alone."""

    @classmethod
    def of(cls, labels: np.ndarray, chosen: np.ndarray) -> Self:
        counts = [
            (mask.area, *said.counts(mask)) for mask, said in zip(labels.flat, chosen.flat, strict=True)
        ]
        true, said, both = np.array(counts, np.float64).T.reshape(3, *labels.shape)
        return cls(true, said, both, volumes_of(labels), (labels, chosen))


def volumes_of(labels: np.ndarray) -> np.ndarray:
    return pd.factorize(np.array([mask.volume for mask in labels[:, 0]], object))[0]


def dice(areas: Overlaps, by: By = "image", empty: Empty = 1.0) -> Tally:
    return fbeta(areas, 1.0, by, empty)


def fbeta(areas: Overlaps, beta: float = 1.0, by: By = "all", empty: Empty = 1.0) -> Tally:
    return _ratio(areas, (1 + beta**2) * areas.both, beta**2 * areas.true + areas.said, by, empty)


def iou(areas: Overlaps, by: By = "image", empty: Empty = 1.0) -> Tally:
    return _ratio(areas, areas.both, areas.true + areas.said - areas.both, by, empty)


def mean_precision(areas: Overlaps) -> Tally:
    """The share of the bars 0.5, 0.55 ... 0.95 that an image's IoU is above."""
    either = areas.true + areas.said - areas.both
    passed = sum(20 * areas.both > bar * either for bar in range(10, 20))
    return _mean(np.where(either > 0, passed / 10, 1.0), np.arange(len(either)))


def dice_hausdorff(areas: Overlaps, dice_weight: float = 0.4) -> Tally:
    """Dice over the slices that have or are given a mask, and one minus each scan's Hausdorff distance."""
    overlap = dice(areas, "image", None)
    if areas.masks is None:
        return overlap
    (labels, chosen), scans = areas.masks, range(areas.volumes.max() + 1)
    pairs = (zip(labels[areas.volumes == v].T, chosen[areas.volumes == v].T, strict=True) for v in scans)
    nearness = _mean(1 - np.array([[_hausdorff(*one) for one in scan] for scan in pairs]), areas.volumes)
    return lambda counts: dice_weight * overlap(counts) + (1 - dice_weight) * nearness(counts)


MASK_METRICS: dict[str, Callable[..., Tally]] = {
    each.__name__: each for each in (dice, iou, fbeta, mean_precision, dice_hausdorff)
}


def scores_volumes(metric: Spec) -> bool:
    return metric.name == dice_hausdorff.__name__ or metric.args.get("by") == "volume"


def _hausdorff(labels: np.ndarray, chosen: np.ndarray) -> float:
    """Of one class in one scan, taken as a unit cube whose diagonal is 1. NaN if neither has a voxel."""
    depth = max(mask.depth for mask in labels) + 1
    points: list[list[np.ndarray]] = [[], [], []]
    for mask, decision in zip(labels, chosen, strict=True):
        true, said = mask.pixels(), decision.mask(mask.order, mask.shape).pixels()
        for found, pixels in zip(points, (true & ~said, said & ~true, true & said), strict=True):
            found.append(np.insert(np.argwhere(pixels) / mask.shape, 0, mask.depth / depth, axis=1))
    missed, added, shared = map(np.concatenate, points)
    if not len(shared) and not (len(missed) and len(added)):
        return 1.0 if len(missed) or len(added) else np.nan
    distances = [
        KDTree(np.concatenate([shared, other]), balanced_tree=False).query(own)[0].max()
        for own, other in ((missed, added), (added, missed))
        if len(own)
    ]
    return float(max(distances, default=0.0) / 3**0.5)


def _ratio(areas: Overlaps, above: np.ndarray, below: np.ndarray, by: By, empty: Empty) -> Tally:
    def divided(above: np.ndarray, below: np.ndarray) -> np.ndarray:
        return np.where(
            below > 0, above / np.maximum(below, 1e-12), np.nan if empty is None else float(empty)
        )

    def over_all(counts: Counts) -> float:
        times = np.ones(len(above)) if counts is None else counts
        return float(divided((times @ above).sum(), (times @ below).sum()))

    if by == "image":
        return _mean(divided(above, below), np.arange(len(above)))
    if by == "volume":
        sums = (np.column_stack([np.bincount(areas.volumes, c) for c in each.T]) for each in (above, below))
        return _mean(divided(*sums), areas.volumes)
    if by == "all":
        return over_all
    raise ValueError("by must be image, volume or all")


def _mean(scores: np.ndarray, unit_of: np.ndarray) -> Tally:
    """Of (units, classes), without its gaps. A unit is drawn as often as its rows are."""
    sums, known = np.nansum(scores, axis=1), (~np.isnan(scores)).sum(axis=1)

    def tally(counts: Counts) -> float:
        times = np.ones(len(sums)) if counts is None else np.bincount(unit_of, counts) / np.bincount(unit_of)
        return float(times @ sums / total) if (total := times @ known) else np.nan

    return tally
