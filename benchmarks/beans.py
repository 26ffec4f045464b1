"""One fold on the CPU, from a cold start to a checkpoint and a score. foldwise's time includes packing."""

import importlib.util
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import pandas as pd
import timm

import foldwise
from benchmarks import children, plain_loop
from benchmarks.harness import Bench, Result, Skip
from foldwise.core.config import Config, load_config

_EPOCHS = 2


def measure(bench: Bench) -> list[Result]:
    overrides = [f"task.root={bench.need('beans')}", "device.kind=cpu", f"train.epochs={_EPOCHS}"]
    if bench.quick:
        overrides += ["model={name: test_resnet, pretrained: false}", "train.image_size=32", "train.epochs=1"]
    config = load_config("beans", [*overrides, f"paths.data={bench.scratch / 'beans'}"])
    try:  # Now, so that nobody's time includes the download.
        timm.create_model(config.model.name, pretrained=bool(config.model.pretrained))
    except Exception as error:
        raise Skip(f"cannot get the weights of {config.model.name} ({type(error).__name__})") from error

    ours = children.run([partial(foldwise.train, config, fold=0)])
    accuracy, fold = ours.values[0]["folds"][0]["score"], _first_fold(config)
    peers = {"a plain torch loop": plain_loop.train}
    if importlib.util.find_spec("lightning"):
        from benchmarks import lightning_loop

        peers["Lightning"] = lightning_loop.train
    else:
        print("Lightning is left out: `python -m benchmarks.peers` installs it.")

    results = []
    for peer, train in peers.items():
        (theirs,), seconds, _ = children.run([partial(train, fold, bench.scratch)])
        times = f"{ours.seconds:.0f} s and {seconds:.0f} s"
        scores = f"{accuracy:.3f} and {theirs:.3f} on {len(fold.valid)} photos"
        results += [
            Result(
                "one fold of beans on the CPU: speed", peer, seconds / ours.seconds, at_least=1, detail=times
            ),
            Result(
                "the same: accuracy",
                peer,
                round(100 * (accuracy - theirs), 2),
                "points",
                at_least=0,
                detail=scores,
            ),
        ]
    return results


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
