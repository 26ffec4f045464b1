"""Images a CPU-second, over every process and thread of a loader."""

import importlib.util
import itertools
import operator
import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any
from unittest import mock

import albumentations as A
import numpy as np
import psutil
import torch

from benchmarks import notebook
from benchmarks.harness import Bench, Result, Skip, race, ratio
from benchmarks.photos import BATCH, SIZE, cassava, loader_for, packed, photo_files
from foldwise.core import host
from foldwise.data.batch import steps_per_epoch
from foldwise.data.loader import Loader
from foldwise.doctor.feed import feed_speed

Work = Callable[[], int]


def training(bench: Bench) -> list[Result]:
    config, raw = cassava("loader.workers=1"), packed(bench)
    photos = notebook.Photos(photo_files(bench), notebook.training_transforms(config))
    with mock.patch.dict(os.environ, CC="false"):
        uncompiled = loader_for(raw, config)
    with (
        uncompiled,
        loader_for(raw, config) as feed,
        loader_for(packed(bench, "jpeg"), config) as from_jpeg,
        loader_for(raw, config, effects_on_device=False) as all_on_host,
    ):
        contenders = {
            "raw": _epochs(feed, len(raw), 4),
            "opencv": _epochs(uncompiled, len(raw), 2),
            "jpeg": _epochs(from_jpeg, len(raw), 1),
            "host": _epochs(all_on_host, len(raw), 1),
            "the notebook loader": _passes(notebook.loader(photos, BATCH)),
            "the notebook loader with no worker": _passes(notebook.loader(photos, BATCH, workers=0)),
        }
        rates = _race(bench, contenders)
    what = "training feed, 800x600 to 512 px"
    return [
        ratio(what, rates, "raw", "the notebook loader with no worker", at_least=10),
        ratio("the same", rates, "raw", "the notebook loader", at_least=8),
        ratio("the same without a C compiler", rates, "opencv", "the notebook loader with no worker"),
        ratio("the same, shards stored as JPEG", rates, "jpeg", "the notebook loader", at_least=3),
        ratio("the same, colour and dropout on the host", rates, "host", "the notebook loader"),
    ]


def doctors_figure(bench: Bench) -> list[Result]:
    """Row `feed`'s loader runs meanwhile, since a shared CPU's speed drifts by more than the margin."""
    config, raw = cassava("loader.workers=1"), packed(bench)
    recipe, rows = cassava("train.batch_size=128").recipe, np.arange(len(raw))
    doctors, ours = [], []
    with loader_for(raw, config) as feed, ThreadPoolExecutor(1) as thread:
        work, worker = _epochs(feed, len(raw), 4), psutil.Process(*feed.pids)

        def cpu_seconds() -> float:
            return time.thread_time() + sum(worker.cpu_times()[:2])

        work()
        for _ in range(1 if bench.quick else 3):
            doctor = thread.submit(feed_speed, raw, rows, recipe, config.loader, effects_on_device=True)
            rates: list[float] = []
            while not (rates and doctor.done()):
                start = cpu_seconds()
                rates.append(work() / (cpu_seconds() - start))
            doctors.append(doctor.result().images_per_core_second)
            ours.append(np.median(rates))
    gap = 100 * float(np.abs(np.divide(doctors, ours) - 1).max())
    detail = " and ".join(", ".join(f"{rate:.0f}" for rate in rates) for rates in (doctors, ours))
    what = "the doctor's figure for the feed: the widest gap of three"
    return [Result(what, "row feed", gap, "%", at_most=15, detail=f"{detail} images a CPU-second")]


def crop_and_flip(bench: Bench) -> list[Result]:
    config = cassava("loader.workers=1", "augment.transforms=[RandomResizedCrop, HorizontalFlip]")
    files = photo_files(bench)
    peers = {"torchvision v2": _passes(notebook.loader(notebook.TorchvisionPhotos(files, SIZE), BATCH))}
    if importlib.util.find_spec("ffcv"):
        peers["FFCV"] = _passes(notebook.ffcv_loader(files, bench.scratch / "photos.beton", SIZE, BATCH))
    else:
        print("FFCV is left out: `python -m benchmarks.peers` installs it.")
    with loader_for(packed(bench), config) as feed:
        rates = _race(bench, peers | {"ours": _epochs(feed, len(files), 4)})
    return [ratio("training feed, crop and flip only", rates, "ours", peer, at_least=3) for peer in peers]


def two_workers(bench: Bench) -> list[Result]:
    """Two loaders that share nothing show what the machine's second CPU is worth at that moment."""
    if host.usable_cpus() < 2:
        raise Skip("needs two CPUs")
    shards = packed(bench)
    with ExitStack() as stack:
        two, *singles = (
            stack.enter_context(loader_for(shards, cassava(f"loader.workers={count}"))) for count in (2, 1, 1)
        )
        halves = [_epochs(feed, len(shards), 5) for feed in singles]
        threads = stack.enter_context(ThreadPoolExecutor(2))
        contenders = {
            "one worker": halves[0],
            "two": _epochs(two, len(shards), 10),
            "two separate loaders": lambda: sum(threads.map(operator.call, halves)),
        }
        rates = race(contenders, 1 if bench.quick else 25, time.perf_counter)
    return [
        ratio("two workers", rates, "two", "one worker", at_least=1.8, unit="images a second"),
        ratio("the same", rates, "two", "two separate loaders", unit="images a second"),
    ]


def tta(bench: Bench) -> list[Result]:
    """The device makes the eight flips from one batch, so the host reads and resizes each image once."""
    files, flips = photo_files(bench)[:BATCH], [A.Transpose(p=1), A.HorizontalFlip(p=1), A.VerticalFlip(p=1)]
    views = [
        notebook.Photos(files, [*notebook.centre_transforms(SIZE), *itertools.compress(flips, chosen)])
        for chosen in itertools.product([False, True], repeat=3)
    ]
    eight = _passes(notebook.loader(torch.utils.data.ConcatDataset(views), BATCH, shuffle=False))
    shards = packed(bench)
    rows = _rows(len(shards), 4)
    with loader_for(shards, cassava("loader.workers=1")) as feed:
        contenders = {
            "ours": lambda: sum(len(batch.rows) for (batch,) in feed.evaluate(rows)),
            "8 passes of the notebook loader": lambda: eight() // 8,
        }
        rates = _race(bench, contenders, rounds=3)
    return [ratio("host side of 8-view TTA", rates, *contenders, at_least=8)]


def _rows(photos: int, repeats: int) -> np.ndarray:
    """Each photo about `repeats` times, so that a fast feed is timed for long enough, in whole batches."""
    return np.arange(steps_per_epoch(photos * repeats, BATCH) * BATCH) % photos


def _epochs(feed: Loader, photos: int, repeats: int) -> Work:
    rows, epochs = _rows(photos, repeats), itertools.count()
    return lambda: sum(len(batch.rows) for batch in feed.train(rows, (next(epochs),)))


def _passes(loader: Iterable[Any]) -> Work:
    return lambda: sum(len(batch[0]) for batch in loader)


def _race(bench: Bench, contenders: dict[str, Work], rounds: int = 9) -> dict[str, float]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # Idle OpenMP threads spin, which would be charged to the peers.
    try:
        return race(contenders, 1 if bench.quick else rounds)
    finally:
        torch.set_num_threads(threads)
