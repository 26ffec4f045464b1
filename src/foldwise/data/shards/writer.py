"""Packing: each image is decoded once, and only shards that are missing, stale or damaged are written."""

import math
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np

from foldwise.config.images import ImageOptions
from foldwise.core import console
from foldwise.core.errors import InputError
from foldwise.core.files import atomic, locked
from foldwise.core.records import Record
from foldwise.data.readers import ImageFiles, UnreadableImage
from foldwise.data.readers.photo import is_plain_jpeg
from foldwise.data.shards.format1 import Format1Sources
from foldwise.data.shards.shard_set import (
    ALIGNMENT,
    ENTRY_TYPE,
    INDEX,
    ShardIndex,
    ShardRecord,
    ShardSet,
    Storage,
    shard_path,
)

R = TypeVar("R", bound=Record)

# A kill loses at most one shard, and a reader holds a descriptor for each.
_MOST_SHARDS = 100
_FEWEST_ROWS = 64
_JPEG_QUALITY = 95
_JPEG_LONGEST_SIDE = 65_500

Packed = tuple[bytes | memoryview, int, int]
"""What a shard keeps of an image, and its height and width."""


def pack(files: ImageFiles, folder: Path, size: int, storage: Storage, key: str = "") -> ShardSet:
    """Bring `folder` up to date with `files`. Rows that cannot be read are left out: see `problems_in`."""

    def store(data: bytes, image: np.ndarray) -> Packed:
        kept = (
            image.reshape(-1).view(np.uint8).data if storage == "raw" else encode(data, image, files.options)
        )
        return kept, image.shape[-3], image.shape[-2]

    shards = shard_rows(len(files))
    with locked(folder):
        for leftover in folder.glob(".*.partial"):
            leftover.unlink()
        records = _reusable(folder, files, shards)
        todo = {number: rows for number, rows in enumerate(shards) if number not in records}
        total = sum(map(len, todo.values()))
        if todo:
            (folder / INDEX).unlink(missing_ok=True)
        if 0 < total < len(files):
            console.say(f"{len(files) - total:,} images are packed already; packing the other {total:,}.")
        images = files.map(store, chain(*todo.values()), size)
        with closing(images), console.progress("Packing", total) as advance:
            for number, rows in todo.items():
                records[number] = _write(shard_path(folder, number), rows, images, files, advance)
        whole = [records[number] for number in range(len(shards))]
        filled = [count for record in whole for count in record.filled.values()]
        index = ShardIndex(
            key=key,
            storage=storage,
            size=size,
            rows=len(files),
            rows_per_shard=len(shards[0]),
            lengths=tuple(record.length for record in whole),
            skipped=tuple(row for record in whole for row in record.problems),
            stored=files.options.stored,
            filled=(sum(filled), len(filled)),
        )
        if index != find_index(folder):
            index.save(folder / INDEX)
    return ShardSet(folder, index)


def shard_rows(count: int) -> list[range]:
    step = max(_FEWEST_ROWS, math.ceil(count / _MOST_SHARDS))
    return [range(count)[start : start + step] for start in range(0, count, step)]


def find_index(folder: Path) -> ShardIndex | None:
    return _find(ShardIndex, folder / INDEX)


def is_intact(folder: Path, files: ImageFiles | None) -> bool:
    """Whether the set is whole and sound and, if `files` are given, made from them as they are now."""
    if not (index := find_index(folder)):
        return False
    for number, rows in enumerate(shard_rows(index.rows)):
        record = _find(ShardRecord, path := shard_path(folder, number))
        if not record or (files and record.source != files.version(rows)) or not _is_sound(path, record):
            return False
    return True


