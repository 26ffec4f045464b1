"""One folder's images, as files or inside TFRecords, matched to the ids that a table asks for."""

import hashlib
import posixpath
from pathlib import Path

import numpy as np

from foldwise.core import console
from foldwise.core.records import key_of
from foldwise.data.image_ref import ImageFolder
from foldwise.data.readers.errors import UnreadableImage
from foldwise.data.readers.matching import is_image, is_tfrecord, match
from foldwise.data.readers.tfrecord import RecordFile, RecordIndex, Span
from foldwise.data.storage import FileInfo, Root, UnreadableFile


class Source:
    """Rows count from the folder's first id."""

    def __init__(self, folder: ImageFolder, cache: Path | None = None) -> None:
        self.folder = folder
        self.root = Root(folder.root)
        self.place = self.root.show(folder.path)
        self._records: dict[str, tuple[RecordFile, Span]] = {}
        listing = self._list(cache) if len(folder.ids) else {}
        self.example = next((name for name in listing if is_image(name)), next(iter(listing), None))
        """Some image's name, to show beside ids that match none."""
        self._names, self._ambiguous = match(folder.ids.tolist(), listing, folder.path)
        self.sizes = np.array([listing[name].size if name else -1 for name in self._names], dtype=np.int64)
        """In bytes; -1 where there is no image."""
        self.stamps = np.array([_stamp(name, listing) for name in self._names], dtype=np.uint64)
        """Each changes when its file does."""

    def fetch(self, row: int, limit: int = -1) -> bytes:
        """The image's encoded bytes, or at least the first `limit` of them."""
        if (name := self._names[row]) is None:
            raise UnreadableImage(self.why_missing(row))
        try:
            if name in self._records:
                file, span = self._records[name]
                return file.read(span)
            return self.root.read(posixpath.join(self.folder.path, name), limit)
        except UnreadableFile as error:
            raise UnreadableImage(f"{self.show(row)}: {error.cause}") from error

    def show(self, row: int) -> str:
        name = self._names[row] or self.folder.ids[row]
        if name in self._records:
            return f'"{name}" in {self.root.show(self._records[name][0].path)}'
        return f"{self.place}/{name}"

    def why_missing(self, row: int) -> str:
        if row in self._ambiguous:
            return f'id "{self.folder.ids[row]}" fits several files in {self.place}/: {self._ambiguous[row]}'
        return f'no image for id "{self.folder.ids[row]}" in {self.place}/'

    def is_ambiguous(self, row: int) -> bool:
        return row in self._ambiguous

    def _list(self, cache: Path | None) -> dict[str, FileInfo]:
        path = self.folder.path
        if is_tfrecord(path) and self.root.exists(path) and not self.root.is_dir(path):
            return self._list_records({path: self.root.info(path)}, cache)
        files = self.root.walk(path)
        records = {posixpath.join(path, name): info for name, info in files.items() if is_tfrecord(name)}
        if records and len(records) >= sum(map(is_image, files)):
            return self._list_records(records, cache)
        return files

    def _list_records(self, files: dict[str, FileInfo], cache: Path | None) -> dict[str, FileInfo]:
        listing = {}
        for path, info in files.items():
            file = RecordFile(self.root, path)
            index = _index(file, cache and cache / f"tfrecord-{key_of(self.root.show(path), info)}.json")
            if not index.is_whole:
                console.warn(
                    f"{self.root.show(path)} is cut short or damaged after {len(index.images):,} images."
                )
            for id_, (start, end) in index.images.items():
                self._records[id_] = file, (start, end)
                listing[id_] = FileInfo(end - start, f"{path} {info.stamp}")
        return listing


def _index(file: RecordFile, kept_at: Path | None) -> RecordIndex:
    if kept_at and (index := RecordIndex.find(kept_at)):
        return index
    index = file.scan()
    if kept_at:
        index.save(kept_at)
    return index


def _stamp(name: str | None, listing: dict[str, FileInfo]) -> int:
    text = repr(name and (name, *listing[name]))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
