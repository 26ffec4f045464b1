"""What a model or a file of predictions was made from. No part of it depends on a path or a machine."""

import base64
import hashlib
import json
import zlib
from pathlib import Path
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, PlainSerializer, PlainValidator

from foldwise.core.records import Record

UNKNOWN, UNREADABLE = 0, 1
"""In place of an image's digest: its whole folder is not at hand, or that one file cannot be read."""
LONGEST_HEADER = 100_000_000
"""safetensors refuses a longer one."""


def digest64(data: bytes | memoryview) -> int:
    return int.from_bytes(hashlib.sha256(data).digest()[:8])


def among(values: np.ndarray, others: np.ndarray) -> np.ndarray:
    """np.isin, which sorts, takes many times as long."""
    return pd.Index(values).isin(others)


def _unpacked(value: Any) -> np.ndarray:
    if isinstance(value, np.ndarray):
        return value
    try:
        return np.frombuffer(zlib.decompress(base64.b64decode(value)), "<u8")
    except zlib.error as error:
        raise ValueError(str(error)) from error


def _packed(values: np.ndarray) -> str:
    return base64.b64encode(zlib.compress(values.astype("<u8").tobytes(), 1)).decode()


Digests = Annotated[np.ndarray, PlainValidator(_unpacked), PlainSerializer(_packed)]
_NONE = np.empty(0, np.uint64)


class Rows(BaseModel, frozen=True):
    """Rows by their content: a digest of each part of each row."""

    ids: Digests
    tables: Digests
    """Tells apart rows of one id, which extra data may repeat."""
    pixels: Digests
    columns: Digests
    """Of the table columns that the network sees."""
    labels: Digests

    def __len__(self) -> int:
        return len(self.ids)

    @property
    def keys(self) -> np.ndarray:
        """Unique to each row."""
        return self.ids + self.tables

    def take(self, rows: np.ndarray) -> Self:
        return type(self)(**{name: values[rows] for name, values in self})

    def changes_since(self, earlier: "Rows") -> "RowChanges":
        at = pd.Index(earlier.keys).get_indexer(self.keys)
        kept = at >= 0

        def before(part: str) -> np.ndarray:
            return np.append(getattr(earlier, part), np.uint64(UNKNOWN))[at]

        pixels = before("pixels")
        return RowChanges(
            added=~kept,
            dropped=len(earlier) - int(kept.sum()),
            pixels=kept & (self.pixels != pixels) & (self.pixels != UNKNOWN),
            replaced=(self.pixels != pixels) & (self.pixels > UNREADABLE) & (pixels > UNREADABLE),
            columns=kept & (self.columns != before("columns")),
            labels=kept & (self.labels != before("labels")),
        )


class RowChanges(BaseModel, arbitrary_types_allowed=True):
    """Each array is a mask over today's rows."""

    added: np.ndarray
    dropped: int
    pixels: np.ndarray
    """The image may differ: also where it came or went."""
    replaced: np.ndarray
    """One readable image took the place of another."""
    columns: np.ndarray
    labels: np.ndarray

    @property
    def inputs(self) -> np.ndarray:
        """The rows for which an earlier prediction does not hold."""
        return self.added | self.pixels | self.columns


class Seen(BaseModel, frozen=True):
    """The rows and pictures that weights have learned from."""

    ids: Digests = _NONE
    pixels: Digests = _NONE

    def __or__(self, other: "Seen | Rows") -> "Seen":
        pixels = np.union1d(self.pixels, other.pixels)
        return Seen(ids=np.union1d(self.ids, other.ids), pixels=pixels[pixels > UNREADABLE])


class Origin(Record):
    """origin.json: what one model is made from. It is written first, and again inside the checkpoint."""

    settings: dict[str, Any]
    """By dotted key: the config values that shape the weights and are not at their defaults."""
    contents: dict[str, str]
    """A digest for each setting that names a file, a plug-in or another run's model."""
    trained: Rows
    held_out: Rows
    taught: Rows
    """The test rows that teachers labelled."""
    skipped: Digests = _NONE
    """The ids among `trained` whose images could not be used."""
    inherited: Seen = Seen()
    """Through its first weights and its teachers."""

    @property
    def seen(self) -> Seen:
        return self.inherited | self.trained | self.taught

    @classmethod
    def inside(cls, checkpoint: Path) -> Self | None:
        fields = (spec_inside(checkpoint) or {}).get("origin")
        return cls.loads(json.dumps(fields), checkpoint) if fields else None


class Receipt(Record):
    """NAME.json beside a model's predictions in NAME.csv: what they were made from."""

    model: str
    """The checksum of the weights."""
    views: str
    rows: Rows
    checksum: str


def spec_inside(checkpoint: Path) -> dict[str, Any] | None:
    """What foldwise put in a checkpoint's header, read without torch. None for any other file."""
    try:
        with checkpoint.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            header = json.loads(file.read(length) if length <= LONGEST_HEADER else b"")
        return json.loads(header["__metadata__"]["foldwise"])
    except (OSError, ValueError, KeyError, TypeError):
        return None
