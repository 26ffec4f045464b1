"""Shards on disk, and reading them. Loader workers import this, so it stays light.

A shard is a run of rows in one file: the images back to back, then a table with one entry a row. Beside it,
a record says what it was made from. The index, written last, says that the set is whole.
"""

import mmap
from functools import cached_property
from pathlib import Path
from typing import Literal

import cv2
import numpy as np
from pydantic import Field

from foldwise.config.images import Stored
from foldwise.core.errors import FoldwiseError
from foldwise.core.records import Record

Storage = Literal["raw", "jpeg"]

INDEX = "index.json"
ENTRY_TYPE = "<i8"
ENTRY_FIELDS = 4
"""Offset, length, height and width. The length is 0 for a row with no usable image."""
ALIGNMENT = 64


class ShardRecord(Record):
    FORMAT = 2

    source: str
    """The key of the image files that it was made from."""
    length: int
    checksum: int
    stamp: str
    """The file's times when its checksum was last right."""
    problems: dict[int, str]
    """Why a row has no image."""
    filled: dict[int, int] = Field(default_factory=dict)
    """How many of a row's values were NaN or infinite."""


class ShardIndex(Record):
    FORMAT = 2
    """Format 1 has no `stored`, and always holds one 8-bit RGB image a row."""

    key: str
    storage: Storage
    size: int
    rows: int
    rows_per_shard: int
    lengths: tuple[int, ...]
    skipped: tuple[int, ...]
    stored: Stored = Stored()
    filled: tuple[int, int] = (0, 0)
    """How many values were NaN or infinite, and in how many rows."""


def shard_path(folder: Path, number: int) -> Path:
    return folder / f"{number:04}.shard"


class ShardSet:
    """Every row's image. Files are mapped on first use, so all readers share one copy in the page cache."""

    def __init__(self, folder: Path, index: ShardIndex | None = None) -> None:
        self.folder = folder.absolute()
        self.index = index or ShardIndex.load(folder / INDEX)
        self.key = self.index.key
        self.size = self.index.size
        self.storage = self.index.storage
        self._maps: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def __reduce__(self) -> tuple[type["ShardSet"], tuple[Path, ShardIndex]]:
        return ShardSet, (self.folder, self.index)

    def __len__(self) -> int:
        return self.index.rows

    @property
    def nbytes(self) -> int:
        return sum(self.index.lengths)

    @cached_property
    def usable(self) -> np.ndarray:
        """False for each row whose image was skipped."""
        usable = np.ones(len(self), dtype=bool)
        usable[list(self.index.skipped)] = False
        return usable

    def image(self, row: int) -> np.ndarray:
        """In the shape and type of `Stored`; a read-only view for raw storage. A skipped row is grey."""
        number, data, (offset, length, height, width) = self._entry(row)
        stored, kept = self.index.stored, data[offset : offset + length]
        if not length:
            return stored.grey(self.size)
        if self.storage == "raw":
            return kept.view(stored.dtype).reshape(stored.shape(height, width))
        colours = cv2.IMREAD_COLOR_RGB if stored.channels == 3 else cv2.IMREAD_GRAYSCALE
        image = cv2.imdecode(kept, colours | cv2.IMREAD_IGNORE_ORIENTATION)
        if image is None:
            raise self._damaged(number)
        if stored.channels != 3:
            image = np.ascontiguousarray(np.moveaxis(image.reshape(stored.channels, -1, width), 0, -1))
        return image.reshape(stored.shape(height, width))

    def stored_bytes(self, row: int) -> int:
        return self._entry(row)[2][1]

    def _entry(self, row: int) -> tuple[int, np.ndarray, list[int]]:
        if not 0 <= row < self.index.rows:
            raise IndexError(f"row {row} is not among the {self.index.rows} that were packed")
        number, slot = divmod(int(row), self.index.rows_per_shard)
        if number not in self._maps:
            self._maps[number] = self._map(number)
        data, table = self._maps[number]
        return number, data, table[slot].tolist()

    def _map(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        try:
            with shard_path(self.folder, number).open("rb") as file:
                data = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), dtype=np.uint8)
        except (FileNotFoundError, ValueError) as error:  # An empty file cannot be mapped.
            raise self._damaged(number) from error
        if len(data) != self.index.lengths[number]:
            raise self._damaged(number)
        rows = min(self.index.rows_per_shard, len(self) - number * self.index.rows_per_shard)
        return data, data.view(ENTRY_TYPE)[-rows * ENTRY_FIELDS :].reshape(rows, ENTRY_FIELDS)

    def _damaged(self, number: int) -> FoldwiseError:
        return FoldwiseError(
            f"{shard_path(self.folder, number)} is missing, damaged or has changed since it was packed.",
            "Run the same command again: it packs that shard anew.",
        )
