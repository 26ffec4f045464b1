"""`auto` on real competitions, from a config that holds only what the competition's page would say."""

import sys
import time
from contextlib import redirect_stdout
from typing import Any

import pandas as pd

import foldwise
from benchmarks.harness import Bench, Result

_QUICK_MINUTES = 1.0
_QUICK = ("model={name: test_resnet, pretrained: false}", "train={image_size: 32, epochs: 1, seeds: [0]}")
_QUICK_ROWS = 60


def beans(bench: Bench) -> list[Result]:
    result, timing = _auto(bench, "beans", 20, {})
    solution = pd.read_csv(bench.need("beans/solution.csv"), index_col=0).label
    held_out = float(
        (pd.read_csv(result["submission"], index_col=0).label.reindex(solution.index) == solution).mean()
    )
    gap = abs(held_out - result["score"])
    return [
        Result(
            "auto on the beans in 20 minutes: nested accuracy",
            "",
            100 * result["score"],
            "%",
            95,
            detail=_detail(result),
        ),
        Result("the same run, scored once on solution.csv", "", 100 * held_out, "%", 96),
        Result("the same", "its own estimate", 100 * gap, "points apart", at_most=3),
        timing,
    ]


def adrenal(bench: Bench) -> list[Result]:
    return _beside(bench, "adrenal", {"metric": "auc"}, "adrenal", None)


def salt(bench: Bench) -> list[Result]:
    return _beside(bench, "salt", {"metric": "mean_precision", "kind": "segmentation"}, "salt-small", 0)


def _beside(bench: Bench, folder: str, task: dict[str, str], shipped: str, fold: int | None) -> list[Result]:
    """Within noise is no further behind than half the width of the shipped config's 95% interval."""
    ours, timing = _auto(bench, folder, 30, task)
    with redirect_stdout(sys.stderr):
        theirs = foldwise.run(shipped, *_overrides(bench, folder), fold=fold)
    low, high = theirs["interval"]
    what, lead = f"auto on {folder} in 30 minutes: {ours['metric']}", 100 * (ours["score"] - theirs["score"])
    detail = f"{_detail(ours)} and {_detail(theirs)}"
    return [Result(what, shipped, lead, "points", -round(50 * (high - low), 1), detail=detail), timing]


def _auto(bench: Bench, folder: str, minutes: float, task: dict[str, str]) -> tuple[dict[str, Any], Result]:
    config, minutes = {"name": f"auto-{folder}", "task": task}, _QUICK_MINUTES if bench.quick else minutes
    overrides, started = _overrides(bench, folder), time.perf_counter()
    with redirect_stdout(sys.stderr):
        result = foldwise.auto(config, *overrides, hours=minutes / 60)
    share = 100 * (time.perf_counter() - started) / (60 * minutes)
    return result, Result(f"auto on {folder}: time", "its budget", share, "%", at_most=100)


def _overrides(bench: Bench, folder: str) -> list[str]:
    root, work = bench.need(folder), bench.scratch / f"auto-{folder}"
    keys = [
        f"task.root={root}",
        f"paths.data={work}",
        f"paths.submissions={work / 'submissions'}",
        "device.kind=cpu",
    ]
    if bench.quick:
        work.mkdir(exist_ok=True)
        pd.read_csv(root / "train.csv", dtype=str)[
            :: 1 + len(pd.read_csv(root / "train.csv")) // _QUICK_ROWS
        ].to_csv(work / "few.csv", index=False)
        keys += [*_QUICK, f"task.train={work / 'few.csv'}", "folds.count=2"]
    return keys


def _detail(result: dict[str, Any]) -> str:
    low, high = result["interval"] or (float("nan"),) * 2
    return f"{result['score']:.3f} ({low:.3f} to {high:.3f}, {result['rows']:,} rows)"