def problems_in(shards: ShardSet) -> dict[int, str]:
    """Why each skipped row has no image."""
    numbers = sorted({row // shards.index.rows_per_shard for row in shards.index.skipped})
    records = (ShardRecord.load(shard_path(shards.folder, number).with_suffix(".json")) for number in numbers)
    return {row: problem for record in records for row, problem in record.problems.items()}


def encode(data: bytes, image: np.ndarray, options: ImageOptions) -> bytes:
    """What JPEG storage keeps of a file's bytes and its decoded image."""
    if is_plain_jpeg(data, image.shape):
        return data  # Encoding it again would only lose detail.
    settings = [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY]
    if len(options.windows) > 1 or options.channels:  # Only colours may be stored at half the resolution.
        settings += [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]
    # One tall picture: the items one below another, and so too any channels but three.
    if image.shape[-1] == 3:
        tall = cv2.cvtColor(image.reshape(-1, *image.shape[-2:]), cv2.COLOR_RGB2BGR)
    else:
        tall = np.moveaxis(image, -1, 0).reshape(-1, image.shape[-2])
    fits = max(tall.shape) <= _JPEG_LONGEST_SIDE
    return (cv2.imencode(".jpg", tall, settings) if fits else cv2.imencode(".png", tall))[1].tobytes()


def _write(
    path: Path,
    rows: range,
    images: Iterator[Packed | UnreadableImage],
    files: ImageFiles,
    advance: Callable[[int], None],
) -> ShardRecord:
    table, problems, checksum = [], {}, 0
    path.with_suffix(".json").unlink(missing_ok=True)
    path.unlink(missing_ok=True)  # Its room may be needed.
    with atomic(path) as temporary, temporary.open("wb") as file:
        for row, image in zip(rows, islice(images, len(rows)), strict=True):
            if isinstance(image, UnreadableImage):
                problems[row], image = image.problem, (b"", 0, 0)
            data, height, width = image
            table.append((file.tell(), len(data), height, width))
            for piece in (data, bytes(-len(data) % ALIGNMENT)):
                file.write(piece)
                checksum = zlib.crc32(piece, checksum)
            advance(1)
        file.write(entries := np.array(table, dtype=ENTRY_TYPE).tobytes())
    status = path.stat()
    record = ShardRecord(
        source=files.version(rows),
        length=status.st_size,
        checksum=zlib.crc32(entries, checksum),
        stamp=_stamp(status),
        problems=problems,
        filled={row: files.filled[row] for row in rows if row in files.filled},
    )
    record.save(path.with_suffix(".json"))
    return record


def _reusable(folder: Path, files: ImageFiles, shards: list[range]) -> dict[int, ShardRecord]:
    """The record of each shard that need not be packed again, by its number."""
    records, earlier = {}, Format1Sources(files)
    for number, rows in enumerate(shards):
        if not (record := _find(ShardRecord, path := shard_path(folder, number))):
            continue
        if record.source != (source := files.version(rows)):
            if not earlier.made(path, rows, record.source):
                continue
            (record := record.model_copy(update={"source": source})).save(path.with_suffix(".json"))
        if not _is_sound(path, record):
            console.warn(f"{path} is missing, cut short or damaged, so it will be packed again.")
            continue
        if record.stamp != (stamp := _stamp(path.stat())):
            record.model_copy(update={"stamp": stamp}).save(path.with_suffix(".json"))
        records[number] = record
    # A permission or a missing codec can be put right without a change to the file.
    skipped = [row for record in records.values() for row in record.problems]
    errors = files.map(lambda *_: None, skipped, 8)
    mended = {row for row, error in zip(skipped, errors, strict=True) if not error}
    return {number: record for number, record in records.items() if mended.isdisjoint(record.problems)}


def _find(kind: type[R], path: Path) -> R | None:
    try:
        return kind.find(path.with_suffix(".json"))
    except InputError:  # Everything here can be made again, so damage is no reason to stop.
        return None


def _is_sound(path: Path, record: ShardRecord) -> bool:
    """A shard is read through only if something has touched it since its checksum was last right."""
    if not path.is_file() or path.stat().st_size != record.length:
        return False
    if _stamp(path.stat()) == record.stamp:
        return True
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(1 << 22):
            checksum = zlib.crc32(chunk, checksum)
    return checksum == record.checksum


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_mtime_ns} {status.st_ctime_ns}"
