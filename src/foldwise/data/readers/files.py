"""A competition's image files, by row."""

from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate
from pathlib import Path

import numpy as np

from foldwise.config.images import ImageOptions
from foldwise.core.records import key_of
from foldwise.data.image_ref import ImageFolder
from foldwise.data.readers.decode import decode
from foldwise.data.readers.dicom import is_dicom
from foldwise.data.readers.errors import UnreadableImage
from foldwise.data.readers.source import Source
from foldwise.data.readers.workers import DecodePool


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
        """uint8 RGB, with the shorter side shrunk to at most `size`. Raises UnreadableImage."""
        return self.load(row, size, workers)[1]

    def load(self, row: int, size: int, workers: DecodePool | None = None) -> tuple[bytes, np.ndarray]:
        """The file's bytes, and what `read` returns."""
        source, position = self.locate(row)
        data = source.fetch(position)
        try:
            if workers and is_dicom(data):
                return data, workers.apart(decode, data, size, self.options)
            return data, decode(data, size, self.options)
        except UnreadableImage as error:
            raise UnreadableImage(f"{source.show(position)}: {error.problem}") from error

    def locate(self, row: int) -> tuple[Source, int]:
        """The row's source, and its row there."""
        number = bisect_right(self._starts, row) - 1
        return self.sources[number], int(row) - self._starts[number]

    def workers(self) -> DecodePool:
        return DecodePool(remote=any("://" in source.place for source in self.sources))

    def version(self, rows: range) -> str:
        """A key that changes when any of these rows would read differently, on this machine."""
        return key_of(self._stamps[rows.start : rows.stop], self.options)
