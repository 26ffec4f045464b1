"""Row `main` of the first release, from the history. This file is copied into that source, and runs there."""

import importlib
import os
import pickle
import shutil
import subprocess
import sys
import tarfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import children
from benchmarks.harness import Bench, Skip

COMMIT = "683d437"
REPEATS = 25


def unpack(folder: Path) -> Path:
    command = ["git", "-C", str(Path(__file__).parents[1]), "archive", COMMIT]
    done = shutil.which("git") and subprocess.run(command, capture_output=True, check=False)
    if not done or done.returncode:
        raise Skip(f"needs git, and commit {COMMIT} in this checkout's history")
    with tarfile.open(fileobj=BytesIO(done.stdout)) as archive:
        archive.extractall(folder, filter="data")
    shutil.copy(__file__, folder / "benchmarks")
    return folder


def parts(source: Path, bench: Bench, overrides: Sequence[str]) -> dict[str, np.ndarray]:
    """As the release measures them, with its own code and environment, on the clocks of `milliseconds`."""
    (order := source / "order").write_bytes(pickle.dumps((bench.photos, bench.quick, overrides)))
    variables = os.environ | {"PYTHONPATH": str(source / "src")}
    program = f"from {__name__} import _there; _there()"
    done = subprocess.run([sys.executable, "-c", program], cwd=source, env=variables, capture_output=True)
    if done.returncode:
        raise RuntimeError(f"{COMMIT} failed:\n{done.stderr.decode(errors='replace')[-3000:]}")
    return pickle.loads(order.read_bytes())


def milliseconds(
    work: Callable[[], object],
    settle: Callable[[], None] = lambda: None,
    clock: Callable[[], float] = time.perf_counter,
    repeats: int = REPEATS,
) -> np.ndarray:
    """A call's median time on `clock` and in this thread's CPU, without the first call and `settle`."""
    taken = []
    for _ in range(repeats + 1):
        start = clock(), time.thread_time()
        work()
        taken.append((clock() - start[0], time.thread_time() - start[1]))
        settle()
    return 1000 * np.median(taken[1:], axis=0)


def _there() -> None:
    photos, quick, overrides = pickle.loads((order := Path("order")).read_bytes())
    row = _row()
    config, shards = row.cassava(*overrides), row.packed(Bench(photos, photos, Path.cwd() / "scratch", quick))
    plan = row.choose(config.device)
    (found,) = children.run([partial(_parts, config, shards, plan)], row.environment(plan)).values
    order.write_bytes(pickle.dumps(found))


def _parts(*arguments: Any) -> dict[str, np.ndarray]:
    row = _row()
    row._median, row._tracing = milliseconds, lambda *_: None
    return {name: value for name, value in row._milliseconds(*arguments).items() if name != "tracing"}


def _row() -> Any:
    return importlib.import_module("benchmarks.main_process")
