"""Kaggle image competitions from download to leaderboard.

Every verb takes a config (a file, a shipped name such as "cassava", a run's folder or a dict) and any number
of "key=value" overrides, and returns the dict that the command prints with --json:

    foldwise.train("cassava", "train.epochs=3", fold=0)

A run that stops for its time limit returns {"stopped": message}, with everything saved.
These functions, what they return and the two errors are the whole Python API. Every submodule is private.
"""

from __future__ import annotations

import importlib
import os
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

# Python binds a subpackage to its name here when it is first imported. Doing that now lets the verbs of
# the same names, defined below, keep them.
import foldwise.audit
import foldwise.doctor
import foldwise.report
import foldwise.selftest  # noqa: F401
from foldwise.core import console
from foldwise.core.errors import FoldwiseError, InputError, OutOfTime

if TYPE_CHECKING:
    from foldwise.config import ConfigSource

__version__ = "0.1.0"
__all__ = [
    "FoldwiseError",
    "InputError",
    "audit",
    "auto",
    "bundle",
    "doctor",
    "download",
    "ensemble",
    "folds",
    "infer",
    "kernel",
    "load",
    "predict",
    "rehearse",
    "report",
    "run",
    "runs",
    "selftest",
    "shards",
    "submit",
    "sweep",
    "train",
]


def download(config: ConfigSource, *overrides: str) -> dict[str, Any]:
    """Fetch the competition's files from Kaggle."""
    return _command("download", config, overrides)


def folds(config: ConfigSource, *overrides: str) -> dict[str, Any]:
    """Split the training rows into stratified folds."""
    return _command("folds", config, overrides)


def shards(config: ConfigSource, *overrides: str) -> dict[str, Any]:
    """Decode the images once and pack them."""
    return _command("shards", config, overrides)


def train(config: ConfigSource, *overrides: str, fold: int | None = None) -> dict[str, Any]:
    """Train one fold or all of them, or go on from the last checkpoint."""
    return _command("train", config, overrides, fold=fold)


def predict(
    config: ConfigSource,
    *overrides: str,
    fold: int | None = None,
    images: str | os.PathLike[str] | None = None,
    table: str | os.PathLike[str] | None = None,
) -> dict[str, Any]:
    """Predict the out-of-fold and test rows, or a folder of images, with test-time augmentation."""
    if images is not None:
        command = importlib.import_module("foldwise.commands.predict_images").predict_images
        return command(config, overrides, os.fspath(images), table and Path(table).expanduser(), fold)
    if table is not None:
        raise InputError("--table describes the images in --images.", "Give both, or neither.")
    return _command("predict", config, overrides, fold=fold)


def ensemble(config: ConfigSource, *overrides: str, fold: int | None = None) -> dict[str, Any]:
    """Blend folds and runs into a submission file."""
    return _command("ensemble", config, overrides, fold=fold)


def run(config: ConfigSource, *overrides: str, fold: int | None = None) -> dict[str, Any]:
    """Do everything from the download to the submission file. Nothing is sent."""
    # Each stage builds what it needs, so asking for the last one runs them all.
    return _command("ensemble", config, overrides, fold=fold)


def submit(
    config: ConfigSource, *overrides: str, message: str | None = None, again: bool = False
) -> dict[str, Any]:
    """Send the submission to Kaggle and wait for its score."""
    return _command("submit", config, overrides, message=message, again=again)


def kernel(config: ConfigSource, *overrides: str, fold: int | None = None) -> dict[str, Any]:
    """Train in a Kaggle notebook and pull the run back."""
    return _command("kernel", config, overrides, fold=fold)


def bundle(config: ConfigSource, *overrides: str) -> dict[str, Any]:
    """Pack the blend for a code competition's offline rerun. Nothing is sent."""
    return _command("bundle", config, overrides)


def rehearse(config: ConfigSource, *overrides: str) -> dict[str, Any]:
    """Run the bundle here with no network, and project its time and memory."""
    return _command("rehearse", config, overrides)


def doctor(config: ConfigSource, *overrides: str, target: str | None = None) -> dict[str, Any]:
    """Run a few real steps and say what would waste the device."""
    return _command("doctor", config, overrides, target=target)


def audit(config: ConfigSource, *overrides: str) -> dict[str, Any]:
    """Look for wrong labels, copies, and a test set unlike the training set."""
    return _command("audit", config, overrides)


def selftest(*overrides: str) -> dict[str, Any]:
    """Check foldwise on this hardware, and write a page for a bug report. It takes no CONFIG."""
    return importlib.import_module("foldwise.commands.selftest").selftest(*overrides)


def report(config: ConfigSource, *overrides: str) -> dict[str, Any]:
    """Write one HTML page about every run."""
    return _command("report", config, overrides)


def runs(config: ConfigSource, *overrides: str) -> dict[str, Any]:
    """Compare the runs on the rows that they share."""
    return _command("runs", config, overrides)


def auto(config: ConfigSource, *overrides: str, hours: float | None = None) -> dict[str, Any]:
    """Choose the models, train them and write the submission, all within the hours given."""
    return _command("auto", config, overrides, hours=hours, started=time.time())


def sweep(
    config: ConfigSource, *overrides: str, fold: int | None = None, hours: float | None = None
) -> dict[str, Any]:
    """Train the trials of the config's `sweep:` section, and name the best."""
    return _command("sweep", config, overrides, fold=fold, hours=hours)


def load(folder: str | os.PathLike[str]) -> Any:
    """A run's or a bundle's models, with `.predict(images)`, `.embed(images)` and `.models`."""
    return importlib.import_module("foldwise.saved.models").load(Path(folder).expanduser())


def infer(bundle: str | os.PathLike[str]) -> dict[str, Any]:
    """In a Kaggle notebook, predict the mounted test set from a bundle and write submission.csv."""
    return importlib.import_module("foldwise.commands.infer").infer(bundle)


def _command(verb: str, config: ConfigSource, overrides: tuple[str, ...], **options: Any) -> dict[str, Any]:
    from foldwise.config.unused import unused_keys
    from foldwise.device.plan import is_follower

    checked = importlib.import_module("foldwise.saved.config").open_config(config, overrides)
    if is_follower():  # Under torchrun every rank trains, and the first does the talking and the rest.
        console.relay_to(lambda line: None)
        if verb not in ("train", "predict", "ensemble"):
            return {}
        verb = "train"
    for sentence in unused_keys(checked):
        console.warn(sentence)
    try:
        return getattr(importlib.import_module(f"foldwise.commands.{verb}"), verb)(checked, **options)
    except OutOfTime as stop:
        # An exception would fail a Kaggle notebook, and with it the output that holds the checkpoint.
        console.say(str(stop))
        return {"stopped": str(stop)}
