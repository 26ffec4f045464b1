"""In a worker: how quickly this device builds, trains and runs a recipe's model, on made-up pixels."""

import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from foldwise.config.recipe import Recipe
from foldwise.data.augment import Pipeline
from foldwise.data.batch import Batch
from foldwise.data.competition import Competition
from foldwise.device.base import Device
from foldwise.device.shortcuts import takes_shortcuts
from foldwise.runtime.context import WorkerContext
from foldwise.runtime.job import Speed
from foldwise.training.fold_data import trial_data
from foldwise.training.state import TrainState

_SECONDS, _MOST_STEPS = 1.0, 20


def time_recipe(
    context: WorkerContext, recipe: Recipe, competition: Competition, rows: int, trains: bool
) -> Speed:
    """On batches of `rows`, and with the shortcuts that the recipe's own batches would take."""
    with context.device.one_model(shortcuts=takes_shortcuts(context.device.plan, recipe)):
        return _speed(context, recipe.changed(train={"batch_size": rows}), competition, trains)


def _speed(context: WorkerContext, recipe: Recipe, competition: Competition, trains: bool) -> Speed:
    device, data = context.device, trial_data(recipe, competition)
    context.heartbeat.beat("fetching the model", slow=True)
    TrainState(recipe.train, data, device, seed=0)  # The first may include a download, and imports.
    started = time.perf_counter()
    state = TrainState(recipe.train, data, device, seed=0)
    build = time.perf_counter() - started

    size = recipe.train.batch_size // device.peers.count
    images, rows = recipe.input.blank(size), np.resize(data.train, size)
    images[...] = np.random.default_rng(0).integers(0, 256, images.shape[1:])
    columns = Pipeline(recipe.augment, recipe.input).effect_columns * device.is_accelerator
    batch = Batch(
        images, rows, np.ones(size, bool), np.zeros((size, columns), np.float32) if columns else None
    )

    context.heartbeat.beat("timing the model", slow=True)
    predict = _timed(lambda: state.eval_step.start(images, [0], competition.columns.iloc[rows]), device)
    train = (
        _timed(lambda: state.train_step(batch, 0, rate=0.0, updates=0), device) if trains else _Timed(0, 0)
    )
    whole = recipe.train.batch_size
    return Speed(predict.steady / whole, train.steady / whole, build, predict.extra + train.extra)


class _Timed(NamedTuple):
    steady: float
    extra: float
    """What the first calls took beyond that."""


def _timed(work: Callable[[], object], device: Device) -> _Timed:
    def seconds_each(count: int) -> float:
        started = time.perf_counter()
        for _ in range(count):
            work()
        device.wait()
        return (time.perf_counter() - started) / count

    first, second = seconds_each(1), seconds_each(1)  # An optimizer's state makes the second compile too.
    count = min(int(_SECONDS / second), _MOST_STEPS) or int(device.is_accelerator)
    steady = seconds_each(count) if (count := device.peers.broadcast(count)) else second
    return _Timed(steady, max(first + second - 2 * steady, 0))
