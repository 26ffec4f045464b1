"""What each image holds, as one number that is the same in a folder, a zip, a bucket or a copy."""

import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.artifacts.origin import UNKNOWN, UNREADABLE
from foldwise.core import console
from foldwise.core.errors import FoldwiseError
from foldwise.core.files import atomic
from foldwise.data.readers.reader import UnreadableImage
from foldwise.data.readers.workers import DecodePool

FORMAT = 1
"""A cache of another format is read again from the images."""
_ROWS_A_TASK = 32
_SPARE_ENTRIES = 1_000_000
"""A cache also remembers files that only another table asks for."""


def read_digests(
    digest: Callable[[int], int], stamps: np.ndarray, cache: Path | None, *, remote: bool
) -> np.ndarray:
    """`digest` of each row. A row is read only if `cache` does not know its stamp."""
    known = _load(cache)
    at = pd.Index(known[0]).get_indexer(stamps)
    digests = np.append(known[1], np.uint64(UNKNOWN))[at]
    new = np.flatnonzero(at < 0)
    if not len(new):
        return digests

    def one(row: int) -> int:
        try:
            return digest(row)
        except UnreadableImage:
            return UNREADABLE

    step = 1 if remote else _ROWS_A_TASK
    starts = range(0, len(new), step)
    try:
        with DecodePool(remote=remote) as pool, console.progress("Reading images", len(new)) as advance:
            parts = pool.map(lambda start: [one(row) for row in new[start : start + step]], starts)
            for start, part in zip(starts, parts, strict=True):
                digests[new[start : start + step]] = np.array(part, np.uint64)
                advance(len(part))
    finally:  # What was read before a Ctrl-C or a lost connection need not be read again.
        if cache and (digests[new] > UNREADABLE).any():
            _save(cache, np.stack([stamps, digests])[:, digests > UNREADABLE], known)
    return digests


def _load(cache: Path | None) -> np.ndarray:
    """Stamps, and under them their digests."""
    if cache:
        with suppress(OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile), cache.open("rb") as file:
            if (stored := np.load(file))["format"] == FORMAT:
                return stored["known"]
    return np.empty((2, 0), np.uint64)


def _save(cache: Path, current: np.ndarray, earlier: np.ndarray) -> None:
    known = np.hstack([current, earlier])
    known = known[:, ~pd.Index(known[0]).duplicated()][:, : current.shape[1] + _SPARE_ENTRIES]
    # A full or read-only disk is reported by the first write that matters.
    with suppress(FoldwiseError), atomic(cache) as temporary, temporary.open("wb") as file:
        np.savez(file, format=FORMAT, known=known)
