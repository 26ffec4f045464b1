"""A competition's images by row, as files or inside TFRecords, matched to the ids that its tables ask for."""

import csv
import hashlib
import posixpath
from bisect import bisect_right
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import TypeVar

import numpy as np

from foldwise.artifacts.origin import UNKNOWN, digest64
from foldwise.config.images import ImageOptions
from foldwise.core import console
from foldwise.core.errors import InputError
from foldwise.core.files import atomic
from foldwise.core.records import key_of
from foldwise.data.readers.digests import read_digests
from foldwise.data.readers.matching import is_image, is_tfrecord, match
from foldwise.data.readers.reader import UnreadableImage, max_bytes, reader_for
from foldwise.data.readers.tfrecord import RecordFile, Span
from foldwise.data.readers.workers import DecodePool
from foldwise.data.storage import FileInfo, Root, UnreadableFile, as_text

T = TypeVar("T")

_PROBLEMS_SHOWN = 25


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
    """One folder's images. Rows count from its first id."""

    def __init__(
        self, folder: ImageFolder, cache: Path | None = None, options: ImageOptions | None = None
    ) -> None:
        self.folder, self._cache = folder, cache
        self._max_bytes = max_bytes(options or ImageOptions())
        self.root = Root(folder.root)
        self.place = self.root.show(folder.path)
        self.is_remote = self.root.is_remote(folder.path)
        self._records: dict[str, tuple[RecordFile, Span]] = {}
        self._spoilt: dict[str, str] = {}
        listing = self._list(cache) if len(folder.ids) else {}
        self._example = next((name for name in listing if is_image(name)), next(iter(listing), None))
        names, self._ambiguous = match(folder.ids.tolist(), listing, folder.path)
        self._names = [name if name and listing[name].size >= 0 else None for name in names]
        self._unusable = {row: name for row, name in enumerate(names) if name and not self._names[row]}
        self._hint = self._other_causes(listing, names) if None in names else ""
        self.sizes = np.array([listing[name].size if name else -1 for name in self._names], dtype=np.int64)
        """In bytes; -1 where there is no image."""
        self.stamps = np.array([_stamp(name, listing) for name in self._names], dtype=np.uint64)
        """Each changes when its file does."""

    def fetch(self, row: int, limit: int = -1) -> bytes:
        """The image's encoded bytes, or at least the first `limit` of them."""
        if (name := self._names[row]) is None:
            raise UnreadableImage(self.why_missing(row))
        if limit < 0 and self.sizes[row] > self._max_bytes:
            raise UnreadableImage(
                f"{self.show(row)}: it has {console.size(self.sizes[row])}, and a file of over "
                f"{console.size(self._max_bytes)} is not decoded (task.images.max_pixels moves the limit)"
            )
        try:
            if name in self._records:
                file, span = self._records[name]
                return file.read(span)
            return self.root.read(posixpath.join(self.folder.path, name), limit)
        except UnreadableFile as error:
            raise UnreadableImage(f"{self.show(row)}: {error.cause}") from error

    def digest(self, row: int) -> int:
        """Of everything that the row's pixels are read from. Raises UnreadableImage."""
        return digest64(self.fetch(row))

    @cached_property
    def digests(self) -> np.ndarray:
        """Each row's `digest`. Only files that have been touched since the last time are read."""
        if (self.sizes < 0).all():
            return np.full(len(self.sizes), UNKNOWN, np.uint64)
        cache = self._cache and self._cache / f"digests-{key_of(self.place)}.npz"
        return read_digests(self.digest, self.stamps, cache, remote=self.is_remote)

    def show(self, row: int) -> str:
        name = self._names[row] or self.folder.ids[row]
        if name in self._records:
            return f'"{name}" in {self.root.show(self._records[name][0].path)}'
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
            index = file.index(cache and cache / f"tfrecord-{key_of(self.root.show(path), info, 'crc')}.json")
            if not index.is_whole:
                fault = "damaged, and is left with" if index.spoilt else "cut short or damaged after"
                console.warn(f"{self.root.show(path)} is {fault} {len(index.images):,} images.")
            for id_ in index.spoilt:
                self._spoilt[id_] = self.root.show(path)
                listing.setdefault(id_, FileInfo(-1, ""))
            for id_, (start, end) in index.images.items():
                self._records[id_] = file, (start, end)
                listing[id_] = FileInfo(end - start, f"{path} {info.stamp}")
        return listing


