"""One DICOM header tag for every image of a folder, such as the patient."""

from itertools import chain
from pathlib import Path

import numpy as np

from foldwise.core import console
from foldwise.core.errors import InputError
from foldwise.core.records import Record, key_of
from foldwise.data.image_ref import ImageFolder
from foldwise.data.readers.dicom import holds_header, read_tag, tag_number
from foldwise.data.readers.errors import UnreadableImage
from foldwise.data.readers.problems import nothing_found
from foldwise.data.readers.source import Source
from foldwise.data.readers.workers import DecodePool

_HEADER_BYTES = 16_384
_ROWS_A_JOB = 16


class TagValues(Record):
    values: list[str]


def dicom_tag(folder: ImageFolder, tag: str, cache: Path) -> np.ndarray:
    """Text for each of the folder's ids, which is empty where the file or its tag is missing."""
    number = tag_number(tag)
    source = Source(folder, cache)
    if len(folder.ids) and (source.sizes < 0).all():
        raise nothing_found(source, f"The DICOM tag {tag} needs the images")
    path = cache / f"tag-{key_of(number, source.stamps)}.json"
    record = TagValues.find(path) or TagValues(values=_read_all(source, number, tag))
    if record.values and not any(record.values):
        raise InputError(
            f"No image in {source.place}/ has a value for the DICOM tag {tag}.",
            "Check that they are DICOM files, and name a tag that they hold.",
        )
    if not path.exists():
        record.save(path)
    return np.array(record.values, dtype=object)


def _read_all(source: Source, number: int, tag: str) -> list[str]:
    rows = range(len(source.sizes))
    values = []
    with (
        DecodePool(remote="://" in source.place) as workers,
        console.progress(f"Reading {tag}", len(rows)) as advance,
    ):

        def read_some(start: int) -> list[str]:
            headers = [_header(source, row) for row in rows[start : start + _ROWS_A_JOB]]
            return workers.apart(_read_tags, headers, number)

        for value in chain.from_iterable(workers.map(read_some, rows[::_ROWS_A_JOB])):
            values.append(value)
            advance(1)
    return values


def _header(source: Source, row: int) -> bytes:
    try:
        start = source.fetch(row, _HEADER_BYTES)
        return start if len(start) < _HEADER_BYTES or holds_header(start) else source.fetch(row)
    except UnreadableImage:
        return b""


def _read_tags(headers: list[bytes], number: int) -> list[str]:
    return [read_tag(header, number) for header in headers]
