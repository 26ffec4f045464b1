"""The labels of many rows, in memory that does not grow with the number of classes."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np
from scipy import sparse

Cells: TypeAlias = np.ndarray | sparse.csr_array

_CHUNK = 1 << 20
_MOST_CELLS_HASHED = 1 << 30


@dataclass(frozen=True)
class Labels:
    """`labels[rows]` is a float32 array of shape (rows, outputs), to be asked for a batch or a chunk.

    Everything else keeps classes sparse.
    """

    cells: Cells
    unlabelled: np.ndarray
    """Which rows have no label at all. They read as NaN."""
    masks: np.ndarray | None = None
    """A Mask for each cell, which then holds only its share of the image. `labels[rows]` gives these."""

    @classmethod
    def of(cls, cells: Cells) -> Self:
        masks = cells if isinstance(cells, np.ndarray) and cells.dtype == object else None
        return cls(
            cells if masks is None else masks.astype(np.float32), np.zeros(cells.shape[0], bool), masks
        )

    @classmethod
    def unknown(cls, rows: int, outputs: int) -> Self:
        return cls(sparse.csr_array((rows, outputs), dtype=np.float32), np.ones(rows, bool))

    @classmethod
    def joined(cls, parts: Sequence["Labels"]) -> Self:
        """One under the other, and stored as the first is."""
        unlabelled = np.concatenate([part.unlabelled for part in parts])
        if parts[0].masks is not None:
            masks = np.concatenate([part[:] for part in parts])
            return cls(masks.astype(np.float32), unlabelled, masks)
        if sparse.issparse(parts[0].cells):
            return cls(sparse.vstack([sparse.csr_array(part.cells) for part in parts], "csr"), unlabelled)
        return cls(np.concatenate([part[:] for part in parts]), unlabelled)

    @property
    def shape(self) -> tuple[int, int]:
        return self.cells.shape

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray | slice | int | tuple[slice, int]) -> np.ndarray:
        if isinstance(rows, tuple):
            return self[rows[0]][:, rows[1]]
        if isinstance(rows, int | np.integer):
            return self[np.array([rows])][0]
        if self.masks is not None:
            return self.masks[rows]
        cells = dense(self.cells[rows]).copy()
        cells[self.unlabelled[rows]] = np.nan
        return cells

    def take(self, rows: np.ndarray | slice) -> Self:
        return type(self)(
            self.cells[rows], self.unlabelled[rows], None if self.masks is None else self.masks[rows]
        )

    def columns(self, columns: slice) -> Self:
        """One head's labels. A row with a gap there is unlabelled."""
        cells = self.cells[:, columns]
        return type(self)(cells, self.unlabelled | np.isnan(dense(cells[:, :1])[:, 0]))

    def totals(self) -> np.ndarray:
        """Of each column, without its gaps."""
        return without_gaps(self.cells).sum(axis=0)

    def mean(self) -> np.ndarray:
        known = len(self) - (self.cells != self.cells).sum(axis=0)
        return self.totals() / np.maximum(known, 1).astype(np.float32)

    def differ(self, rows: np.ndarray, others: np.ndarray) -> np.ndarray:
        """Whether each of `rows` has another label than its partner. A gap equals a gap."""
        ours, theirs = (sparse.csr_array(self.cells[some], copy=True) for some in (rows, others))
        for cells in (ours, theirs):
            cells.data[np.isnan(cells.data)] = np.inf
        return ((ours != theirs).sum(axis=1) > 0) | (self.unlabelled[rows] != self.unlabelled[others])

    def key_part(self) -> list[object]:
        """What `key_of` makes of the dense array, unless that would take many seconds to hash."""
        digest, (rows, outputs) = hashlib.sha256(), self.shape
        if self.masks is not None:
            return [self.masks]
        if rows * outputs > _MOST_CELLS_HASHED:
            cells = sparse.coo_array(self.cells)
            for part in (cells.row.astype(np.int64), cells.col.astype(np.int64), cells.data, self.unlabelled):
                digest.update(part.tobytes())
        else:
            step = max(_CHUNK // outputs, 1)
            for start in range(0, rows, step):
                digest.update(np.ascontiguousarray(self[start : start + step]).data)
        return [self.shape, digest.hexdigest()]


def dense(cells: Cells) -> np.ndarray:
    return cells if isinstance(cells, np.ndarray) else cells.toarray()


def without_gaps(cells: Cells) -> Cells:
    """With 0 for NaN."""
    cells = cells.copy()
    np.nan_to_num(cells if isinstance(cells, np.ndarray) else cells.data, copy=False)
    return cells


def side_by_side(parts: Sequence[Cells]) -> sparse.csr_array:
    return sparse.hstack([sparse.csr_array(part) for part in parts], "csr", parts[0].dtype)


def spread_over(cells: Cells, known: np.ndarray) -> sparse.csr_array:
    """`cells` on the rows that are `known`, with gaps between them."""
    gap = sparse.csr_array(np.full((1, cells.shape[1]), np.nan, np.float32))
    return sparse.vstack([sparse.csr_array(cells), gap], "csr")[np.where(known, known.cumsum() - 1, -1)]


def one_hot(classes: np.ndarray, count: int) -> sparse.csr_array:
    """A 1 in each row, at its class. A row of class -1 stays empty."""
    rows = np.flatnonzero(classes >= 0)
    ones = np.ones(len(rows), np.float32)
    return sparse.csr_array((ones, (rows, classes[rows])), shape=(len(classes), count))
