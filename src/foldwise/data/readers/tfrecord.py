"""Images inside TFRecord files, without TensorFlow.

A file is a run of records: an 8-byte length, a checksum, a tf.train.Example in protobuf, and a checksum.
"""

import mmap
import tempfile
import threading
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from foldwise.core.errors import FoldwiseError, InputError, some
from foldwise.core.files import explained_disk_errors
from foldwise.core.records import Record
from foldwise.data.storage import Root

_IMAGE_FEATURES = ("image", "image/encoded", "image_raw", "img", "image_bytes")
_ID_FEATURES = ("image_name", "image_id", "id", "filename", "image/filename", "StudyInstanceUID", "name")
_HEADER_BYTES, _FOOTER_BYTES = 12, 4
_GZIP = b"\x1f\x8b\x08"

Span = tuple[int, int]
"""A start and an end, in bytes."""


class RecordIndex(Record):
    images: dict[str, Span]
    is_whole: bool


class RecordFile:
    def __init__(self, root: Root, path: str) -> None:
        self.root, self.path = root, path
        self._content: mmap.mmap | bytes | None = None
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[type["RecordFile"], tuple[Root, str]]:
        return RecordFile, (self.root, self.path)

    def read(self, span: Span) -> bytes:
        return self._mapped()[slice(*span)]

    def index(self, cached_at: Path | None) -> RecordIndex:
        if cached_at and (index := RecordIndex.find(cached_at)):
            return index
        index = self._scan()
        if cached_at:
            index.save(cached_at)
        return index

    def _scan(self) -> RecordIndex:
        """Where each id's image lies, as far as the file is sound."""
        data, start, images = self._mapped(), 0, {}
        try:
            while start < len(data):
                end = start + _HEADER_BYTES + int.from_bytes(data[start : start + 8], "little")
                if end + _FOOTER_BYTES > len(data):
                    raise ValueError("a record runs past the end")
                id_, span = self._image(data, dict(_features(data, (start + _HEADER_BYTES, end))))
                images[id_] = span
                start = end + _FOOTER_BYTES
        except (ValueError, IndexError, KeyError):
            return RecordIndex(images=images, is_whole=False)
        return RecordIndex(images=images, is_whole=True)

    def _image(self, data: mmap.mmap | bytes, features: dict[str, Span | int]) -> tuple[str, Span]:
        image = next((features[name] for name in _IMAGE_FEATURES if name in features), None)
        id_ = next((features[name] for name in _ID_FEATURES if name in features), None)
        if not features:
            raise ValueError("an empty record")
        if not isinstance(image, tuple) or id_ is None:
            raise InputError(
                f"{self.root.show(self.path)}: its records hold {some(features, 12)}.",
                f"They need an encoded image in one of {some(_IMAGE_FEATURES, 9)}, "
                f"and its id in one of {some(_ID_FEATURES, 9)}.",
            )
        return str(id_) if isinstance(id_, int) else data[slice(*id_)].decode(), image

    def _mapped(self) -> mmap.mmap | bytes:
        with self._lock:
            if self._content is None:
                self._content = self._open()
            return self._content

    def _open(self) -> mmap.mmap | bytes:
        is_gzip = self.root.read(self.path, len(_GZIP)) == _GZIP
        if not is_gzip and (path := self.root.on_disk(self.path)):
            with path.open("rb") as file:
                return _map(file)
        # A compressed or remote file cannot be read out of order at any speed. This copy has no name, so it
        # goes with the process.
        chunks = self.root.chunks(self.path)
        try:
            with explained_disk_errors(Path(tempfile.gettempdir())), tempfile.TemporaryFile() as copy:
                copy.writelines(_gunzip(chunks) if is_gzip else chunks)
                copy.flush()
                return _map(copy)
        except InputError:
            raise
        except FoldwiseError as error:
            raise FoldwiseError(
                error.problem, "Point TMPDIR at a disk with room for the TFRecords."
            ) from error


def _map(file: IO[bytes]) -> mmap.mmap | bytes:
    return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.seek(0, 2) else b""


def _gunzip(chunks: Iterator[bytes]) -> Iterator[bytes]:
    inflate = zlib.decompressobj(wbits=16 + zlib.MAX_WBITS)
    try:
        yield from map(inflate.decompress, chunks)
    except zlib.error:
        yield b"\xff"  # Half a header, so that the scan finds the damage here.


def _features(data: mmap.mmap | bytes, example: Span) -> Iterator[tuple[str, Span | int]]:
    """Each feature's name and first value: where its bytes are, or a whole number."""
    for _, features in _fields(data, example):
        for _, entry in _fields(data, features):
            parts = dict(_fields(data, entry))
            name = data[slice(*parts[1])].decode()
            for kind, values in _fields(data, parts[2]):
                if first := next((span for _, span in _fields(data, values)), None):
                    is_integer = kind == 3
                    yield name, _varint(data, first[0])[0] if is_integer else first


def _fields(data: mmap.mmap | bytes, message: Span) -> Iterator[tuple[int, Span]]:
    """A protobuf message's field numbers, and where their values are."""
    position, end = message
    while position < end:
        key, start = _varint(data, position)
        number, wire_type = divmod(key, 8)
        if wire_type == 0:
            position = _varint(data, start)[1]
        elif wire_type == 2:
            length, start = _varint(data, start)
            position = start + length
        else:
            position = start + {1: 8, 5: 4}[wire_type]
        if position > end:
            raise ValueError("a field runs past its message")
        yield number, (start, position)


def _varint(data: mmap.mmap | bytes, position: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        value |= (data[position + count] & 0x7F) << 7 * count
        if data[position + count] < 0x80:
            return value, position + count + 1
    raise ValueError("a number of over 64 bits")
