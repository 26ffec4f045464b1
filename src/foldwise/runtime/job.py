"""What a parent hands to a worker, and until when. Nothing here imports torch."""

import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import psutil

from foldwise.artifacts.origin import Origin
from foldwise.artifacts.runs import Fit, RunFolder
from foldwise.config.images import LoaderConfig
from foldwise.config.recipe import Recipe
from foldwise.core import host
from foldwise.data.competition import Competition
from foldwise.data.folds import FoldTable
from foldwise.data.shards import ShardSet
from foldwise.device.plan import DevicePlan

_KAGGLE_HOURS = {"tpu": 9.0}
_KAGGLE_OTHER_HOURS = 12.0
_LONGEST_RESERVE = 15 * 60.0


@dataclass(frozen=True)
class Sources:
    """What a fit is made from, and what of that it takes from earlier runs."""

    origin: Origin
    start: Path | None = None
    """The checkpoint that gives the first weights."""
    teachers: tuple[Path, ...] = ()
    """Test predictions to learn from, by models that never saw the fit's fold."""
    teachable: np.ndarray = field(default_factory=lambda: np.empty(0, np.int64))
    """The test rows that they may label."""


@dataclass(frozen=True)
class Job:
    run: RunFolder
    recipe: Recipe
    loader: LoaderConfig
    competition: Competition
    folds: FoldTable
    shards: ShardSet
    pixels: np.ndarray
    """A digest of each row's image."""
    cache: Path
    sources: dict[Fit, Sources] = field(default_factory=dict)
    deadline: float | None = None
    """When to stop and save, as a `time.time()`."""
    loaders: int = 1
    """How many processes on this machine have a loader."""
    parts: int = 1
    """Into how many the config's batch was cut to fit. The recipe's batch is one of them."""


@dataclass(frozen=True)
class Speed:
    """What a worker found by timing a recipe, in seconds."""

    predict: float
    train: float
    """For a row. It is 0 if training was not timed."""
    build: float
    compile: float


def limit_seconds(hours: float | None, plan: DevicePlan) -> float | None:
    if hours is None and host.on_kaggle():
        hours = _KAGGLE_HOURS.get(plan.kind, _KAGGLE_OTHER_HOURS)
    return hours and hours * 3600


def deadline(hours: float | None, plan: DevicePlan, started: float) -> float | None:
    """When a run must stop, so that it ends with everything saved and is not cut.

    A tenth of the limit, and at most 15 minutes, is left for the last step and for saving.
    Kaggle's clock runs from the start of the notebook's container, and not from `started`.
    """
    if (limit := limit_seconds(hours, plan)) is None:
        return None
    if hours is None and time.time() - (booted := psutil.Process(1).create_time()) < limit:
        started = booted
    return started + limit - min(limit / 10, _LONGEST_RESERVE)
