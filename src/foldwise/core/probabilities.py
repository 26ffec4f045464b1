"""One class's probability at each pixel of one image: kept compressed, and read a block at a time.

Arrays hold these as objects, so the code that averages and blends numbers serves them too. Their
arithmetic only notes weights.
"""

import base64
import hashlib
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import Self

import cv2
import numpy as np

from foldwise.core.masks import Mask, Order, Shape

FORMAT = 1
TILE = 512
LEVELS = 20
"""A threshold is a whole number of twentieths."""
_BLOCK = 2048
_HEADER = re.compile(rb"(\d+);(\d+)x(\d+);(\d+)x(\d+);([^;]+);")
_LOWEST_ABOVE = np.arange(LEVELS + 1) * 255 // LEVELS + 1

Box = tuple[int, int, int, int]
"""Top, left, height and width."""


class Tiles:
    """`1;HxW;hxw;mean;` and then 8-bit PNG tiles of the h x w grid, in base64. One of zeros is left empty."""

    def __init__(self, text: bytes | memoryview) -> None:
        """Raises ValueError."""
        if not (header := _HEADER.match(text)) or int(header[1]) > FORMAT:
            raise ValueError("it holds no probabilities that this foldwise can read")
        self.text, self._start, self.mean = text, header.end(), float(header[6])
        self.shape, self.grid = (int(header[2]), int(header[3])), (int(header[4]), int(header[5]))
        self.counted: dict[object, np.ndarray] = {}

    @classmethod
    def of(cls, shape: Shape, grid: Shape, mean: float, tiles: Sequence[bytes]) -> Self:
        """`tiles` come from `packed`, along the rows."""
        header = f"{FORMAT};{shape[0]}x{shape[1]};{grid[0]}x{grid[1]};{mean:.6g};"
        return cls(header.encode() + b" ".join(tiles))

    def region(self, box: Box, shape: Shape) -> np.ndarray:
        """uint8: a part of the whole as it is at `shape`."""
        if shape == self.grid:
            return self._stored(*box)
        zoom = np.divide(self.grid, shape)
        first = (np.add(box[:2], 0.5)) * zoom - 0.5
        low = np.maximum(np.floor(first), 0).astype(int)
        high = np.minimum(np.ceil(first + np.multiply(box[2:], zoom)) + 1, self.grid).astype(int)
        if not (stored := self._stored(*low.tolist(), *(high - low).tolist())).any():
            return np.zeros(box[2:], np.uint8)
        matrix = np.array([[zoom[1], 0, first[1] - low[1]], [0, zoom[0], first[0] - low[0]]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(stored, matrix, (box[3], box[2]), flags=flags, borderMode=cv2.BORDER_REPLICATE)

    @cached_property
    def _gaps(self) -> list[int]:
        spaces = (found.start() for found in re.compile(b" ").finditer(self.text))
        return [self._start - 1, *spaces, len(self.text)]

    def _stored(self, top: int, left: int, height: int, width: int) -> np.ndarray:
        out, across = np.zeros((height, width), np.uint8), -(-self.grid[1] // TILE)
        for y, x in product(
            *(range(a // TILE * TILE, a + n, TILE) for a, n in ((top, height), (left, width)))
        ):
            number = y // TILE * across + x // TILE
            if text := self.text[self._gaps[number] + 1 : self._gaps[number + 1]]:
                tile = cv2.imdecode(np.frombuffer(base64.b64decode(text), np.uint8), cv2.IMREAD_GRAYSCALE)
                assert tile is not None
                part = tile[max(top - y, 0) : top + height - y, max(left - x, 0) : left + width - x]
                out[max(y - top, 0) :, max(x - left, 0) :][: part.shape[0], : part.shape[1]] = part
        return out


def packed(tile: np.ndarray) -> bytes:
    return base64.b64encode(cv2.imencode(".png", tile)[1].tobytes()) if tile.any() else b""


class Probabilities:
    """A weighted sum of stored maps of one image. With none, it is 0 everywhere."""

    __slots__ = ("terms",)

    def __init__(self, terms: Mapping[Tiles, float] | None = None) -> None:
        self.terms = {tiles: w for tiles, w in (terms or {}).items() if w and all(tiles.shape)}

    @classmethod
    def of(cls, values: np.ndarray, shape: Shape | None = None) -> Self:
        """`shape` is the image's, where `values` are on a coarser grid."""
        grid, levels = (values.shape[0], values.shape[1]), np.rint(values * 255).astype(np.uint8)
        tiles = [packed(levels[y : y + h, x : x + w]) for y, x, h, w in boxes(grid, TILE)]
        return cls({Tiles.of(shape or grid, grid, float(values.mean()), tiles): 1.0})

    def __add__(self, other: "Probabilities | int") -> "Probabilities":
        if not isinstance(other, Probabilities):  # The 0 that a sum starts from.
            return self
        both = self.terms | other.terms
        return Probabilities({key: self.terms.get(key, 0) + other.terms.get(key, 0) for key in both})

    def __mul__(self, factor: float) -> "Probabilities":
        return Probabilities({tiles: weight * factor for tiles, weight in self.terms.items()})

    def __truediv__(self, count: float) -> "Probabilities":
        return self * (1 / count)

    __radd__, __rmul__ = __add__, __mul__

    def __float__(self) -> float:
        """The mean over the image."""
        return float(sum(weight * tiles.mean for tiles, weight in self.terms.items()))

    def __repr__(self) -> str:
        """It names the content, so keys can hold it."""
        terms = [f"{w:.6f} {hashlib.sha256(tiles.text).hexdigest()[:16]}" for tiles, w in self.terms.items()]
        return f"Probabilities({', '.join(terms)})"

    @property
    def shape(self) -> Shape:
        return next((tiles.shape for tiles in self.terms), (0, 0))

    def pixels(self, shape: Shape | None = None) -> np.ndarray:
        """float32, at the image's own size or at `shape`."""
        out = np.empty(shape := shape or self.shape, np.float32)
        for y, x, h, w in boxes(shape, _BLOCK):
            out[y : y + h, x : x + w] = self.region((y, x, h, w), shape) / np.float32(255)
        return out

    def region(self, box: Box, shape: Shape) -> np.ndarray:
        if list(self.terms.values()) == [1.0]:
            return next(iter(self.terms)).region(box, shape)
        total = np.full(box[2:], 0.5, np.float32)
        for tiles, weight in self.terms.items():
            total += np.float32(weight) * tiles.region(box, shape)
        return total.astype(np.uint8)

    def text(self) -> bytes | memoryview:
        """The sum as one stored map, on the finest of its grids."""
        if list(self.terms.values()) == [1.0]:
            return next(iter(self.terms)).text
        grid = max((tiles.grid for tiles in self.terms), default=(0, 0))
        tiles = [packed(self.region(box, grid)) for box in boxes(grid, TILE)]
        return Tiles.of(self.shape, grid, float(self), tiles).text

    def counts(self, truth: Mask) -> np.ndarray:
        """(2, LEVELS + 1): the pixels above each threshold, and those of them that `truth` covers."""
        if not self.terms:
            return np.zeros((2, LEVELS + 1), np.int64)

        def count() -> np.ndarray:
            found = np.zeros((2, 257), np.int64)
            for box in boxes(truth.shape, _BLOCK):
                if (levels := self.region(box, truth.shape)).any():
                    covered = np.ascontiguousarray(truth.region(*box)).view(np.uint8)
                    for row, where in zip(found, (None, covered), strict=True):
                        row[:256] += cv2.calcHist([levels], [0], where, [256], [0, 256]).ravel().astype(int)
            return found[:, ::-1].cumsum(axis=1)[:, ::-1][:, _LOWEST_ABOVE]

        return self.remembered(truth, count)

    def remembered(self, question: Hashable, count: Callable[[], np.ndarray]) -> np.ndarray:
        """Nested tuning asks the same of a sum many times, and each answer takes a pass over its pixels."""
        known = next(iter(self.terms)).counted
        key = question, frozenset((tiles, round(weight, 9)) for tiles, weight in self.terms.items())
        if key not in known:
            known[key] = count()
        return known[key]

    def above(self, level: int, order: Order, shape: Shape) -> Mask:
        """The pixels above a threshold, found a band at a time."""
        blocks, along = list(boxes(shape, _BLOCK)), int(order == "rows")

        def band(start: int) -> np.ndarray:
            regions = (self.region(box, shape) for box in blocks if box[1 - along] == start)
            return np.concatenate([levels >= _LOWEST_ABOVE[level] for levels in regions], along)

        return Mask.of_bands(map(band, range(0, shape[1 - along], _BLOCK)), shape, order)


def boxes(shape: Shape, side: int) -> Iterator[Box]:
    for top, left in product(range(0, shape[0], side), range(0, shape[1], side)):
        yield top, left, min(side, shape[0] - top), min(side, shape[1] - left)


def as_numbers(cells: np.ndarray) -> np.ndarray:
    """Masks and their probabilities as the share of the image that they cover. Numbers stay as they are."""
    return cells.astype(np.float64) if cells.dtype == object else cells
