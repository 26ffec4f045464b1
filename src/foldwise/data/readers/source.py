"""One folder's images, as files or inside TFRecords, matched to the ids that a table asks for."""

import hashlib
import posixpath
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from foldwise.core import console
from foldwise.core.errors import InputError
from foldwise.core.records import key_of
from foldwise.data.readers.matching import is_image, is_tfrecord, match
from foldwise.data.readers.reader import UnreadableImage
from foldwise.data.readers.tfrecord import RecordFile, RecordIndex, Span
from foldwise.data.storage import FileInfo, Root, UnreadableFile


@dataclass(frozen=True)
class ImageFolder:
    """Where the images of some rows are."""

    root: str
    """A folder, a zip file or an fsspec URL."""
    path: str
    """Under `root`: a folder of images (at any depth) or of TFRecords."""
    ids: np.ndarray
    """The images wanted from it, with or without their extension."""
    table: str
    """The table that asks for them, and `lines` each id's row in it, for messages."""
    lines: np.ndarray
    config_key: str
    """The key that names `path`, such as task.train_images."""


class Source:
    """Rows count from the folder's first id."""

    def __init__(self, folder: ImageFolder, cache: Path | None = None) -> None:
        self.folder = folder
        self.root = Root(folder.root)
        self.place = self.root.show(folder.path)
        self.is_remote = self.root.is_remote(folder.path)
        self._records: dict[str, tuple[RecordFile, Span]] = {}
        listing = self._list(cache) if len(folder.ids) else {}
        self._example = next((name for name in listing if is_image(name)), next(iter(listing), None))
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

    def nothing_found(self, need: str = "") -> InputError:
        """For a folder that has none of its images, which is a mistake in the config and not in the files."""
        folder = self.folder
        remedy = f"Check {folder.config_key}, or run `make download` again."
        if 0 in self._ambiguous:
            problem = f"{folder.table}, row {folder.lines[0]}: {self.why_missing(0)}"
            remedy = f"Point {folder.config_key} at a folder with one file for each id."
        elif self._example:
            problem = (
                f"{folder.table}, row {folder.lines[0]}: {self.why_missing(0)}, nor for any other of its "
                f'{len(folder.ids):,} ids. The images there have names like "{self._example}"'
            )
            remedy = f"Check task.id and {folder.config_key}."
        elif self.root.exists(folder.path):
            problem = f"{self.place}/ holds no images, and {folder.table} asks for {len(folder.ids):,}"
        else:
            problem = f"There is no folder {self.place}/, where {folder.table} has {len(folder.ids):,} images"
        return InputError(f"{need}. {problem}." if need else f"{problem}.", remedy)

    def why_missing(self, row: int) -> str:
        if row in self._ambiguous:
            return f'id "{self.folder.ids[row]}" fits several files in {self.place}/: {self._ambiguous[row]}'
        return f'no image for id "{self.folder.ids[row]}" in {self.place}/'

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
