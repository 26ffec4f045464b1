"""What a row is given, what it returns, and how it measures."""

import multiprocessing
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

import psutil


class Skip(Exception):
    """This row cannot run here, and why."""


@dataclass(frozen=True)
class Bench:
    data: Path
    """Holds a folder for each competition."""
    photos: Path
    """JPEG photos of about 800x600, for the feed."""
    scratch: Path
    quick: bool = False
    """Tiny sizes, to see that a row runs. Its figures then mean nothing."""

    def need(self, path: str | Path) -> Path:
        if not (found := self.data / path).exists():
            raise Skip(f"needs {found} (see --data and --photos)")
        return found


@dataclass(frozen=True)
class Result:
    what: str
    beside: str
    value: float
    unit: str = "x"
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    @property
    def figure(self) -> str:
        digits = 0 if abs(self.value) >= 100 else 1 if abs(self.value) >= 3 else 2
        return self._with_unit(f"{self.value:,.{digits}f}")

    @property
    def verdict(self) -> str:
        if self.at_least is not None:
            target, met = f"at least {self._with_unit(f'{self.at_least:g}')}", self.value >= self.at_least
        elif self.at_most is not None:
            target, met = f"at most {self._with_unit(f'{self.at_most:g}')}", self.value <= self.at_most
        else:
            return ""
        return f"{target}: {'met' if met else 'MISSED'}"

    def _with_unit(self, number: str) -> str:
        return number + self.unit if self.unit in ("x", "%") else f"{number} {self.unit}"


def measure_apart(row: str, bench: Bench) -> list[Result]:
    """Run `module:function` in a process of its own, so that no row's threads or settings reach the next."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_measure, row, bench).result()


def _measure(row: str, bench: Bench) -> list[Result]:
    if sys.platform == "linux":
        multiprocessing.set_start_method("fork", force=True)  # As a notebook's DataLoader has it.
    return resolve_name(f"benchmarks.{row}")(bench)


def cpu_seconds() -> float:
    """Of this process and all its descendants, living or reaped, over all their threads."""
    me = psutil.Process()
    total = time.process_time() + sum(me.cpu_times()[2:4])
    for child in me.children(recursive=True):
        with suppress(psutil.Error):
            total += sum(child.cpu_times()[:4])
    return total


def race(
    contenders: Mapping[str, Callable[[], int]], rounds: int, clock: Callable[[], float] = cpu_seconds
) -> dict[str, float]:
    """Each contender's median rate, after one round to warm up. A call returns how much it did.

    They take turns, so that a machine whose speed drifts favours none of them.
    """
    rates: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds + 1):
        for name, work in contenders.items():
            start = clock()
            count = work()
            rates[name].append(count / max(clock() - start, 1e-6))
    return {name: statistics.median(found[1:]) for name, found in rates.items()}


def ratio(
    what: str,
    rates: Mapping[str, float],
    ours: str,
    peer: str,
    at_least: float | None = None,
    unit: str = "images a CPU-second",
) -> Result:
    """Two of a race's rates as one row."""
    detail = f"{rates[ours]:.1f} and {rates[peer]:.1f} {unit}"
    return Result(what, peer, rates[ours] / rates[peer], at_least=at_least, detail=detail)
