"""Packing large photos, the memory that packing takes, and the search for duplicates."""

import pickle
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import cv2
import numpy as np
import psutil
from PIL import Image

from benchmarks.harness import Bench, Result, Skip, cpu_seconds, race, ratio
from foldwise.config.images import ImageOptions
from foldwise.data.duplicates import HASH, duplicate_pairs
from foldwise.data.readers import ImageFiles, ImageFolder
from foldwise.data.shards.writer import pack

_PACK = """
import pathlib, pickle, sys
from foldwise.data.shards.writer import pack
pack(pickle.load(sys.stdin.buffer), pathlib.Path(sys.argv[1]), 128, "raw")
"""


def measure(bench: Bench) -> list[Result]:
    return [*_speed(bench), _memory(bench), _duplicates(bench)]


def _speed(bench: Bench) -> list[Result]:
    """Ours includes writing and syncing the shard. The baselines keep nothing."""
    photos = [path for path in sorted(bench.need("melanoma/jpeg/train").iterdir()) if _is_large(path)]
    if not photos:
        raise Skip("needs photos of 6000x4000")
    photos = list(islice(cycle(photos), 1 if bench.quick else 28))

    def ours(size: int) -> int:
        shutil.rmtree(bench.scratch / "large", ignore_errors=True)
        return len(pack(_files(photos), bench.scratch / "large", size, "raw"))

    def notebook(interpolation: int) -> int:
        for path in photos:
            cv2.resize(cv2.imread(str(path)), (768, 512), interpolation=interpolation)
        return len(photos)

    linear, area = "imread and resize", "imread and resize by area, which does not alias"
    contenders = {
        "512": partial(ours, 512),
        linear: partial(notebook, cv2.INTER_LINEAR),
        "640": partial(ours, 640),
        area: partial(notebook, cv2.INTER_AREA),
    }
    with _on_one_cpu():
        rates = race(contenders, rounds=1 if bench.quick else 5)
    return [
        ratio("packing 6000x4000 photos to 512 px", rates, "512", linear, at_least=4),
        ratio("the same", rates, "512", area),
        ratio("the same to 640 px, the default for training at 512", rates, "640", linear),
    ]


@contextmanager
def _on_one_cpu() -> Iterator[None]:
    """Packing uses every CPU and the baselines one, and a CPU-second does less when its neighbour is busy."""
    process, threads = psutil.Process(), cv2.getNumThreads()
    cpus = process.cpu_affinity()
    process.cpu_affinity(cpus[:1])
    cv2.setNumThreads(0)
    try:
        yield
    finally:
        process.cpu_affinity(cpus)
        cv2.setNumThreads(threads)


def _memory(bench: Bench) -> Result:
    photos = sorted(bench.need(bench.photos).glob("*.jpg"))
    count = 20 if bench.quick else 300
    few, many = (
        _peak_bytes(list(islice(cycle(photos), n)), bench.scratch / f"{n}") for n in (count, 10 * count)
    )
    detail = f"{few / 1e6:.0f} MB for {count:,} photos and {many / 1e6:.0f} MB for {10 * count:,}"
    what = "private memory added by packing 10 times the images"
    return Result(what, "itself", 100 * (many / few - 1), "%", at_most=10, detail=detail)


def _peak_bytes(photos: Sequence[Path], folder: Path) -> int:
    peak = 0
    with subprocess.Popen([sys.executable, "-c", _PACK, folder], stdin=subprocess.PIPE) as child:
        assert child.stdin
        with child.stdin:
            pickle.dump(_files(photos), child.stdin)
        while child.poll() is None:
            with suppress(psutil.Error):
                memory = psutil.Process(child.pid).memory_info()
                peak = max(peak, memory.rss - getattr(memory, "shared", 0))
            time.sleep(0.02)
    if child.returncode:
        raise subprocess.CalledProcessError(child.returncode, "packing")
    return peak


def _duplicates(bench: Bench) -> Result:
    """Made-up hashes: a twentieth are look-alikes, as in CT, and a hundredth have a near copy."""
    count, distance = 5000 if bench.quick else 750_000, 8
    random = np.random.default_rng(0)
    hashes = random.integers(1, 2**64, (count, 6), dtype=np.uint64).view(HASH)[:, 0]

    def imitate(rows: np.ndarray, originals: np.ndarray, bits: int) -> None:
        flips = np.uint64(1) << random.integers(0, 64, (bits, len(rows)), dtype=np.uint64)
        hashes["coarse"][rows] = hashes["coarse"][originals] ^ np.bitwise_or.reduce(flips)
        hashes["fine"][rows] = hashes["fine"][originals]

    originals = np.arange(count // 100)
    imitate(originals + len(originals), originals, distance)
    imitate(np.arange(count - count // 20, count), np.array([count - 1]), distance // 2)
    start = cpu_seconds()
    pairs = duplicate_pairs(hashes, distance)
    seconds = cpu_seconds() - start
    found = int((pairs[:, 1] - pairs[:, 0] == len(originals)).sum())
    detail = f"{found:,} of {len(originals):,} planted copies found, and {len(pairs) - found:,} other pairs"
    return Result(
        f"finding near duplicates among {count:,} hashes", "", seconds, "CPU-seconds", detail=detail
    )


def _is_large(path: Path) -> bool:
    with Image.open(path) as image:
        return image.size == (6000, 4000)


def _files(photos: Sequence[Path]) -> ImageFiles:
    ids = np.array([path.name for path in photos], dtype=object)
    return ImageFiles(
        [ImageFolder(str(photos[0].parent), "", ids, "", np.arange(len(ids)), "")], ImageOptions()
    )
