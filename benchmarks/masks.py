"""One fold of `salt-small` and of `hippocampus` from a cold start, scored on their held-out test images.

The scoring shares no code with foldwise's.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import foldwise
from benchmarks import children
from benchmarks.harness import Bench, Result

_MINUTES = 20


def mean_precision(areas: pd.DataFrame) -> float:
    either = areas.true + areas.said - areas.both
    return float(np.mean([(20 * areas.both > bar * either) | (either == 0) for bar in range(10, 20)]))


def dice_by_scan(areas: pd.DataFrame) -> float:
    scans = areas.groupby([areas.id.str.partition("_")[0], "class"])[["true", "said", "both"]].sum()
    return float((2 * scans.both / (scans.true + scans.said)).mean())


_CONFIGS: dict[str, tuple[str, Callable[[pd.DataFrame], float], float]] = {
    "salt-small": ("salt", mean_precision, 0.73),
    "hippocampus": ("hippocampus", dice_by_scan, 0.875),
}


def measure(bench: Bench) -> list[Result]:
    results = []
    for name, (folder, score, target) in _CONFIGS.items():
        solution, work = bench.need(f"{folder}/solution.csv"), bench.scratch / name
        keys = [f"task.root={solution.parent}", f"paths.data={work}", f"paths.submissions={work}/submissions"]
        if bench.quick:
            keys += ["model={name: test_resnet, pretrained: false}", "train={image_size: 32, epochs: 1}"]
        (run,), seconds, _ = children.run([partial(foldwise.run, name, *keys, "device.kind=cpu", fold=0)])
        found, own = 100 * score(overlaps(Path(run["submission"]), solution)), 100 * run["score"]
        detail = f"{found:.2f}%, and its own estimate {own:.2f}%"
        results += [
            Result(f"one fold of `{name}`: test score", "", found, "%", at_least=100 * target, detail=detail),
            Result("the same: time", "", seconds / 60, "minutes", at_most=_MINUTES),
        ]
    return results


def overlaps(submission: Path, solution: Path) -> pd.DataFrame:
    """The solution's rows, with the areas that are true, said, and both."""
    said, true = (pd.read_csv(path, dtype=str, keep_default_na=False) for path in (submission, solution))
    keys = true.iloc[:, :-1]
    if not keys.equals(said.iloc[:, :-1]):
        raise ValueError(f"{submission} has other rows than {solution}")
    pairs = zip(map(_pixels, true.iloc[:, -1]), map(_pixels, said.iloc[:, -1]), strict=True)
    return keys.join(
        pd.DataFrame([(len(a), len(b), len(a & b)) for a, b in pairs], columns=["true", "said", "both"])
    )


def _pixels(runs: str) -> set[int]:
    numbers = np.array(runs.split(), int).reshape(-1, 2).tolist()
    return {pixel for start, length in numbers for pixel in range(start, start + length)}
