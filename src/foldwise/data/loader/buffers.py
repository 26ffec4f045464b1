"""Batch buffers in one nameless file that the caller and its workers all map."""

import math
import mmap
import os
import tempfile
from contextlib import suppress
from typing import NamedTuple

import numpy as np


class BatchShape(NamedTuple):
    batch_size: int
    image_size: int
    effect_columns: int


class Buffer:
    """One batch in `views` views: what to make (rows, seeds, windows), and the result (images, effects)."""

    def __init__(self, file: int, offset: int, views: int, layout: BatchShape) -> None:
        count, side, effect_columns = layout
        parts: list[tuple[tuple[int, ...], type]] = [
            ((views, count, side, side, 3), np.uint8),
            ((count, effect_columns), np.float32),
            ((count,), np.int64),
            ((count,), np.int64),
            ((views, 3), np.float64),
        ]
        sizes = [_round_up(math.prod(shape) * np.dtype(kind).itemsize, 64) for shape, kind in parts]
        self.offset, self.views = offset, views
        self.end = offset + _round_up(sum(sizes), mmap.ALLOCATIONGRANULARITY)
        if os.fstat(file).st_size < self.end:
            os.ftruncate(file, self.end)
        memory = mmap.mmap(file, self.end - offset, offset=offset)
        self.images, self.effects, self.rows, self.seeds, self.windows = (
            np.ndarray(shape, kind, memory, sum(sizes[:place])) for place, (shape, kind) in enumerate(parts)
        )


def nameless_file() -> int:
    """Memory that does not count against /dev/shm, and is freed however its last user ends."""
    with suppress(AttributeError, OSError):  # Not Linux, or a sandbox that forbids it.
        return os.memfd_create("foldwise-batches")
    with tempfile.TemporaryFile() as file:
        return os.dup(file.fileno())


def _round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple
