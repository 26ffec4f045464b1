"""Images inside TFRecord files, without TensorFlow.

A file is a run of records: an 8-byte length, a checksum, a tf.train.Example in protobuf, and a checksum.
"""

import mmap
import struct
import tempfile
import threading
import zlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

from foldwise.core.errors import FoldwiseError, InputError, some
from foldwise.core.files import explained_disk_errors
from foldwise.core.records import Record
from foldwise.data.storage import Root

_IMAGE_FEATURES = ("image", "image/encoded", "image_raw", "img", "image_bytes")
_ID_FEATURES = ("image_name", "image_id", "id", "filename", "image/filename", "StudyInstanceUID", "name")
_FLOATS, _INTEGERS = 2, 3
_LONGEST_TEXT = 1_000
_HEADER = struct.Struct("<QI")
_FOOTER_BYTES = 4
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS
_CHUNK_BYTES = 1 << 22
_DAMAGE = (ValueError, IndexError, KeyError)

Span = tuple[int, int]
"""A start and an end, in bytes."""


class RecordIndex(Record):
    images: dict[str, Span]
    is_whole: bool
    spoilt: tuple[str, ...] = ()
    """The ids of the records that fail their checksum, as far as those can still be read."""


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

    def rows(self) -> Iterator[dict[str, str]]:
        """Each record's other features, as text. A damaged file is refused, since it would lose labels."""
        data, start = self._mapped(), 0
        try:
            while start < len(data):
                if (length := _length(data[start : start + _HEADER.size])) is None:
                    raise ValueError("a damaged length")
                body = start + _HEADER.size, start + _HEADER.size + length
                if (start := body[1] + _FOOTER_BYTES) > len(data) or not _is_sound(data, body):
                    raise ValueError("a damaged record")
                lists = (entry for entry in _lists(data, body) if entry[0] not in _IMAGE_FEATURES)
                yield {name: " ".join(_texts(data, kind, values)) for name, kind, values in lists}
        except (*_DAMAGE, struct.error) as error:
            place = self.root.show(self.path)
            raise InputError(f"{place} is damaged or cut short.", "Download it again.") from error

    def _scan(self) -> RecordIndex:
        """Where each id's image lies, as far as the file is sound."""
        data, start, images, spoilt, is_whole = self._mapped(), 0, {}, [], True
        try:
            while start < len(data):
                if (length := _length(data[start : start + _HEADER.size])) is None:
                    raise ValueError("a damaged length")
                body = start + _HEADER.size, start + _HEADER.size + length
                if (start := body[1] + _FOOTER_BYTES) > len(data):
                    raise ValueError("a record runs past the end")
                if _is_sound(data, body):
                    id_, span = self._image(data, dict(_features(data, body)))
                    images[id_] = span
                    continue
                is_whole = False
                with suppress(InputError, *_DAMAGE):
                    spoilt.append(self._image(data, dict(_features(data, body)))[0])
        except _DAMAGE:
            is_whole = False
        return RecordIndex(images=images, is_whole=is_whole, spoilt=tuple(spoilt))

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
        head = self.root.read(self.path, _HEADER.size)
        # A length can look like the start of a compressed stream, but then its checksum follows it.
        is_compressed = _length(head) is None and _starts_stream(head)
        if not is_compressed and (path := self.root.on_disk(self.path)):
            with path.open("rb") as file:
                return _map(file)
        # A compressed or remote file cannot be read out of order at any speed. This copy has no name, so it
        # goes with the process.
        chunks = self.root.chunks(self.path)
        try:
            with explained_disk_errors(Path(tempfile.gettempdir())), tempfile.TemporaryFile() as copy:
                copy.writelines(_inflated(chunks) if is_compressed else chunks)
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


def _checksum(data: mmap.mmap | bytes, span: Span) -> int:
    """CRC-32C, masked as TensorFlow masks it."""
    from google_crc32c import extend

    crc = 0
    for start in range(*span, _CHUNK_BYTES):
        crc = extend(crc, data[start : min(start + _CHUNK_BYTES, span[1])])
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _length(header: bytes) -> int | None:
    """Of the record that starts with `header`, unless that is damaged."""
    if len(header) < _HEADER.size:
        return None
    length, checksum = _HEADER.unpack(header)
    return length if checksum in (0, _checksum(header, (0, 8))) else None


def _is_sound(data: mmap.mmap | bytes, body: Span) -> bool:
    """A writer without CRC-32C leaves both of a record's checksums at zero."""
    before, after = (int.from_bytes(data[at : at + 4], "little") for at in (body[0] - 4, body[1]))
    return before == after == 0 or after == _checksum(data, body)


def _starts_stream(head: bytes) -> bool:
    try:
        zlib.decompressobj(_GZIP_OR_ZLIB).decompress(head[:3])
    except zlib.error:
        return False
    return len(head) >= 3


def _inflated(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Of any number of streams, joined end to end."""
    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
    with suppress(zlib.error):
        for chunk in chunks:
            rest = chunk
            while rest := rest.lstrip(b"\0") if stream.eof else rest:
                if stream.eof:
                    stream = zlib.decompressobj(_GZIP_OR_ZLIB)
                yield stream.decompress(rest, _CHUNK_BYTES)
                rest = stream.unused_data if stream.eof else stream.unconsumed_tail
        yield stream.flush()
    if not stream.eof:
        yield b"\xff"  # Half a header, so that the scan finds the damage here.


def _features(data: mmap.mmap | bytes, example: Span) -> Iterator[tuple[str, Span | int]]:
    """Each feature's name and first value: where its bytes are, or a whole number."""
    for name, kind, values in _lists(data, example):
        if first := next((span for _, span in _fields(data, values)), None):
            yield name, _varint(data, first[0])[0] if kind == _INTEGERS else first


def _lists(data: mmap.mmap | bytes, example: Span) -> Iterator[tuple[str, int, Span]]:
    """Each feature's name, the kind of its list, and where that is."""
    for _, features in _fields(data, example):
        for _, entry in _fields(data, features):
            parts = dict(_fields(data, entry))
            for kind, values in _fields(data, parts[2]):
                yield data[slice(*parts[1])].decode(), kind, values


def _texts(data: mmap.mmap | bytes, kind: int, values: Span) -> Iterator[str]:
    """Numbers come packed into one field, or in a field each. Long bytes are no label, and are left out."""
    for _, (start, end) in _fields(data, values):
        if kind == _FLOATS:
            yield from (f"{number:.7g}" for (number,) in struct.iter_unpack("<f", data[start:end]))
        elif kind == _INTEGERS:
            while start < end:
                number, start = _varint(data, start)
                yield str(number - (number >> 63 << 64))
        elif end - start <= _LONGEST_TEXT:
            yield data[start:end].decode(errors="replace")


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
