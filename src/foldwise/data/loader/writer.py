"""Batch buffers in one nameless file that the Loader and its workers all map, and writing into them."""

import math
import mmap
import os
import struct
import tempfile
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from foldwise.core.errors import FoldwiseError
from foldwise.data.augment import Pipeline
from foldwise.data.augment.frame import Warp
from foldwise.data.augment.masks import MaskedImages, MaskPipeline
from foldwise.data.batch import Crop, Images

WORK_ITEM = struct.Struct("qiii?")
"""On the wire. Pipes never split so short a write, so any number of workers can share one."""


class WorkItem(NamedTuple):
    """The images from `start` to `stop` of the buffer at `offset`."""

    offset: int
    views: int
    start: int
    stop: int
    augment: bool


class Buffer:
    """One batch in `views` views: what to make (rows, seeds, crops), and the result (images, effects)."""

    def __init__(self, writer: "BatchWriter", offset: int, views: int) -> None:
        count, spec = writer.batch_size, writer.pipeline.spec
        parts: list[tuple[tuple[int, ...], type]] = [
            ((views, count, *spec.shape), spec.dtype),
            ((count, writer.planes, spec.height, spec.width), np.uint8),
            ((count, writer.effect_columns), np.float32),
            ((count, len(Warp._fields)), np.float64),
            ((count,), np.int64),
            ((count,), np.int64),
            ((views, len(Crop._fields)), np.float64),
        ]
        sizes = [_round_up(math.prod(shape) * np.dtype(kind).itemsize, 64) for shape, kind in parts]
        self.offset, self.views = offset, views
        self.end = offset + _round_up(sum(sizes), mmap.ALLOCATIONGRANULARITY)
        if os.fstat(writer.file).st_size < self.end:
            os.ftruncate(writer.file, self.end)
        memory = mmap.mmap(writer.file, self.end - offset, offset=offset)
        self.images, self.targets, self.effects, self.warps, self.rows, self.seeds, self.crops = (
            np.ndarray(shape, kind, memory, sum(sizes[:place])) for place, (shape, kind) in enumerate(parts)
        )


class BatchWriter:
    """Turns rows into pixels, wherever it runs. With no `effect_columns` it paints the effects itself."""

    def __init__(self, shards: Images, pipeline: Pipeline, batch_size: int, effect_columns: int) -> None:
        self.shards, self.pipeline, self.file = shards, pipeline, _nameless_file()
        self.batch_size, self.effect_columns = batch_size, effect_columns
        self.leaves_warps = False
        self._masks = shards.masks if isinstance(shards, MaskedImages) else None
        self._mask_pipeline = MaskPipeline(pipeline)
        self.planes = 0 if self._masks is None else self._masks.shape[1] + 1
        self._buffers: dict[int, Buffer] = {}

    def fill(self, item: WorkItem) -> None:
        if item.offset not in self._buffers:
            self._buffers[item.offset] = Buffer(self, item.offset, item.views)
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
        effects = buffer.effects[place] if self.effect_columns else None
        if augment and self._masks is not None:
            into = buffer.images[0, place], buffer.targets[place], effects
            self._mask_pipeline.augment(image, self._masks[row], int(buffer.seeds[place]), *into)
        elif augment:
            warp = buffer.warps[place] if self.leaves_warps else None
            self.pipeline.augment(image, int(buffer.seeds[place]), buffer.images[0, place], effects, warp)
        else:
            self.pipeline.views(
                image, [Crop(*crop) for crop in buffer.crops.tolist()], buffer.images[:, place]
            )


def _nameless_file() -> int:
    """Memory that does not count against /dev/shm, and is freed however its last user ends."""
    with suppress(AttributeError, OSError):  # Not Linux, or a sandbox that forbids it.
        return os.memfd_create("foldwise-batches")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
