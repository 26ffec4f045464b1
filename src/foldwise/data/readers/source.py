"""One folder's images, as files or inside containers, matched to the ids that a table asks for."""

import fnmatch
import hashlib
import posixpath
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from foldwise.artifacts.origin import UNKNOWN
from foldwise.config.images import ImageOptions
from foldwise.core import console
from foldwise.core.errors import InputError
from foldwise.core.records import key_of
from foldwise.data.readers.containers import Container, container_for, temporary_copy
from foldwise.data.readers.digests import read_digests
from foldwise.data.readers.matching import is_image, is_tfrecord, match
from foldwise.data.readers.reader import max_bytes
from foldwise.data.readers.tfrecord import RecordFile
from foldwise.data.readers.values import KeyNeeded, UnreadableImage
from foldwise.data.storage import FileInfo, Root, UnreadableFile, as_text

_STREAMED_BYTES = 50_000_000

Series = list[list[str]]
"""The names of its files: a list for each channel that has files of its own, or else one. Empty if blank."""


@dataclass(frozen=True)
class ImageFolder:
    """Where the images of some rows are."""

    root: str
    """A folder, a zip file or an fsspec URL."""
    path: str
    """Under `root`: a folder of images (at any depth) or of TFRecords, or containers by name or pattern."""
    ids: np.ndarray
    """The images wanted from it, with or without their extension."""
    table: str
    """The table that asks for them, and `lines` each id's row in it, for messages."""
    lines: np.ndarray
    config_key: str
    """The key that names `path`, such as task.train_images."""
    id_column: str = "id"
    columns: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The rows' other columns, as text, for task.images.files and the pixels hook. Never their labels."""

    def take(self, rows: np.ndarray) -> Self:
        columns = self.columns.iloc[rows] if len(self.columns) else self.columns
        return replace(self, ids=self.ids[rows], lines=self.lines[rows], columns=columns)

    def row(self, position: int) -> dict[str, str]:
        others = self.columns.iloc[position].to_dict() if self.columns.size else {}
        return {self.id_column: self.ids[position]} | others


