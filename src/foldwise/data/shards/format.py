"""Shards on disk.

A shard is a run of rows in one file: the images back to back, then a table with one entry a row. Beside it,
a record says what it was made from. The index, written last, says that the set is whole.
"""

from pathlib import Path
from typing import Literal

from foldwise.core.records import Record

Storage = Literal["raw", "jpeg"]

INDEX = "index.json"
ENTRY_TYPE = "<i8"
ENTRY_FIELDS = 4
"""Offset, length, height and width. The length is 0 for a row with no usable image."""
ALIGNMENT = 64


class ShardRecord(Record):
    source: str
    """The key of the image files that it was made from."""
    length: int
    checksum: int
    stamp: str
    """The file's times when its checksum was last right."""
    problems: dict[int, str]
    """Why a row has no image."""


class ShardIndex(Record):
    key: str
    storage: Storage
    size: int
    rows: int
    rows_per_shard: int
    lengths: tuple[int, ...]
    skipped: tuple[int, ...]


def shard_path(folder: Path, number: int) -> Path:
    return folder / f"{number:04}.shard"
