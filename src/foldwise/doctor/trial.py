"""In a child: try the real model, loader and step, and write nothing."""

import copy
import itertools
import resource
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

import numpy as np
import psutil
import torch
from torch import Tensor, nn

from foldwise.config import Config
from foldwise.data.augment import check_augment, host_costs
from foldwise.data.batch import Batch
from foldwise.data.competition import Competition
from foldwise.data.loader import Loader
from foldwise.data.shards import ShardSet, stored_size
from foldwise.device.base import Device
from foldwise.doctor.measurements import FeedSpeed, Steps, Survey, Trace
from foldwise.doctor.variant import variant
from foldwise.doctor.watch import Watch
from foldwise.modeling.losses import Criterion
from foldwise.modeling.network import build_network
from foldwise.modeling.optimizers import build_optimizer
from foldwise.runtime.context import WorkerContext
from foldwise.training.fold_data import FoldData, plan_lesson
from foldwise.training.state import TrainState

_WARM_UP_UPDATES = 2
"""The second compiles too, where an optimizer's state did not exist in the first."""
_STEADY_UPDATES = 3
_TIMING_SECONDS = 1.5
_MOST_TIMED_BATCHES = 2000


def start_device(context: WorkerContext) -> int:
    return context.device.cores


def survey(context: WorkerContext, config: Config, competition: Competition) -> Survey:
    """Weigh the model. A mistake in the config is raised here, as training would raise it."""
    context.heartbeat.beat("building the model", slow=True)
    check_augment(config)
    spec, process = blank_lesson(config, competition).spec, psutil.Process().memory_info().rss
    Criterion(config.train, spec.head.link)
    model = variant(config, model={"pretrained": False}).model
    network = build_network(model, spec.image_size, len(spec.head.names), spec.metadata.width)
    build_optimizer(network, config.train)
    weights = sum(tensor.nbytes for tensor in network.state_dict().values())
    return Survey(weights, _activation_bytes(network.backbone, spec.image_size), process)


def time_feed(
    context: WorkerContext, config: Config, shards: ShardSet, rows: np.ndarray, on_device: bool
) -> FeedSpeed:
    """Take batches as fast as they come. `on_device` says who applies the colour effects."""
    size = config.train.batch_size
    if not context.device.peers.is_main:
        return context.device.peers.broadcast(FeedSpeed(0, 0, 0, 0, {}))
    with Loader(shards, config, effects_on_device=on_device) as feed:
        workers = [psutil.Process(pid) for pid in feed.pids]
        batches = feed.train(np.resize(rows, 2 * _MOST_TIMED_BATCHES * size), (0,))

        def take() -> None:
            context.heartbeat.beat("timing the loader", slow=True)
            next(batches)

        def cpu_seconds() -> float:
            return time.thread_time() + sum(sum(worker.cpu_times()[:2]) for worker in workers)

        take()
        _repeat(take, _TIMING_SECONDS / 2, _MOST_TIMED_BATCHES - 1)  # Until every worker has started.
        cpu, started = cpu_seconds(), time.perf_counter()
        images = size * _repeat(take, _TIMING_SECONDS, _MOST_TIMED_BATCHES)
        seconds, cpu = time.perf_counter() - started, cpu_seconds() - cpu
        private = max((worker.memory_full_info().uss for worker in workers), default=0)
    speed = FeedSpeed(images / seconds, images / cpu, feed.workers, private, host_costs(shards, config))
    return context.device.peers.broadcast(speed)


def take_steps(
    context: WorkerContext, config: Config, competition: Competition, shards: ShardSet, rows: np.ndarray
) -> Steps:
    device = context.device
    context.heartbeat.beat("fetching the model", slow=True)
    learner = TrainState(config, blank_lesson(config, competition), device, seed=0)
    device.reset_counters()
    watch = Watch(device, learner.network) if device.counters() else None
    # Two steps show both halves of an accumulated update, however many a real one has.
    stride, numbers = min(config.train.accumulate, 2), itertools.count()

    def train_step(batch: Batch) -> None:
        context.heartbeat.beat("taking trial steps", slow=True)
        step = next(numbers)
        update = (step + 1) % stride == 0
        learner.train_step(batch, step, rate=0.1 / (2 + step), updates=step // stride, update=update)

    def watched(work: Callable[[], object]) -> Trace:
        with watch.step() if watch else nullcontext(Trace()) as trace:
            work()
        return trace

    batches = _batches(
        config, device, shards, rows, stride * (_WARM_UP_UPDATES + _STEADY_UPDATES * bool(watch))
    )
    traces = [watched(partial(train_step, batch)) for batch in batches]
    loss = learner.loss_sum() / (len(batches) * config.train.batch_size)

    def predict() -> None:
        context.heartbeat.beat("predicting a trial batch", slow=True)
        learner.forward.start(batches[0].images, [0], competition.columns.iloc[batches[0].rows])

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
        peak_bytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        * (1 if sys.platform == "darwin" else 1024),
    )


def blank_lesson(config: Config, competition: Competition) -> FoldData:
    """A lesson over all training rows, which needs the tables only."""
    rows = competition.train
    return plan_lesson(config, competition, stored_size(config), rows, rows[:0], competition.labels)


def _batches(config: Config, device: Device, shards: ShardSet, rows: np.ndarray, count: int) -> list[Batch]:
    alone, share = variant(config, loader={"workers": 0}), (device.peers.rank, device.peers.count)
    with Loader(shards, alone, effects_on_device=device.is_accelerator, share=share) as feed:
        return [
            replace(batch, images=batch.images.copy(), effects=copy.copy(batch.effects))
            for batch in feed.train(np.resize(rows, count * config.train.batch_size), (0,))
        ]


def _repeat(work: Callable[[], None], seconds: float, most: int) -> int:
    """Do `work` for about `seconds`, at least twice, and count the times."""
    end = time.perf_counter() + seconds
    for done in range(1, most + 1):
        work()
        if done >= 2 and time.perf_counter() > end:
            break
    return done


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


def _activation_bytes(backbone: nn.Module, side: int) -> int:
    weights = {tensor.untyped_storage().data_ptr() for tensor in backbone.parameters()}
    kept: dict[int, int] = {}

    def keep(tensor: Tensor) -> Tensor:
        if (storage := tensor.untyped_storage()).data_ptr() not in weights:
            kept[storage.data_ptr()] = storage.nbytes()
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor):
        backbone.train()(torch.rand(2, 3, side, side))
    return sum(kept.values()) // 2
