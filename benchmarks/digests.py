"""Telling whether the images have changed, beside reading them all."""

import hashlib
import os
import time

import numpy as np

from benchmarks.harness import Bench, Result
from foldwise.config.images import ImageOptions
from foldwise.data.readers import ImageFiles, ImageFolder


def measure(bench: Bench) -> list[Result]:
    count, folder = 1_000 if bench.quick else 100_000, bench.scratch / "digests"
    folder.mkdir()
    ids = np.array([f"{number:06}" for number in range(count)], object)
    for name in ids:
        (folder / f"{name}.jpg").write_bytes(os.urandom(4_000))
    wanted = ImageFolder(
        str(bench.scratch), folder.name, ids, "train.csv", np.arange(count), "task.train_images"
    )

    def check() -> float:
        start = time.process_time()
        ImageFiles([wanted], ImageOptions(), bench.scratch / "cache").digests  # noqa: B018
        return time.process_time() - start

    first, again = check(), check()
    start = time.process_time()
    for path in folder.iterdir():
        hashlib.sha256(path.read_bytes())
    plain = time.process_time() - start
    detail = f"{again:.1f} s of CPU, and {first:.1f} s the first time, beside {plain:.1f} s"
    what = f"CPU time to find {count:,} images unchanged"
    return [Result(what, "hashing each 4 kB file from memory", again / plain, detail=detail)]
