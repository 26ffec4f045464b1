"""A competition's images by row, wherever each of its tables has them."""

import csv
from bisect import bisect_right
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from copy import copy
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import TypeVar

import numpy as np

from foldwise.config.images import ImageOptions
from foldwise.core import console
from foldwise.core.files import atomic
from foldwise.core.records import key_of
from foldwise.data.readers.assembly import RowReader
from foldwise.data.readers.reader import UnreadableImage
from foldwise.data.readers.row_files import source_for
from foldwise.data.readers.source import ImageFolder, Source
from foldwise.data.readers.workers import DecodePool

T = TypeVar("T")

_PROBLEMS_SHOWN = 25

_SAMPLE = 4
_PHOTOS = (".jpg", ".jpeg", ".png")


class ImageFiles:
    """Rows run through the folders in order. Making one lists the folders, and decodes nothing."""

    def __init__(
        self, folders: Sequence[ImageFolder], options: ImageOptions, cache: Path | None = None
    ) -> None:
        self.options = options
        self.sources = [source_for(folder, cache, options) for folder in folders]
        self._starts = [0, *accumulate(len(folder.ids) for folder in folders)]
        self.sizes = np.concatenate([np.empty(0, np.int64), *(source.sizes for source in self.sources)])
        """Each row's file size; -1 where there is no file."""
        self.filled: dict[int, int] = {}
        """For each row that has been read and had any, how many of its values were NaN or infinite."""

    @cached_property
    def digests(self) -> np.ndarray:
        """Of each row's content, wherever it is kept."""
        return np.concatenate([np.empty(0, np.uint64), *(source.digests for source in self.sources)])

    def __len__(self) -> int:
        return self._starts[-1]

    def read(self, row: int, size: int) -> np.ndarray:
        """The row's pixels, in the shape and type of `options.stored`. Raises UnreadableImage."""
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

    def sample(self, size: int) -> list[np.ndarray]:
        """A few rows' pixels, to try a config on. It warns of keys that change none of them."""
        present = np.flatnonzero(self.sizes >= 0)
        rows = present[:: max(-(-len(present) // _SAMPLE), 1)].tolist()
        images = self._readable(rows, size)
        names = (source.own_name(position).lower() for source, position in map(self.locate, rows))
        if images and all(name.endswith(_PHOTOS) for name in names):
            for key in (key for key in ("axes", "array", "shape") if getattr(self.options, key)):
                console.warn(f"task.images.{key} has no effect: it is for arrays, not photos.")
        if images and self.options.windows:
            plain = copy(self)
            plain.sources = [copy(source) for source in self.sources]
            for source in plain.sources:
                source.options = self.options.model_copy(update={"windows": ()})
            others = plain._readable(rows, size)
            if len(others) == len(images) and all(map(np.array_equal, images, others)):
                console.warn(
                    f"task.images.windows has no effect on the {len(images)} images tried: "
                    "it applies only to grey DICOM and grey images of more than 8 bits."
                )
        return images

    def _readable(self, rows: list[int], size: int) -> list[np.ndarray]:
        read = self.map(lambda _, pixels: pixels, rows, size)
        return [pixels for pixels in read if isinstance(pixels, np.ndarray)]

    def _load(self, row: int, size: int, workers: DecodePool | None = None) -> tuple[bytes, np.ndarray]:
        source, position = self.locate(row)
        image, filled, data = RowReader(source, size, workers).read(position)
        if filled:
            self.filled[int(row)] = filled
        return data, image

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
