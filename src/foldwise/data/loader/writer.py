"""Turn rows into pixels: the work itself, wherever it runs."""

import struct
from typing import NamedTuple

from foldwise.core.errors import FoldwiseError
from foldwise.data.augment import Pipeline, render_crop
from foldwise.data.batch import Crop, Images
from foldwise.data.loader.buffers import BatchShape, Buffer

WORK_ITEM = struct.Struct("qiii?")
"""On the wire. Pipes never split so short a write, so any number of workers can share one."""


class WorkItem(NamedTuple):
    """An order for the images from `start` to `stop` of the buffer at `offset`."""

    offset: int
    views: int
    start: int
    stop: int
    augment: bool


class BatchWriter:
    def __init__(self, shards: Images, pipeline: Pipeline, layout: BatchShape, file: int) -> None:
        self.shards, self.pipeline, self.layout, self.file = shards, pipeline, layout, file
        self._buffers: dict[int, Buffer] = {}

    def fill(self, item: WorkItem) -> None:
        if item.offset not in self._buffers:
            self._buffers[item.offset] = Buffer(self.file, item.offset, item.views, self.layout)
        buffer = self._buffers[item.offset]
        for place in range(item.start, item.stop):
            row = int(buffer.rows[place])
            try:
                self._fill_one(buffer, place, row, item.augment)
            except FoldwiseError:
                raise
            except Exception as error:
                raise FoldwiseError(
                    f"The loader failed on image {row:,}: {type(error).__name__}: {error}",
                    "If the shards are damaged, delete them and they will be packed again.",
                ) from error

    def _fill_one(self, buffer: Buffer, place: int, row: int, augment: bool) -> None:
        image = self.shards.image(row)
        if augment:
            effects = buffer.effects[place] if self.layout.effect_columns else None
            self.pipeline.augment(image, int(buffer.seeds[place]), buffer.images[0, place], effects)
            return
        for view, window in enumerate(buffer.windows.tolist()):
            render_crop(image, Crop(*window), self.layout.image_size, buffer.images[view, place])
