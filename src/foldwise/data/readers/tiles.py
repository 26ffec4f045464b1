"""A bag of a slide's most informative tiles."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from foldwise.data.readers import pixels

_SCORED_SIDE = 32
"""A tile is scored on about this many pixels a side."""
_NEAR_ENOUGH = 0.97
_READ_SIDE = 1024
_LEAST_GLASS, _LEAST_OTHER_GLASS = 0.1, 0.7
"""How bright a slide on glass is at least: in 8-bit RGB, which nearly always is one, and in other colour."""


class Resolution(Protocol):
    shape: tuple[int, int, int]
    block: tuple[int, int]

    def region(self, top: int, left: int, height: int, width: int) -> np.ndarray: ...


class InMemory:
    """A picture in a format that can only be decoded whole."""

    def __init__(self, image: np.ndarray) -> None:
        self._image, self.block = image, (1, 1)
        self.shape = image.shape[0], image.shape[1], image.shape[2]

    def region(self, top: int, left: int, height: int, width: int) -> np.ndarray:
        return self._image[top : top + height, left : left + width]


def best_tiles(levels: Sequence[Resolution], tile: int, count: int, size: int) -> np.ndarray:
    """(count, side, side, channels), the most informative first. A slide with fewer repeats them.

    `tile` is a side at `levels[0]`. Tiles come from the coarsest level at which they have `size` pixels.
    """
    height, width, _ = levels[0].shape

    def coarsest(least: float) -> tuple[Resolution, float]:
        sides = [(level, tile * level.shape[1] / width) for level in levels]
        return next((pair for pair in reversed(sides) if pair[1] >= least * _NEAR_ENOUGH), sides[0])

    scores, ground = _scores(*coarsest(_SCORED_SIDE / 2), grid=(-(-height // tile), -(-width // tile)))
    best = np.argsort(-scores, axis=None, kind="stable")[:count]
    level, side = coarsest(size)
    places = (divmod(int(place), scores.shape[1]) for place in best)
    tiles = [_tile(level, side, row, column, ground) for row, column in places]
    return np.stack(tiles)[np.arange(count) % len(tiles)]


def _tile(level: Resolution, side: float, row: int, column: int, ground: int) -> np.ndarray:
    top, left, whole = (
        min(int(row * side), level.shape[0] - 1),
        min(int(column * side), level.shape[1] - 1),
        round(side),
    )
    part = level.region(top, left, whole, whole)
    room = [(0, whole - length) for length in pixels.plane_of(part)]
    return np.pad(part, [*room, (0, 0)], constant_values=ground)


def _scores(level: Resolution, side: float, grid: tuple[int, int]) -> tuple[np.ndarray, int]:
    """Each tile's stain on white glass, or else its light on black, and the value of that ground.

    They come from a few of its pixels. The level is read piece by piece.
    """
    light, lit, step = np.zeros(grid), np.zeros(grid), max(int(side / _SCORED_SIDE), 1)
    across = level.block[1] * max(_READ_SIDE // level.block[1], 1)
    down = level.block[0] * max(_READ_SIDE**2 // across // level.block[0], 1)
    for top in range(0, level.shape[0], down):
        for left in range(0, level.shape[1], across):
            piece = level.region(top, left, down, across)[-top % step :: step, -left % step :: step]
            y, x = (
                ((start + -start % step + step * np.arange(length)) / side).astype(int).clip(max=cells - 1)
                for start, length, cells in zip((top, left), piece.shape, grid, strict=False)
            )
            values = np.nan_to_num(piece.sum(2, np.float64), posinf=0, neginf=0)
            np.add.at(light, np.ix_(y, x), values)
            np.add.at(lit, np.ix_(y, x), values > 0)  # Around glass, pure black is only padding.
    if piece.dtype.kind == "u" and piece.shape[2] in (3, 4) and lit.any():
        white = np.iinfo(piece.dtype).max
        glass = lit * piece.shape[2] * white
        least = _LEAST_GLASS if piece.dtype == np.uint8 and piece.shape[2] == 3 else _LEAST_OTHER_GLASS
        if np.median(light[lit > 0] / glass[lit > 0]) > least:
            return glass - light, white
    return light, 0
