"""One fold on the CPU, from a cold start to a checkpoint and a score. foldwise's time includes packing."""

import importlib.util
from collections.abc import Callable
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import timm

import foldwise
from benchmarks import children, plain_loop
from benchmarks.harness import Bench, Result, Skip
from foldwise.config import Config, load_config

_EPOCHS = 2
_SEEDS = 3

Trial = tuple[float, float]
"""Seconds and accuracy."""


def measure(bench: Bench) -> list[Result]:
    """Everyone trains once for each seed, in turns, so that neither drift nor one seed's luck decides."""
    configs = [_config(bench, seed) for seed in range(1 if bench.quick else _SEEDS)]
    model = configs[0].model
    try:  # Now, so that nobody's time includes the download.
        timm.create_model(model.name, pretrained=bool(model.pretrained))
    except Exception as error:
        raise Skip(f"cannot get the weights of {model.name} ({type(error).__name__})") from error

    peers, ours = _peers(), []
    theirs: dict[str, list[Trial]] = {peer: [] for peer in peers}
    for config in configs:
        (result,), seconds, _ = children.run([partial(foldwise.train, config, fold=0)])
        ours.append((seconds, result["folds"][0]["score"]))
        fold = _first_fold(config)
        for peer, train in peers.items():
            (accuracy,), seconds, _ = children.run([partial(train, fold, bench.scratch)])
            theirs[peer].append((seconds, accuracy))
    return [result for peer in peers for result in _compared(ours, peer, theirs[peer])]


def _config(bench: Bench, seed: int) -> Config:
    """With a folder of its own, so that every run starts cold."""
    overrides = [f"task.root={bench.need('beans')}", "device.kind=cpu", f"train.epochs={_EPOCHS}"]
    if bench.quick:
        overrides += ["model={name: test_resnet, pretrained: false}", "train.image_size=32", "train.epochs=1"]
    folder = bench.scratch / f"beans-{seed}"
    return load_config("beans", [*overrides, f"train.seeds=[{seed}]", f"paths.data={folder}"])


def _peers() -> dict[str, Callable[[plain_loop.Fold, Path], float]]:
    if not importlib.util.find_spec("lightning"):
        print("Lightning is left out: `python -m benchmarks.peers` installs it.")
        return {"a plain torch loop": plain_loop.train}
    from benchmarks import lightning_loop

    return {"a plain torch loop": plain_loop.train, "Lightning": lightning_loop.train}


def _compared(ours: list[Trial], peer: str, theirs: list[Trial]) -> list[Result]:
    (our_seconds, our_scores), (their_seconds, their_scores) = np.transpose(ours), np.transpose(theirs)
    speed = float(np.median(their_seconds / our_seconds))
    points = round(100 * float(np.mean(our_scores - their_scores)), 2)
    times = f"{_listed(our_seconds, 0)} s and {_listed(their_seconds, 0)} s"
    scores = f"{_listed(our_scores, 3)} and {_listed(their_scores, 3)}"
    return [
        Result("one fold of beans on the CPU: speed", peer, speed, at_least=1, detail=times),
        Result("the same: accuracy", peer, points, "points", at_least=0, detail=scores),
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
