"""The order of a series' slices, and which of them to take."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

_SAME_PLACE = 1e-3
"""In millimetres."""
_ACROSS = 0.5
"""The cosine of 60 degrees. The slabs of a spine's axial series are tilted by less."""


class Place(NamedTuple):
    """Where a DICOM header says that a slice lies."""

    series: str
    number: int | None
    position: tuple[float, ...] | None
    normal: tuple[float, ...] | None


def by_numbers(name: str) -> list[str | int]:
    """A sort key that puts Image-2 before Image-10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", name))]


def in_order(places: Sequence[Place], folders: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """The slices, series after series, and how much of its series' depth each stands for.

    Raises ValueError where nothing tells their order.
    """
    # Some anonymisers give every file a series of its own.
    has_series = len({place.series for place in places}) < len(places)
    series = defaultdict(list)
    for index, (place, folder) in enumerate(zip(places, folders, strict=True)):
        series[folder, place.series * has_series].append(index)
    ordered = []
    for _, indices in sorted(series.items(), key=lambda entry: by_numbers("/".join(entry[0]))):
        kept = np.array(indices)[~_are_scouts([places[index] for index in indices])]
        order, thickness = _one_series([places[index] for index in kept])
        ordered.append((kept[order], thickness))
    return np.concatenate([order for order, _ in ordered]), np.concatenate([each for _, each in ordered])


def sampled(thickness: np.ndarray, count: int, middle: float = 1.0) -> np.ndarray:
    """Which slices are nearest to `count` evenly spaced depths in the `middle` share of them all.

    Where there is room, none is left out.
    """
    off_centre = np.abs((np.cumsum(thickness) - thickness / 2) / thickness.sum() - 0.5)
    kept = np.flatnonzero(off_centre <= max(middle / 2, off_centre.min()))
    if count < len(kept):
        return kept[_spread(thickness[kept], count)]
    return np.sort(np.concatenate([kept, kept[_spread(thickness[kept], count - len(kept))]]))


def _spread(thickness: np.ndarray, count: int) -> np.ndarray:
    ends = np.cumsum(thickness)
    # The nudge settles a depth that falls between two slices, whatever the rounding.
    return np.searchsorted(ends[:-1], (np.arange(count) + 0.5 + 1e-6) * ends[-1] / max(count, 1))


def _are_scouts(places: list[Place]) -> np.ndarray:
    """A picture or two across the others, on which a scanner shows where the slices lie."""
    normals = np.array([place.normal or (0, 0, 0) for place in places], float)
    across = np.abs(normals @ np.median(normals, axis=0)) < _ACROSS
    return across & normals.any(axis=1) & (across.sum() <= min(2, len(places) // 4))


def _one_series(places: list[Place]) -> tuple[np.ndarray, np.ndarray]:
    even, numbers = np.ones(len(places)), [place.number for place in places]
    if len(places) == 1:
        return np.zeros(1, int), even
    depths = _depths(places)
    if depths is None or np.ptp(depths) < _SAME_PLACE:
        if None in numbers or len(set(numbers)) == 1:
            raise ValueError("neither ImagePositionPatient nor InstanceNumber tells the order of its slices")
        return np.argsort(np.array(numbers), kind="stable"), even
    order = np.lexsort(np.array([[number or 0 for number in numbers], depths.tolist()]))
    if np.diff(depths[order]).min() < _SAME_PLACE:  # Several echoes or moments of one place.
        return order, even
    thickness = np.gradient(depths[order])
    return order, thickness / thickness.mean()


def _depths(places: list[Place]) -> np.ndarray | None:
    """Along the slices' own normal, which points to the head, the back or the patient's left."""
    if not all(place.position for place in places):
        return None
    positions = np.array([place.position for place in places])
    normals = [place.normal for place in places if place.normal]
    normal = np.median(normals, axis=0) if normals else np.eye(3)[np.ptp(positions, axis=0).argmax()]
    return positions @ (normal * np.sign(normal[np.abs(normal).argmax()]))
