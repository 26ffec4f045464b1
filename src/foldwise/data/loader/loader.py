"""Batches for training and for prediction, prepared ahead of their use."""

import os
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager

import numpy as np

from foldwise.config.images import LoaderConfig
from foldwise.core import host
from foldwise.data.augment import Pipeline
from foldwise.data.batch import (
    Batch,
    Crop,
    Images,
    augment_seeds,
    core_share,
    epoch_order,
    in_batches,
)
from foldwise.data.loader.pool import Pool
from foldwise.data.loader.writer import BatchWriter, Buffer, WorkItem

_MOST_WORKERS = 64
"""More would cost memory and start-up time, and eight chips could not use their images."""


class Loader(AbstractContextManager["Loader"]):
    """Its workers and buffers serve every epoch and fold until it closes.

    `share` is (rank, world): this process gets that slice of each global batch. `loaders` is how many Loaders
    share the machine's CPUs. A batch's arrays are valid until the next batch is asked for.
    """

    leaves_warps = False

    def __init__(
        self,
        shards: Images,
        pipeline: Pipeline,
        batch_size: int,
        options: LoaderConfig,
        *,
        effects_on_device: bool,
        share: tuple[int, int] = (0, 1),
        loaders: int = 1,
    ) -> None:
        self._share, self._global_batch, self._prefetch = share, batch_size, options.prefetch
        self.images, self.own_batch = shards, batch_size // share[1]
        effect_columns = pipeline.effect_columns if effects_on_device else 0
        self._writer = BatchWriter(shards, pipeline, self.own_batch, effect_columns)
        self._writer.leaves_warps = self.leaves_warps
        self.workers = worker_count(options, batch_size, loaders)
        self._spare: dict[int, list[Buffer]] = defaultdict(list)
        self._end = 0
        self._pool = Pool(self._writer, self.workers)
        self._is_closed = False
        self.pids = self._pool.pids

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._pool.close()
            self._spare.clear()
            os.close(self._writer.file)

    def train(
        self,
        rows: np.ndarray,
        key: tuple[int, ...],
        *,
        weights: np.ndarray | None = None,
        marked: np.ndarray | None = None,
        start_step: int = 0,
    ) -> Iterator[Batch]:
        """One shuffled, augmented epoch: a pure function of the arguments."""
        steps, mask = epoch_order(rows, self._global_batch, key, weights, marked)
        seeds = augment_seeds(steps.shape, key)
        steps, mask, seeds = (self._own(each[start_step:]) for each in (steps, mask, seeds))
        for step, buffer in enumerate(self._filled(steps, seeds, [Crop()])):
            effects = buffer.effects if self._writer.effect_columns else None
            warps = buffer.warps if self.leaves_warps else None
            targets = buffer.targets if self._writer.planes else None
            yield Batch(buffer.images[0], steps[step], mask[step], effects, warps, targets)

    def evaluate(self, rows: np.ndarray, crops: Sequence[Crop] = (Crop(),)) -> Iterator[tuple[Batch, ...]]:
        """`rows` in order and not augmented, as one Batch for each crop. Each image is read once."""
        steps, mask = map(self._own, in_batches(rows, self._global_batch))
        for step, buffer in enumerate(self._filled(steps, None, crops)):
            yield tuple(Batch(images, steps[step], mask[step]) for images in buffer.images)

    def _own(self, array: np.ndarray) -> np.ndarray:
        return core_share(array, *self._share)

    def _filled(self, steps: np.ndarray, seeds: np.ndarray | None, crops: Sequence[Crop]) -> Iterator[Buffer]:
        """A finished buffer for the rows of each of `steps`. With `seeds` it is augmented."""
        ahead = max(self._prefetch // len(crops), 1) if self.workers else 0
        queue: deque[Buffer] = deque()
        try:
            for step in range(len(steps)):
                if self._is_closed:
                    raise ValueError("This Loader is closed.")
                while len(queue) <= ahead and (later := step + len(queue)) < len(steps):
                    queue.append(self._take(len(crops)))
                    self._submit(queue[-1], steps[later], None if seeds is None else seeds[later], crops)
                self._pool.wait(queue[0].offset)
                yield queue[0]
                self._spare[len(crops)].append(queue.popleft())
        finally:
            self._spare[len(crops)].extend(queue)

    def _take(self, views: int) -> Buffer:
        if self._spare[views]:
            buffer = self._spare[views].pop()
            self._pool.wait(buffer.offset)  # An abandoned iterator may have left work in it.
        else:
            buffer = Buffer(self._writer, self._end, views)
            self._end = buffer.end
        return buffer

    def _submit(
        self, buffer: Buffer, rows: np.ndarray, seeds: np.ndarray | None, crops: Sequence[Crop]
    ) -> None:
        buffer.rows[:], buffer.crops[:] = rows, crops
        if seeds is not None:
            buffer.seeds[:] = seeds
        # Every batch is split among all the workers, so that 64 of them need no more buffers than one.
        size = -(-len(rows) // max(self.workers, 1))
        spans = [(start, min(start + size, len(rows))) for start in range(0, len(rows), size)]
        self._pool.submit([WorkItem(buffer.offset, buffer.views, *span, seeds is not None) for span in spans])


def worker_count(options: LoaderConfig, batch_size: int, loaders: int = 1) -> int:
    """Workers for each of `loaders` Loaders. By default every training process keeps a CPU for itself."""
    if options.workers is not None:
        return options.workers and max(options.workers // loaders, 1)
    spare = min(host.usable_cpus() - loaders, _MOST_WORKERS) // loaders
    return min(max(spare, 1), batch_size)
