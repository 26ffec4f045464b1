"""How fast a loader is once it has warmed up."""

import itertools
import time
from collections.abc import Callable

import numpy as np
import psutil

from foldwise.config.images import LoaderConfig
from foldwise.config.recipe import Recipe
from foldwise.data.augment import Pipeline, host_costs
from foldwise.data.batch import Images, steps_per_epoch
from foldwise.data.loader import Loader
from foldwise.doctor.results import FeedSpeed

_MOST_ROWS = 256
"""More than the processor's caches hold, and few enough to have read them all before the timing."""
_BATCHES_AN_EPOCH = 1000
_MOST_WARM_UP_SECONDS = 10.0
_ROUND_SECONDS = 0.5
"""A worker's CPU time is counted in hundredths of a second."""
_FEWEST_ROUNDS, _ENOUGH_SECONDS, _ENOUGH_IMAGES = 3, 8.0, 5000
"""A shared CPU changes its speed from one second to the next."""


def feed_speed(
    images: Images,
    rows: np.ndarray,
    recipe: Recipe,
    options: LoaderConfig,
    *,
    effects_on_device: bool,
    beat: Callable[[], None] = lambda: None,
) -> FeedSpeed:
    """The median rates of several rounds, in which batches are taken as fast as they come."""
    size, pipeline = recipe.train.batch_size, Pipeline(recipe.augment, recipe.input)
    rows = rows[:: -(-len(rows) // _MOST_ROWS)]
    # The first use of a buffer or a row is mostly page faults, which a run pays only once.
    warm_up = max(options.prefetch + 1, steps_per_epoch(len(rows), size))
    with Loader(images, pipeline, size, options, effects_on_device=effects_on_device) as loader:
        workers, opened = [psutil.Process(pid) for pid in loader.pids], time.perf_counter()
        for _ in loader.train(np.resize(rows, warm_up * size), (0,)):
            beat()
            if time.perf_counter() > opened + _MOST_WARM_UP_SECONDS:
                break
        epoch = np.resize(rows, _BATCHES_AN_EPOCH * size)
        batches = (batch for number in itertools.count() for batch in loader.train(epoch, (number,)))

        def cpu_seconds() -> float:
            return time.thread_time() + sum(sum(worker.cpu_times()[:2]) for worker in workers)

        def one_round() -> tuple[int, float, float]:
            count, started, cpu = 0, time.perf_counter(), cpu_seconds()
            while time.perf_counter() < started + _ROUND_SECONDS:
                beat()
                count += len(next(batches).rows)
            return count, time.perf_counter() - started, cpu_seconds() - cpu

        rounds = [one_round() for _ in range(_FEWEST_ROUNDS)]
        while (np.sum(rounds, 0)[:2] < (_ENOUGH_IMAGES, _ENOUGH_SECONDS)).all():
            rounds.append(one_round())
        private = max((worker.memory_full_info().uss for worker in workers), default=0)
    counts, seconds, cpu = np.transpose(rounds)
    rates = float(np.median(counts / seconds)), float(np.median(counts / cpu))
    return FeedSpeed(*rates, loader.workers, private, host_costs(images, pipeline))
