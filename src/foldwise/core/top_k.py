"""Values of shape (rows, classes), whole or as each row's highest few. What is not kept counts as 0."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
from scipy import sparse

from foldwise.core.probabilities import as_numbers

TopK: TypeAlias = sparse.csr_array
Values: TypeAlias = np.ndarray | TopK


def is_top_k(values: Values) -> bool:
    return sparse.issparse(values)


def keep(values: Values, k: int) -> TopK:
    """The `k` highest of each row. NaN counts as the highest, so that it is never lost."""
    if is_top_k(values):
        return from_ranked(*ranked(values, k), values.shape[1])
    k = min(k, values.shape[1])
    classes = np.argpartition(values, -k, axis=1)[:, -k:]
    return from_ranked(classes, np.take_along_axis(values, classes, axis=1), values.shape[1])


def ranked(values: TopK, k: int) -> tuple[np.ndarray, np.ndarray]:
    """Classes and their values, each (rows, k), from the highest. A short row ends in class -1."""
    rows = row_of_each(values)
    order = np.lexsort((values.indices, np.nan_to_num(-values.data, nan=-np.inf), rows))
    places = np.arange(len(rows)) - values.indptr[rows]
    kept, shape = places < k, (values.shape[0], k)
    classes, highest = np.full(shape, -1, np.int32), np.zeros(shape, values.dtype)
    classes[rows[kept], places[kept]] = values.indices[order[kept]]
    highest[rows[kept], places[kept]] = values.data[order[kept]]
    return classes, highest


def from_ranked(classes: np.ndarray, values: np.ndarray, width: int) -> TopK:
    kept = (classes >= 0) & (values != 0)
    ends = np.append(0, kept.sum(axis=1).cumsum()).astype(np.int32)
    return TopK(
        (values[kept], classes[kept].astype(np.int32), ends), shape=(len(classes), width)
    ).sorted_indices()


def highest(values: TopK) -> tuple[np.ndarray, np.ndarray]:
    """As `ranked` gives each row's first, without sorting."""
    used = np.diff(values.indptr) > 0
    starts, width = values.indptr[:-1][used], values.shape[1]
    classes, best = np.full(len(used), -1), np.zeros(len(used), values.dtype)
    if used.any():
        best[used] = np.maximum.reduceat(values.data, starts)
        beaten = values.data < best[row_of_each(values)]
        classes[used] = np.minimum.reduceat(np.where(beaten, width, values.indices), starts)
    return classes, best


def row_of_each(values: TopK) -> np.ndarray:
    return np.repeat(np.arange(values.shape[0], dtype=np.int32), np.diff(values.indptr))


def mean(
    parts: Sequence[TopK], absent: Sequence[Sequence[int]] = (), rows: Sequence[np.ndarray] = ()
) -> TopK:
    """With as many classes a row as the parts have.

    `rows` says which rows each part holds. A part has no say on the classes that are `absent` from it.
    """
    rows, absent = rows or [np.arange(parts[0].shape[0])] * len(parts), absent or [()] * len(parts)
    at = np.concatenate([own[row_of_each(part)] for part, own in zip(parts, rows, strict=True)])
    cells, count = TopK(stacked(parts)), max(own.max(initial=-1) for own in rows) + 1
    total = TopK((cells.data.astype(np.float64), (at, cells.indices)), shape=(count, cells.shape[1]))
    at = row_of_each(total)
    votes = (np.isin(at, own) & ~np.isin(total.indices, gaps) for own, gaps in zip(rows, absent, strict=True))
    total.data /= np.maximum(sum(votes), 1)
    return keep(total.astype(np.float32), np.diff(cells.indptr).max(initial=1))


def stacked(parts: Sequence[Values]) -> Values:
    return TopK(sparse.vstack(parts, "csr")) if is_top_k(parts[0]) else np.concatenate(parts)


def repeated(row: np.ndarray, count: int, k: int) -> Values:
    """Whole where `k` is 0."""
    return keep(row[None], k)[np.zeros(count, np.int32)] if k else np.tile(row, (count, 1))


def filled(values: Values, present: np.ndarray, row: np.ndarray, k: int) -> Values:
    """`values` on the rows that are `present`, and `row` on the others."""
    if k:
        both = stacked([values, repeated(row.astype(values.dtype), 1, k)])
        return both[np.where(present, present.cumsum() - 1, values.shape[0])]
    whole = np.tile(row, (len(present), 1))
    whole[present] = values
    return whole


def finite_rows(values: Values) -> np.ndarray:
    return (
        np.isfinite(values.sum(axis=1)) if is_top_k(values) else np.isfinite(as_numbers(values)).all(axis=1)
    )
