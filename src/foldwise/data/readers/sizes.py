"""Each image's own height and width, which its mask's runs are counted in."""

from pathlib import Path

import numpy as np

from foldwise.artifacts.origin import UNREADABLE
from foldwise.core.records import key_of
from foldwise.data.readers.assembly import RowReader
from foldwise.data.readers.digests import read_digests
from foldwise.data.readers.source import Source


def own_sizes(source: Source, cache: Path) -> np.ndarray:
    """(rows, 2), with zeros for an image that is missing or unreadable. Only changed files are read again."""

    def both_sides(row: int) -> int:
        height, width = RowReader(source, 0).own_size(row)
        return height << 32 | width

    path = cache / f"sizes-{key_of(source.place, source.options)}.npz"
    found = read_digests(both_sides, source.stamps, path, remote=source.is_remote)
    found[found <= UNREADABLE] = 0
    return np.column_stack([found >> np.uint64(32), found & np.uint64(2**32 - 1)]).astype(np.int64)
