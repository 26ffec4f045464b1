"""Run functions in fresh interpreters, and watch what they cost. This file is also what they start in."""

import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil


class Outcome(NamedTuple):
    values: list[Any]
    seconds: float
    peak_bytes: int


def run(
    calls: Sequence[Callable[[], Any]],
    environment: Mapping[str, str] = os.environ,
    *,
    watch_memory: bool = False,
) -> Outcome:
    """Run all the calls at once, each in a process of its own."""
    variables = {**environment, "PYTHONPATH": os.pathsep.join(sys.path)}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        log = stack.enter_context((folder / "log").open("wb"))
        files, children, peak, start = (
            [folder / str(n) for n in range(len(calls))],
            [],
            0,
            time.perf_counter(),
        )
        for call, file in zip(calls, files, strict=True):
            file.write_bytes(pickle.dumps(call))
            command = [sys.executable, "-m", "benchmarks.children", str(file)]
            children.append(
                stack.enter_context(subprocess.Popen(command, env=variables, stdout=log, stderr=log))
            )
            stack.callback(children[-1].terminate)
        while (codes := {child.poll() for child in children}) in ({None}, {None, 0}):
            if watch_memory:
                peak = max(peak, sum(map(private_bytes, psutil.Process().children(recursive=True))))
            time.sleep(0.1)
        if codes != {0}:
            raise RuntimeError(f"a child failed:\n{(folder / 'log').read_text(errors='replace')[-3000:]}")
        return Outcome([pickle.loads(file.read_bytes()) for file in files], time.perf_counter() - start, peak)


def private_bytes(process: psutil.Process) -> int:
    """Memory that no file backs. A page that several processes share is divided among them."""
    with suppress(OSError):
        lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
        return sum(
            1024 * int(line.split()[1]) for line in lines if line.startswith(("Pss_Anon", "Pss_Shmem"))
        )
    return 0


if __name__ == "__main__":
    order = Path(sys.argv[1])
    order.write_bytes(pickle.dumps(pickle.loads(order.read_bytes())()))