class ImageFiles:
    """Rows run through the folders in order. Making one lists the folders, and decodes nothing."""

    def __init__(
        self, folders: Sequence[ImageFolder], options: ImageOptions, cache: Path | None = None
    ) -> None:
        self.options = options
        self.sources = [Source(folder, cache, options) for folder in folders]
        self._starts = [0, *accumulate(len(folder.ids) for folder in folders)]
        self.sizes = np.concatenate([np.empty(0, np.int64), *(source.sizes for source in self.sources)])
        """Each row's file size; -1 where there is no file."""

    @cached_property
    def digests(self) -> np.ndarray:
        """Of each row's content, wherever it is kept."""
        return np.concatenate([np.empty(0, np.uint64), *(source.digests for source in self.sources)])

    def __len__(self) -> int:
        return self._starts[-1]

    def read(self, row: int, size: int) -> np.ndarray:
        """The row's pixels, as `Reader.read` gives them. Raises UnreadableImage."""
        return self._load(row, size)[1]

    def map(
        self, function: Callable[[bytes, np.ndarray], T], rows: Iterable[int], size: int
    ) -> Generator[T | UnreadableImage, None, None]:
        """`function` of each row's file and pixels, or why it has none: in order, and on every CPU."""

        def one(row: int) -> T | UnreadableImage:
            try:
                return function(*self._load(row, size, workers))
            except UnreadableImage as error:
                return UnreadableImage(error.problem)  # Its traceback would keep the file in memory.

        with DecodePool(remote=any(source.is_remote for source in self.sources)) as workers:
            yield from workers.map(one, rows)

    def _load(self, row: int, size: int, workers: DecodePool | None = None) -> tuple[bytes, np.ndarray]:
        source, position = self.locate(row)
        data = source.fetch(position)
        reader = reader_for(data)
        try:
            if workers and reader.isolated:
                return data, workers.isolate(reader.read, data, size, self.options)
            return data, reader.read(data, size, self.options)
        except UnreadableImage as error:
            raise UnreadableImage(f"{source.show(position)}: {error.problem}") from error

    def locate(self, row: int) -> tuple[Source, int]:
        """The row's source, and its row there."""
        number = bisect_right(self._starts, row) - 1
        return self.sources[number], int(row) - self._starts[number]

    def version(self, rows: range) -> str:
        """A key that changes when any of these rows would read differently."""
        return key_of(self.digests[rows.start : rows.stop], self.sizes[rows.start : rows.stop], self.options)

    def list_problems(self, problems: Mapping[int, str], path: Path) -> str:
        """A line for each of the first few rows. All of them are written to `path`, as CSV."""
        entries = []
        for row, problem in sorted(problems.items()):
            source, place = self.locate(row)
            folder = source.folder
            entries.append((folder.table, folder.lines[place], folder.ids[place], problem))
        # A name that is not UTF-8 must not be what stops the report.
        with (
            atomic(path) as temporary,
            temporary.open("w", encoding="utf-8", errors="replace", newline="") as file,
        ):
            csv.writer(file).writerows([("table", "row", "id", "problem"), *entries])
        lines = [f"  {table}, row {line}: {problem}" for table, line, _, problem in entries[:_PROBLEMS_SHOWN]]
        if len(entries) > _PROBLEMS_SHOWN:
            lines.append(f"  and {len(entries) - _PROBLEMS_SHOWN:,} more. All are listed in {path}")
        return "\n".join(lines)


def _stamp(name: str | None, listing: dict[str, FileInfo]) -> int:
    text = repr(name and (name, *listing[name]))
    return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest())
