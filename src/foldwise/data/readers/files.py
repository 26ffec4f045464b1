"""A competition's image files, by row."""

import csv
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np

from foldwise.config.images import ImageOptions
from foldwise.core.files import atomic
from foldwise.core.records import key_of
from foldwise.data.readers.reader import UnreadableImage, reader_for
from foldwise.data.readers.source import ImageFolder, Source
from foldwise.data.readers.workers import DecodePool

_PROBLEMS_SHOWN = 25


class ImageFiles:
    """Rows run through the folders in order. Making one lists the folders, and decodes nothing."""

    def __init__(
        self, folders: Sequence[ImageFolder], options: ImageOptions, cache: Path | None = None
    ) -> None:
        self.options = options
        self.sources = [Source(folder, cache) for folder in folders]
        self._starts = [0, *accumulate(len(folder.ids) for folder in folders)]
        self.sizes = np.concatenate([np.empty(0, np.int64), *(source.sizes for source in self.sources)])
        """Each row's file size; -1 where there is no file."""
        self._stamps = np.concatenate([np.empty(0, np.uint64), *(source.stamps for source in self.sources)])

    def __len__(self) -> int:
        return self._starts[-1]

    def read(self, row: int, size: int, workers: DecodePool | None = None) -> np.ndarray:
        """The row's pixels, as `Reader.read` gives them. Raises UnreadableImage."""
        return self.load(row, size, workers)[1]

    def load(self, row: int, size: int, workers: DecodePool | None = None) -> tuple[bytes, np.ndarray]:
        """The file's bytes, and what `read` returns."""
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

    def workers(self) -> DecodePool:
        return DecodePool(remote=any(source.is_remote for source in self.sources))

    def version(self, rows: range) -> str:
        """A key that changes when any of these rows would read differently, on this machine."""
        return key_of(self._stamps[rows.start : rows.stop], self.options)

    def list_problems(self, problems: Mapping[int, str], path: Path) -> str:
        """A line for each of the first few rows. All of them are written to `path`, as CSV."""
        entries = []
        for row, problem in sorted(problems.items()):
            source, place = self.locate(row)
            entries.append(
                (source.folder.table, source.folder.lines[place], source.folder.ids[place], problem)
            )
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
