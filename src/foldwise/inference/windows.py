"""What the network is shown of one image, and how its answers become that image's probabilities."""

import math
from collections import defaultdict
from collections.abc import Iterator
from itertools import product

import cv2
import numpy as np

from foldwise.config.input import InputSpec
from foldwise.core import mapped
from foldwise.core.masks import Shape
from foldwise.core.probabilities import TILE, Box, Probabilities, Tiles, packed
from foldwise.data.augment.frame import Border, Frame, affine
from foldwise.data.augment.masks import window
from foldwise.data.augment.scaling import scaled

_STEP = 0.75
"""From one window to the next, as a share of its side."""


class Whole:
    """The image squashed or padded to the input's size."""

    def __init__(self, image: np.ndarray, own: Shape, spec: InputSpec) -> None:
        self._own, self._maps = own, list[Probabilities]()
        self.frame = Frame.of(scaled(image, spec)).whole(spec.resize, spec.width, spec.height)

    def inputs(self) -> Iterator[np.ndarray]:
        yield self.frame.render()

    def add(self, values: np.ndarray) -> None:
        """Padding is cut off. Nothing is kept finer than the network saw it, or than the image is."""
        (across, _, left), (_, down, top), _ = self.frame.matrix.tolist()
        seen = down * self.frame.pixels.shape[0], across * self.frame.pixels.shape[1]
        sides = [max(math.ceil(side - 1e-6), 1) for side in seen]
        height, width = min(self._own[0], sides[0]), min(self._own[1], sides[1])
        shown = np.ascontiguousarray(values[int(top) :, int(left) :][: sides[0], : sides[1]])
        back = affine(width / seen[1], 0, 0, 0, height / seen[0], 0)
        values = Frame(shown, back, width, height, Border(cv2.BORDER_REPLICATE)).render_copy()
        self._maps = [Probabilities.of(plane, self._own) for plane in np.moveaxis(values, 2, 0)]

    def result(self) -> list[Probabilities] | None:
        """None until every input has been answered."""
        return self._maps or None


class Windows:
    """Overlapping windows, each trusted most in its middle. A finished band is compressed at once."""

    def __init__(self, image: np.ndarray, own: Shape, spec: InputSpec) -> None:
        self._image, self._own, self._spec = image, own, spec
        self._grid = image.shape[0], image.shape[1]
        self._down, self._across = _weights(self._grid[0], spec.height), _weights(self._grid[1], spec.width)
        self.boxes: list[Box] = [
            (top, left, len(self._down[top]), len(self._across[left]))
            for top, left in product(self._down, self._across)
        ]
        self._answered = 0
        self._bands: dict[int, np.ndarray] = {}
        self._tiles: dict[int, list[bytes]] = defaultdict(list)
        self._sums: dict[int, float] = defaultdict(float)

    def inputs(self) -> Iterator[np.ndarray]:
        for count, box in enumerate(self.boxes, 1):
            yield window(self._image, box, self._spec)
            if count % len(self._across) == 0:
                mapped.release(self._image)

    def add(self, values: np.ndarray) -> None:
        """For the next of `inputs`."""
        top, left, height, width = self.boxes[self._answered]
        values = values[:height, :width] * np.outer(self._down[top], self._across[left])[..., None]
        for start in range(top // TILE * TILE, top + height, TILE):
            if start not in self._bands:
                shape = min(TILE, self._grid[0] - start), self._grid[1], values.shape[2]
                self._bands[start] = np.zeros(shape, np.float32)
            part = values[max(start - top, 0) : start + TILE - top]
            self._bands[start][max(top - start, 0) :][: len(part), left : left + width] += part
        self._answered += 1
        coming = self.boxes[self._answered][0] if self._answered < len(self.boxes) else math.inf
        for start in [start for start in self._bands if start + TILE <= coming]:
            self._compress(self._bands.pop(start))

    def result(self) -> list[Probabilities] | None:
        if self._answered < len(self.boxes):
            return None
        means = (total / math.prod(self._grid) for total in self._sums.values())
        pairs = zip(means, self._tiles.values(), strict=True)
        return [Probabilities({Tiles.of(self._own, self._grid, *pair): 1.0}) for pair in pairs]

    def _compress(self, band: np.ndarray) -> None:
        for number, plane in enumerate(np.moveaxis(band, 2, 0)):
            self._sums[number] += float(plane.sum(dtype=np.float64))
            levels = cv2.convertScaleAbs(plane, alpha=255)
            self._tiles[number] += [packed(levels[:, x : x + TILE]) for x in range(0, levels.shape[1], TILE)]


def _weights(length: int, side: int) -> dict[int, np.ndarray]:
    """By each window's start. At every pixel they add up to 1."""
    side = min(side, length)
    starts = (
        np.linspace(0, length - side, math.ceil((length - side) / (_STEP * side)) + 1).round().astype(int)
    )
    bell, total = np.sin(np.pi * (np.arange(side) + 0.5) / side) ** 2, np.zeros(length)
    for start in starts:
        total[start : start + side] += bell
    return {int(start): (bell / total[start : start + side]).astype(np.float32) for start in starts}
