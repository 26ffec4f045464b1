"""Test images, straight from their files, as every member wants to see them."""

from collections.abc import Collection, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple, Self

import numpy as np

from foldwise.config.images import ImageOptions
from foldwise.core.host import usable_cpus
from foldwise.data.augment import render_crop
from foldwise.data.batch import Crop
from foldwise.data.readers import ImageFiles, ImageFolder, UnreadableImage, shrink

_GREY = 128


class View(NamedTuple):
    """Members that agree on all of this share the pixels."""

    options: ImageOptions
    stored_size: int
    image_size: int
    window: Crop


class Chunk:
    """Some rows, which are being decoded."""

    def __init__(self, rows: range, views: Collection[View]) -> None:
        self.rows = rows
        self.jobs: list[Future[None]] = []
        self.pixels = {v: np.empty((len(rows), v.image_size, v.image_size, 3), np.uint8) for v in views}

    def wait(self) -> None:
        for job in self.jobs:
            job.result()


class Reader:
    """Decodes in threads, each image once, at the largest size that any member was trained from."""

    def __init__(self, folders: Sequence[ImageFolder], views: Collection[View]) -> None:
        self._files = {options: ImageFiles(folders, options) for options in {view.options for view in views}}
        self._sizes = {o: max(view.stored_size for view in views if view.options == o) for o in self._files}
        self._threads = ThreadPoolExecutor(min(usable_cpus(), 16))
        self.unreadable: dict[int, str] = {}
        """Why, by row."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)

    def start(self, rows: range, views: Collection[View]) -> Chunk:
        chunk = Chunk(rows, views)
        chunk.jobs = [self._threads.submit(self._fill, chunk, row) for row in rows]
        return chunk

    def _fill(self, chunk: Chunk, row: int) -> None:
        decoded = {options: self._decode(row, options) for options in {view.options for view in chunk.pixels}}
        stored = {key: shrink(decoded[key[0]], key[1]) for key in {view[:2] for view in chunk.pixels}}
        for view, pixels in chunk.pixels.items():
            pixels[row - chunk.rows.start] = render_crop(stored[view[:2]], view.window, view.image_size)

    def _decode(self, row: int, options: ImageOptions) -> np.ndarray:
        try:
            return self._files[options].read(row, self._sizes[options])
        except Exception as error:  # No one file may cost the whole submission, whatever is wrong with it.
            self.unreadable[row] = error.problem if isinstance(error, UnreadableImage) else repr(error)
            return np.full((8, 8, 3), _GREY, np.uint8)