class Source:
    """One folder's images, a file for each id. Rows count from its first id."""

    def __init__(
        self, folder: ImageFolder, cache: Path | None = None, options: ImageOptions | None = None
    ) -> None:
        self.folder, self._cache = folder, cache
        self.options = options or ImageOptions()
        self.root = Root(folder.root)
        self.place = self.root.show(folder.path)
        self.is_remote = self.root.is_remote(folder.path)
        self.entries: dict[str, tuple[RecordFile | Container, Any]] = {}
        """For an image inside a container: that, and its place there."""
        self._spoilt: dict[str, str] = {}
        listing = self._list(cache) if len(folder.ids) else {}
        self._large = {name: size for name, (size, _) in listing.items() if size > _STREAMED_BYTES}
        self._example = next((name for name in listing if is_image(name)), next(iter(listing), None))
        self._ambiguous: dict[int, str] = {}
        self._unusable: dict[int, str] = {}
        sizes, stamps = self._find(listing)
        self.sizes = np.array(sizes, dtype=np.int64)
        """In bytes; -1 where there is no image."""
        self.stamps = np.array(stamps, dtype=np.uint64)
        """Each changes when its row's files do."""

    def _find(self, listing: dict[str, FileInfo]) -> tuple[list[int], list[int]]:
        folder = self.folder
        names, self._ambiguous = match(folder.ids.tolist(), listing, folder.path)
        self._names = [name if name and listing[name].size >= 0 else None for name in names]
        self._unusable = {row: name for row, name in enumerate(names) if name and not self._names[row]}
        self._hint = self._other_causes(listing, names) if None in names else ""
        sizes = [listing[name].size if name else -1 for name in self._names]
        return sizes, [stamp_of(name, *listing.get(name or "", ())) for name in self._names]

    def series(self, row: int) -> list[Series]:
        """Raises UnreadableImage."""
        if (name := self._names[row]) is None:
            raise UnreadableImage(self.why_missing(row))
        return [[[name]]]

    def names(self, row: int) -> list[str]:
        return [name for series in self.series(row) for channel in series for name in channel]

    def own_name(self, row: int) -> str:
        """The row's first file, not counting its neighbours. Empty if it has none."""
        return next(iter(self.names(row)[self.options.neighbours or 0 :]), "")

    def fetch(self, row: int, limit: int = -1) -> bytes:
        """Of the row's first file."""
        return self.read(self.names(row)[0], limit)

    def read(self, name: str, limit: int = -1) -> bytes:
        """A file's encoded bytes, or at least the first `limit` of them."""
        with self.blaming(name):
            if name in self.entries:
                container, place = self.entries[name]
                return container.read(place)
            if limit < 0 and (size := self._large.get(name, 0)) > max_bytes(self.options):
                raise UnreadableImage(
                    f"it has {console.size(size)}, and a file of over "
                    f"{console.size(max_bytes(self.options))} is not decoded "
                    "(task.images.max_pixels moves the limit)"
                )
            return self.root.read(posixpath.join(self.folder.path, name), limit)

    @contextmanager
    def on_disk(self, name: str) -> Iterator[Path]:
        """The file itself, or else a copy that lasts as long as the block."""
        if name not in self.entries and (path := self.root.on_disk(posixpath.join(self.folder.path, name))):
            yield path
            return
        with temporary_copy(self.chunks(name), name) as copy:
            yield Path(copy.name)

    def chunks(self, name: str) -> Iterator[bytes]:
        if name in self.entries or name not in self._large:
            yield self.read(name)
            return
        with self.blaming(name):
            yield from self.root.chunks(posixpath.join(self.folder.path, name))

    @contextmanager
    def blaming(self, name: str) -> Iterator[None]:
        """Put a file's name before what is wrong with it."""
        try:
            yield
        except UnreadableFile as error:
            raise UnreadableImage(f"{self.show_file(name)}: {error.cause}") from error
        except UnreadableImage as error:
            raise UnreadableImage(f"{self.show_file(name)}: {error.problem}") from error
        except KeyNeeded as error:
            raise InputError(f"{self.show_file(name)}: {error.problem}.", error.remedy) from error

    def digest(self, row: int) -> int:
        """Of everything that the row's pixels are read from. Raises UnreadableImage."""
        digest = hashlib.sha256()
        for name in self.names(row):
            for chunk in self.chunks(name):
                digest.update(chunk)
        return int.from_bytes(digest.digest()[:8])

    @cached_property
    def digests(self) -> np.ndarray:
        """Each row's `digest`. Only files that have been touched since the last time are read."""
        if (self.sizes < 0).all():
            return np.full(len(self.sizes), UNKNOWN, np.uint64)
        cache = self._cache and self._cache / f"digests-{key_of(self.place)}.npz"
        return read_digests(self.digest, self.stamps, cache, remote=self.is_remote)

    def listed(self) -> list[tuple[str, FileInfo] | None]:
        """Each row's first file, as the folder lists it now."""
        listing = self._list(self._cache) if len(self.sizes) else {}
        names = (self.own_name(row) if size >= 0 else None for row, size in enumerate(self.sizes))
        return [(name, listing[name]) if name in listing else None for name in names]

    def show(self, row: int) -> str:
        return self.show_file(self.names(row)[0] if self.sizes[row] >= 0 else self.folder.ids[row])

    def show_file(self, name: str) -> str:
        if name in self.entries:
            return f'"{name}" in {self.root.show(self.entries[name][0].path)}'
        return as_text(f"{self.place}/{name}")

    def nothing_found(self, need: str = "") -> InputError:
        """For a folder that has none of its images, which is a mistake in the config and not in the files."""
        folder = self.folder
        remedy = f"Check {folder.config_key}, or run `make download` again."
        if 0 in self._ambiguous:
            problem = f"{folder.table}, row {folder.lines[0]}: {self.why_missing(0)}"
            remedy = f"Point {folder.config_key} at a folder with one file for each id."
        elif 0 in self._unusable:
            problem = f"{folder.table}, row {folder.lines[0]}: {self.why_missing(0)}"
            remedy = "No other image there can be read either. Mount their disk, or fetch them again."
        elif self._example:
            problem = (
                f"{folder.table}, row {folder.lines[0]}: {self.why_missing(0)}, nor for any other of its "
                f'{len(folder.ids):,} ids. The images there have names like "{as_text(self._example)}"'
            )
            remedy = f"Check task.id and {folder.config_key}."
        elif link := self.root.broken_link(folder.path):
            problem, remedy = link, "Mount its disk, or mend the link."
        elif self.root.exists(folder.path):
            problem = f"{self.place}/ holds no images, and {folder.table} asks for {len(folder.ids):,}"
        else:
            problem = f"There is no folder {self.place}/, where {folder.table} has {len(folder.ids):,} images"
        return InputError(f"{need}. {problem}." if need else f"{problem}.", remedy)

    def why_missing(self, row: int) -> str:
        if row in self._ambiguous:
            return f'id "{self.folder.ids[row]}" fits several files in {self.place}/: {self._ambiguous[row]}'
        if (name := self._unusable.get(row)) in self._spoilt:
            return f'"{name}" in {self._spoilt[name]}: its record has a wrong checksum'
        link = name and self.root.broken_link(posixpath.join(self.folder.path, name))
        return link or f'no image for id "{self.folder.ids[row]}" in {self.place}/{self._hint}'

    def _other_causes(self, listing: dict[str, FileInfo], found: list[str | None]) -> str:
        """What may be hiding the images that were not found."""
        for name in sorted(listing.keys() - set(found)):
            if listing[name].size < 0 and not is_image(name) and name not in self._spoilt:
                return f" ({self.root.broken_link(posixpath.join(self.folder.path, name))})"
            if as_text(name) != name:
                return f' (the name "{as_text(name)}" there is not UTF-8: rename it, as convmv does)'
        return ""

    def _list(self, cache: Path | None) -> dict[str, FileInfo]:
        path = self.folder.path
        if is_tfrecord(path) and not self.root.is_dir(path):
            return self._list_records({each: self.root.info(each) for each in self._named_files()}, cache)
        if (kind := container_for(path)) and not self.root.is_dir(path):
            return self._list_containers(kind)
        files = self.root.walk(path)
        records = {posixpath.join(path, name): info for name, info in files.items() if is_tfrecord(name)}
        if records and len(records) >= sum(map(is_image, files)):
            return self._list_records(records, cache)
        return files

    def _named_files(self) -> list[str]:
        folder, pattern = posixpath.split(path := self.folder.path)
        if self.root.exists(path):  # A web server need not list its folders.
            return [path]
        names = fnmatch.filter(self.root.list(folder), pattern.replace("[", "[[]"))
        return [posixpath.join(folder, name) for name in names]

    def _list_containers(self, kind: type[Container]) -> dict[str, FileInfo]:
        listing: dict[str, FileInfo] = {}
        for path in self._named_files():
            container, info = kind(self.root, path, self.folder.id_column, self.options), self.root.info(path)
            ids = container.names()
            container.check_ids(self.folder.ids)
            size = info.size // max(len(ids), 1)
            stamp = f"{path} {info} {self.folder.id_column} {self.options.dtype} {self.options.array}"
            for index, id_ in enumerate(ids):
                if id_ in listing:
                    raise InputError(
                        f'{self.root.show(path)}: the id "{id_}" is also that of an earlier image.',
                        f"Check {self.folder.config_key}. "
                        f'A table of pixels needs the column "{self.folder.id_column}".',
                    )
                self.entries[id_], listing[id_] = (container, index), FileInfo(size, stamp)
        return listing

    def _list_records(self, files: dict[str, FileInfo], cache: Path | None) -> dict[str, FileInfo]:
        listing: dict[str, FileInfo] = {}
        for path, info in files.items():
            file = RecordFile(self.root, path)
            index = file.index(cache and cache / f"tfrecord-{key_of(self.root.show(path), info, 'crc')}.json")
            if not index.is_whole:
                fault = "damaged, and is left with" if index.spoilt else "cut short or damaged after"
                console.warn(f"{self.root.show(path)} is {fault} {len(index.images):,} images.")
            for id_ in index.spoilt:
                self._spoilt[id_] = self.root.show(path)
                listing.setdefault(id_, FileInfo(-1, ""))
            for id_, (start, end) in index.images.items():
                if id_ in self.entries and self.read(id_) != file.read((start, end)):
                    raise InputError(
                        f"{self.show_file(id_)} is also the id of another image, in {self.root.show(path)}.",
                        f"Point {self.folder.config_key} at one set of records, such as train*.tfrec.",
                    )
                self.entries[id_] = file, (start, end)
                listing[id_] = FileInfo(end - start, f"{path} {info.stamp}")
        return listing


def stamp_of(*facts: object) -> int:
    return int.from_bytes(hashlib.blake2b(repr(facts).encode(), digest_size=8).digest())
