"""A mask as its runs, so that a slide's takes megabytes, and run lengths as competitions write them."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np

from foldwise.core.missing import MISSING

Order = Literal["columns", "rows"]
Starts = Literal[0, 1, "relative"]
Shape = tuple[int, int]

EMPTY = MISSING | {"-", "-1"}
_MOST_DIGITS = 15


@dataclass(frozen=True, eq=False, repr=False)
class Mask:
    shape: Shape
    order: Order = "rows"
    edges: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """Where each run starts and stops, counting pixels from 0 in `order`. They rise strictly."""
    volume: str = ""
    depth: int = 0
    """The scan that it is a slice of, and its place there."""

    @classmethod
    def of(cls, pixels: np.ndarray, order: Order) -> Self:
        return cls.of_bands([pixels], (pixels.shape[0], pixels.shape[1]), order)

    @classmethod
    def of_bands(cls, bands: Iterable[np.ndarray], shape: Shape, order: Order) -> Self:
        """From whole rows, or whole columns, a few at a time."""
        edges, done = [np.empty(0, np.int64)], 0
        for band in bands:
            if band.any():
                flat = band.astype(bool, copy=False).ravel("F" if order == "columns" else "C")
                edges.append(done + np.flatnonzero(np.diff(flat, prepend=False, append=False)))
            done += band.size
        return cls(shape, order, _merged(np.concatenate(edges)))

    @classmethod
    def parse(cls, text: str, shape: Shape, order: Order, starts: Starts = 1) -> Self:
        """Raises ValueError, with what is wrong as the end of a sentence."""
        if text.strip() in EMPTY:
            return cls(shape, order)
        words = text.split()
        if not (text.isascii() and "".join(words).isdigit()) or max(map(len, words)) > _MOST_DIGITS:
            raise ValueError("is not a list of whole numbers")
        if len(words) % 2:
            raise ValueError("has a start without a length")
        edges = np.array(words, np.int64)
        if starts == "relative":
            edges = edges.cumsum()
        else:
            edges[::2] -= starts
            edges[1::2] += edges[::2]
        if edges[0] < 0:
            raise ValueError("starts at 0, and pixels are counted from 1")
        if (np.diff(edges) < 0).any():
            raise ValueError("has runs that overlap or are out of order")
        if edges[-1] > (size := shape[0] * shape[1]):
            raise ValueError(
                f"runs to pixel {edges[-1]:,}, and its image of {shape[0]} x {shape[1]} has {size:,}"
            )
        return cls(shape, order, _merged(edges))

    def text(self, starts: Starts = 1, empty: str = "") -> str:
        numbers = np.diff(self.edges, prepend=0)
        if starts != "relative":
            numbers[::2] = self.edges[::2] + starts
        return " ".join(map(str, numbers.tolist())) or empty

    @property
    def area(self) -> int:
        return int((self.edges[1::2] - self.edges[::2]).sum())

    def __float__(self) -> float:
        """The share of the image that it covers."""
        return self.area / max(self.shape[0] * self.shape[1], 1)

    def __repr__(self) -> str:
        """It names the content, so keys can hold it."""
        return f"Mask({self.shape}, {self.order}, {hashlib.sha256(self.edges.tobytes()).hexdigest()[:16]})"

    def pixels(self) -> np.ndarray:
        return self.region(0, 0, *self.shape)

    def region(self, top: int, left: int, height: int, width: int) -> np.ndarray:
        """bool, (height, width). Only the runs that reach into it are looked at."""
        if self.order == "columns":
            return _region(self.edges, self.shape[0], left, top, width, height).T
        return _region(self.edges, self.shape[1], top, left, height, width)

    def place(self, number: int) -> tuple[int, int]:
        """The row and the column of its `number`-th pixel."""
        passed = (self.edges[1::2] - self.edges[::2]).cumsum()
        run = int(np.searchsorted(passed, number, "right"))
        flat = int(self.edges[2 * run + 1] - (passed[run] - number))
        return divmod(flat, self.shape[0])[::-1] if self.order == "columns" else divmod(flat, self.shape[1])


def union(masks: Sequence[Mask]) -> Mask:
    if len(masks) == 1:
        return masks[0]
    edges = np.concatenate([mask.edges for mask in masks])
    order = np.argsort(edges, kind="stable")
    is_covered = np.cumsum(1 - 2 * (order % 2)) > 0
    return replace(masks[0], edges=_merged(edges[order][np.diff(is_covered, prepend=False)]))


def _merged(edges: np.ndarray) -> np.ndarray:
    """Without runs of no length, and with runs that touch made one."""
    places, counts = np.unique(edges, return_counts=True)
    return places[counts % 2 == 1]


def _region(edges: np.ndarray, length: int, first: int, start: int, lines: int, span: int) -> np.ndarray:
    changes = np.zeros((lines, span), bool)
    if not len(edges) or not changes.size:
        return changes
    low, high = np.searchsorted(edges, [first * length, (first + lines) * length])
    line, place = np.divmod(edges[low:high], length)
    inside = (place > start) & (place < start + span)
    changes[line[inside] - first, place[inside] - start] = True
    changes[:, 0] = np.searchsorted(edges, (first + np.arange(lines)) * length + start, "right") % 2
    return np.logical_xor.accumulate(changes, axis=1)
