"""One DICOM header tag for every image of a folder, such as the patient."""

from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from foldwise.config.images import ImageOptions
from foldwise.core import console
from foldwise.core.errors import InputError, suggest
from foldwise.core.records import Record, key_of
from foldwise.data.readers.dicom import from_headers, import_pydicom
from foldwise.data.readers.row_files import source_for
from foldwise.data.readers.source import ImageFolder, Source
from foldwise.data.readers.values import UnreadableImage
from foldwise.data.readers.workers import DecodePool

_ROWS_A_JOB = 16


class TagValues(Record):
    values: list[str]


def dicom_tag(folder: ImageFolder, tag: str, cache: Path, options: ImageOptions | None = None) -> np.ndarray:
    """Text for each of the folder's ids, which is empty where the file or its tag is missing."""
    number = _tag_number(tag)
    source = source_for(folder, cache, options or ImageOptions())
    if len(folder.ids) and (source.sizes < 0).all():
        raise source.nothing_found(f"The DICOM tag {tag} needs the images")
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
        DecodePool(remote=source.is_remote) as workers,
        console.progress(f"Reading {tag}", len(rows)) as advance,
    ):

        def read_some(start: int) -> list[str]:
            files = [partial(_fetch, source, row) for row in rows[start : start + _ROWS_A_JOB]]
            return [text or "" for text in from_headers(partial(_text, number), files, workers.isolate)]

        for value in chain.from_iterable(workers.map(read_some, rows[::_ROWS_A_JOB])):
            values.append(value)
            advance(1)
    return values


def _fetch(source: Source, row: int, limit: int) -> bytes:
    try:
        return source.fetch(row, limit)
    except UnreadableImage:  # Packing is what reports a damaged file, with all the others.
        return b""


def _tag_number(tag: str) -> int:
    """Of a keyword such as PatientID, or of a number written as (0010,0020)."""
    pydicom = import_pydicom()
    keywords = {name.lower(): number for name, number in pydicom.datadict.keyword_dict.items() if name}
    try:
        return keywords.get(tag.lower()) or int(tag.strip("()").replace(",", "").replace(" ", ""), 16)
    except ValueError:
        remedy = suggest(tag, pydicom.datadict.keyword_dict)
        raise InputError(f'There is no DICOM tag called "{tag}".', remedy) from None


def _text(number: int, dataset: Any) -> str:
    value = dataset[number].value if number in dataset else None
    return (
        value.decode("latin-1") if isinstance(value, bytes) else "" if value is None else str(value)
    ).strip()
