"""In a child: try the real model, loader and step, and write nothing."""

import copy
import itertools
import time
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import numpy as np
import psutil
import torch
from torch import Tensor

from foldwise.config.images import LoaderConfig
from foldwise.config.input import InputSpec
from foldwise.config.recipe import Recipe
from foldwise.core import host
from foldwise.data.augment import Pipeline
from foldwise.data.augment.masks import MaskedImages
from foldwise.data.batch import Batch
from foldwise.data.competition import Competition
from foldwise.data.loader import Loader
from foldwise.device.base import Device
from foldwise.device.shortcuts import takes_shortcuts
from foldwise.doctor.feed import feed_speed
from foldwise.doctor.results import FeedSpeed, Steps, Survey, Trace
from foldwise.doctor.sample import TrialImages
from foldwise.doctor.watch import Watch
from foldwise.modeling.network import Network
from foldwise.runtime.context import WorkerContext
from foldwise.training.fold_data import trial_data
from foldwise.training.preflight import try_recipe
from foldwise.training.state import TrainState

_WARM_UP_UPDATES = 2
"""The second compiles too, where an optimizer's state did not exist in the first."""
_STEADY_UPDATES = 3
_TIMING_SECONDS = 1.5


def start_device(context: WorkerContext) -> int:
    return context.device.cores


def survey(context: WorkerContext, recipe: Recipe, competition: Competition) -> Survey:
    """Weigh the model. A mistake in the config is raised here, as training would raise it."""
    context.heartbeat.beat("building the model", slow=True)
    process = psutil.Process().memory_info().rss
    network = try_recipe(recipe.changed(model={"pretrained": False}), competition)
    weights = sum(tensor.nbytes for tensor in network.state_dict().values())
    return Survey(weights, _activation_bytes(network, recipe.input), process)


def time_feed(
    context: WorkerContext, recipe: Recipe, options: LoaderConfig, sample: TrialImages, on_device: bool
) -> FeedSpeed:
    """`on_device` says who applies the colour effects."""
    if not context.device.peers.is_main:
        return context.device.peers.broadcast(FeedSpeed(0, 0, 0, 0, {}))
    images = sample.shards if sample.masks is None else MaskedImages(sample.shards, sample.masks)
    beat = partial(context.heartbeat.beat, "timing the loader", slow=True)
    speed = feed_speed(images, sample.rows, recipe, options, effects_on_device=on_device, beat=beat)
    return context.device.peers.broadcast(speed)


def take_steps(
    context: WorkerContext, recipe: Recipe, competition: Competition, sample: TrialImages
) -> Steps:
    device = context.device
    context.heartbeat.beat("fetching the model", slow=True)
    device.shortcuts = takes_shortcuts(device.plan, recipe)
    state = TrainState(recipe.train, trial_data(recipe, competition), device, seed=0)
    device.reset_counters()
    watch = Watch(device, state.network) if device.counters() else None
    # Two steps show both halves of an accumulated update, however many a real one has.
    stride, numbers = min(recipe.train.accumulate, 2), itertools.count()

    def train_step(batch: Batch) -> None:
        context.heartbeat.beat("taking trial steps", slow=True)
        step = next(numbers)
        update = (step + 1) % stride == 0
        state.train_step(batch, step, rate=0.1 / (2 + step), updates=step // stride, update=update)

    def watched(work: Callable[[], object]) -> Trace:
        with watch.step() if watch else nullcontext(Trace()) as trace:
            work()
        return trace

    batches = _batches(recipe, device, sample, stride * (_WARM_UP_UPDATES + _STEADY_UPDATES * bool(watch)))
    traces = [watched(partial(train_step, batch)) for batch in batches]
    loss = state.loss_sum() / (len(batches) * recipe.train.batch_size)

    def predict() -> None:
        context.heartbeat.beat("predicting a trial batch", slow=True)
        state.eval_step.start(batches[0].images, [0], competition.columns.iloc[batches[0].rows])

    validation, counters = watched(predict), device.counters()
    return Steps(
        warm_up=traces[: stride * _WARM_UP_UPDATES],
        steady=traces[stride * _WARM_UP_UPDATES :],
        validation=validation,
        is_compiled=bool(watch),
        loss=loss,
        predict_seconds=_seconds_each(predict, device),
        step_seconds=_seconds_each(lambda: train_step(batches[0]), device),
        compile_seconds=counters.compile_seconds if counters else 0.0,
        peak_bytes=host.peak_memory_bytes(),
    )


def _batches(recipe: Recipe, device: Device, images: TrialImages, count: int) -> list[Batch]:
    size, share = recipe.train.batch_size, (device.peers.rank, device.peers.count)
    settings = Pipeline(recipe.augment, recipe.input), size, LoaderConfig(workers=0)
    with Loader(images.shards, *settings, effects_on_device=device.is_accelerator, share=share) as loader:
        return [copy.deepcopy(batch) for batch in loader.train(np.resize(images.rows, count * size), (0,))]


def _seconds_each(work: Callable[[], None], device: Device) -> float:
    """Time one call, and then as many as fit in the allowance, queued as the training loop queues them."""

    def timed(count: int) -> float:
        device.wait()
        started = time.perf_counter()
        for _ in range(count):
            work()
        device.wait()
        return (time.perf_counter() - started) / count

    first = timed(1)
    count = device.peers.broadcast(min(int(_TIMING_SECONDS / first), 20))
    return timed(count) if count else first


def _activation_bytes(network: Network, spec: InputSpec) -> int:
    weights = {tensor.untyped_storage().data_ptr() for tensor in network.parameters()}
    kept: dict[int, int] = {}

    def keep(tensor: Tensor) -> Tensor:
        if (storage := tensor.untyped_storage()).data_ptr() not in weights:
            kept[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    network.train()
    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        (network.features if network.classifier else network)(torch.rand(2, *spec.network_shape))
    return sum(kept.values()) // 2
