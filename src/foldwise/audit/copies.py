"""Copies that a hash misses. Nearness proposes the pairs, and their pixels decide."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from foldwise.audit.alignment import Sketch, match
from foldwise.audit.neighbours import close_pairs
from foldwise.core import console

_PATIENCE = 5_000
"""The search ends after this many pairs in a row without a copy."""
_SKETCHES_KEPT = 2_000


class Copies(NamedTuple):
    pairs: np.ndarray
    """Row numbers, (pairs, 2), the lower first. A set of n copies is joined by n - 1 pairs."""
    how: list[str]
    compared: int


def find_copies(features: np.ndarray, rows: np.ndarray, read: Callable[[int], np.ndarray]) -> Copies:
    """`features` are those of `rows`, whose images `read` gives."""
    sketch = lru_cache(_SKETCHES_KEPT)(lambda row: Sketch(read(row)))
    candidates = rows[_candidates(features, np.array([sketch(row).signature for row in rows.tolist()]))]
    found: dict[tuple[int, int], str] = {}
    sets, compared, last_found = DisjointSet(rows.tolist()), 0, 0
    with console.progress("Comparing", len(candidates), unit="pairs") as advance:
        for first, second in map(np.ndarray.tolist, candidates):
            advance(1)
            if sets.connected(first, second) or not sketch(first).has_detail:
                continue
            compared += 1
            if matched := match(sketch(first), sketch(second)):
                sets.merge(first, second)
                found[first, second], last_found = str(matched), compared
            elif compared - last_found >= _PATIENCE:
                break
    pairs = sorted(found)
    return Copies(np.array(pairs, np.int64).reshape(-1, 2), [found[pair] for pair in pairs], compared)


def _candidates(*descriptions: np.ndarray) -> np.ndarray:
    """The best of each in turn. An embedding survives a crop, and a signature a turn."""
    lists = [close_pairs(points) for points in descriptions]
    places = np.concatenate([np.arange(len(pairs)) for pairs in lists])
    pairs = np.sort(np.concatenate(lists)[np.argsort(places, kind="stable")], axis=1)
    return pairs[np.sort(np.unique(pairs, axis=0, return_index=True)[1])]
