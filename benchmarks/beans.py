"""The beans on the CPU, from a cold start to checkpoints and scores. foldwise's time includes packing."""

import importlib.util
import math
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import timm
import torch

import foldwise
from benchmarks import children, plain_loop
from benchmarks.harness import Bench, Result, Skip
from foldwise.artifacts.paths import Paths
from foldwise.artifacts.runs import Epoch, RunFolder
from foldwise.config import Config, load_config

_EPOCHS = 2
_SEEDS = 3
_AS_SHIPPED, _PLAIN = "one fold of beans on the CPU", "a plain torch loop"
_GROWING = "train.progressive=0.5"

Trial = tuple[float, float]
"""Seconds and accuracy."""


def measure(bench: Bench) -> list[Result]:
    """Everyone trains once for each seed, in turns, so that neither drift nor one seed's luck decides."""
    peers, ways = _peers(), {_AS_SHIPPED: [], "the same with its first epoch at half the size": [_GROWING]}
    if torch.cpu._is_avx512_bf16_supported():
        ways["the same in bf16"] = ["device.precision=bf16"]
    trials: dict[str, list[Trial]] = {name: [] for name in (*ways, *peers)}
    for seed in _seeds(bench):
        configs = {
            way: _config(bench, f"beans{number}-{seed}", seed, f"train.epochs={_EPOCHS}", *keys)
            for number, (way, keys) in enumerate(ways.items())
        }
        for way, config in configs.items():
            seconds, history = _trained(config)
            trials[way].append((seconds, history[-1].score))
        fold = _first_fold(configs[_AS_SHIPPED])
        for peer, train in peers.items():
            (accuracy,), seconds, _ = children.run([partial(train, fold, bench.scratch)])
            trials[peer].append((seconds, accuracy))
    pairs = [(way, _PLAIN, 1.5) for way in ways] + [
        (_AS_SHIPPED, peer, 1) for peer in peers if peer != _PLAIN
    ]
    return [r for way, peer, goal in pairs for r in _compared(way, trials[way], peer, trials[peer], goal)]


def progressive(bench: Bench) -> list[Result]:
    """The shipped five epochs. The accuracies to reach are the lowest that a seed ends with, each way."""
    runs: dict[str, list[tuple[float, list[Epoch]]]] = {"[]": [], "[0.5, 0.75]": []}
    for seed in _seeds(bench):
        for number, (shares, found) in enumerate(runs.items()):
            found.append(
                _trained(_config(bench, f"sizes{number}-{seed}", seed, f"train.progressive={shares}"))
            )
    fixed, growing = ([(seconds, history[-1].score) for seconds, history in found] for found in runs.values())

    def time_to(goal: float) -> Result:
        without, with_it = (np.array([_seconds_to(goal, *run) for run in found]) for found in runs.values())
        what = f"progressive resizing on the beans: time to an accuracy of {goal:.3f}"
        times = f"{_listed(with_it, 0)} s and {_listed(without, 0)} s"
        return Result(what, "one size", float(np.median(without / with_it)), detail=times)

    return [
        *(time_to(min(score for _, score in trials)) for trials in (growing, fixed)),
        *_compared("the same to the last epoch", growing, "one size", fixed, None),
    ]


def whole_run(bench: Bench) -> list[Result]:
    config = _config(bench, "whole", 0)
    _, seconds, _ = children.run([partial(foldwise.run, config)])
    epochs = [epoch for result in _run_of(config).results() for epoch in result.history]
    steps, waiting, validation = np.sum(
        [(e.step_seconds, e.data_seconds, e.valid_seconds) for e in epochs], 0
    )
    detail = (
        f"{seconds:.0f} and {steps:.0f} s; validation {validation:.0f} s, waiting for data {waiting:.0f} s"
    )
    what = "a whole five-fold run of the beans on the CPU"
    return [Result(what, "the sum of its training steps", seconds / steps, at_most=1.15, detail=detail)]


def _seeds(bench: Bench) -> range:
    return range(1 if bench.quick else _SEEDS)


def _config(bench: Bench, name: str, seed: int, *overrides: str) -> Config:
    """With a folder of its own, so that every run starts cold."""
    folder = bench.scratch / name
    settings = [f"task.root={bench.need('beans')}", "device.kind=cpu", f"train.seeds=[{seed}]", *overrides]
    settings += [f"paths.data={folder}", f"paths.submissions={folder / 'submissions'}"]
    if bench.quick:
        settings += ["model={name: test_resnet, pretrained: false}", "train={image_size: 16, epochs: 2}"]
    config = load_config("beans", settings)
    try:  # Now, so that nobody's time includes the download.
        timm.create_model(config.model.name, pretrained=bool(config.model.pretrained))
    except Exception as error:
        raise Skip(f"cannot get the weights of {config.model.name} ({type(error).__name__})") from error
    return config


def _run_of(config: Config) -> RunFolder:
    return Paths(config.paths.data, config.paths.submissions).run(config.name)


def _trained(config: Config) -> tuple[float, list[Epoch]]:
    seconds = children.run([partial(foldwise.train, config, fold=0)]).seconds
    return seconds, _run_of(config).results()[0].history


def _seconds_to(goal: float, seconds: float, history: list[Epoch]) -> float:
    """The whole time, less that of the epochs after the first that reached `goal`. Infinite if none did."""
    for done, epoch in enumerate(history, 1):
        if epoch.score >= goal:
            return seconds - sum(e.data_seconds + e.step_seconds + e.valid_seconds for e in history[done:])
    return math.inf


def _peers() -> dict[str, Callable[[plain_loop.Fold, Path], float]]:
    if not importlib.util.find_spec("lightning"):
        print("Lightning is left out: `python -m benchmarks.peers` installs it.")
        return {_PLAIN: plain_loop.train}
    from benchmarks import lightning_loop

    return {_PLAIN: plain_loop.train, "Lightning": lightning_loop.train}


def _compared(
    what: str, ours: list[Trial], peer: str, theirs: list[Trial], target: float | None
) -> list[Result]:
    (our_seconds, our_scores), (their_seconds, their_scores) = np.transpose(ours), np.transpose(theirs)
    speed = float(np.median(their_seconds / our_seconds))
    points = round(100 * float(np.mean(our_scores - their_scores)), 2)
    times = f"{_listed(our_seconds, 0)} s and {_listed(their_seconds, 0)} s"
    scores = f"{_listed(our_scores, 3)} and {_listed(their_scores, 3)}"
    return [
        Result(f"{what}: speed", peer, speed, at_least=target, detail=times),
        Result("the same: accuracy", peer, points, "points", at_least=target and 0, detail=scores),
    ]


def _listed(values: np.ndarray, digits: int) -> str:
    return ", ".join(f"{value:.{digits}f}" for value in values)


def _first_fold(config: Config) -> plain_loop.Fold:
    """foldwise's own split, so that everyone is scored on the same photos."""
    root = Path(str(config.task.root))
    with redirect_stdout(None):
        folds = pd.read_csv(foldwise.folds(config)["path"], usecols=["image_id", "fold"])
    table = pd.read_csv(root / "train.csv").merge(folds)
    table["label"] = table["label"].factorize(sort=True)[0]
    train, valid = (
        {root / "train_images" / row.image_id: row.label for row in table[rows].itertuples()}
        for rows in (table.fold != 0, table.fold == 0)
    )
    return plain_loop.Fold(config, train, valid)
