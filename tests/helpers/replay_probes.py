"""What the tests of replay run inside torch_xla's child process."""

import os
from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import habits
import numpy as np
import torch
import xla_probes  # noqa: F401  It registers tiny_timm.
from workbench import stop_at

from foldwise.core.errors import OutOfTime
from foldwise.data.batch import Batch
from foldwise.modeling.network import seed_host
from foldwise.runtime.context import WorkerContext
from foldwise.training.fold_data import trial_data
from foldwise.training.state import TrainState
from foldwise.training.trainer import train_fit


@contextmanager
def _replaying(device, replay):
    plan, device.plan = device.plan, replace(device.plan, replay=replay)
    try:
        device.reset_counters()
        yield device
    finally:
        device.plan = plan


def three_epochs(context, habit, replay):
    """The sums of a layer's outputs over 18 steps, and how often its Python ran."""
    with _replaying(context.device, replay) as device:
        layer, traces = device.place(habits.make(habit)), []
        sums = [device.put(np.zeros(4, np.float32)) for _ in range(2)]

        def add(inputs):
            traces.append(None)
            sums[0].add_(outputs := layer(inputs["x"]))
            sums[1].add_(outputs * outputs)

        step = device.compile(add, lambda: [layer.seen, *sums], pure=False, watch=[layer])
        for number in range(18):
            if number % 6 == 0:
                habits.SETTINGS["epoch"] = number // 6
                layer.train()
                device.check_again()
            os.environ["HABIT_STEP"] = str(number)
            seed_host(number)
            if number % 2 == 0:  # Prediction sets no seed.
                device.seed(number)
            step({"x": device.put(np.arange(4, dtype=np.float32) + number)})
        return torch.stack(device.fetch(sums)).numpy(), len(traces)


def train(context, job, fit, replay=True, steps=None):
    """The result, or None if it was stopped after `steps`, and how often the training step was traced."""
    traces, step = [], TrainState._step
    TrainState._step = lambda *args, **kwargs: traces.append(None) or step(*args, **kwargs)
    heartbeat = stop_at(steps) if steps else context.heartbeat
    try:
        with _replaying(context.device, replay), WorkerContext(context.plan, heartbeat) as fresh:
            fresh.device = context.device
            return train_fit(fresh, job, fit), len(traces)
    except OutOfTime:
        return None, len(traces)
    finally:
        TrainState._step = step


def take_steps(context, job, stacked):
    """Two updates. Without stacks, the graph passes every tensor on its own."""
    from foldwise.device import xla_stacks

    recipe, count = job.recipe, job.recipe.train.batch_size
    batch = Batch(recipe.input.blank(count), np.resize(job.competition.train, count), np.ones(count, bool))
    with patch.object(xla_stacks, "_LARGEST_BYTES", xla_stacks._LARGEST_BYTES * stacked):
        state = TrainState(recipe.train, trial_data(recipe, job.competition), context.device, seed=0)
        for number in range(2):
            state.train_step(batch, number, rate=0.5, updates=number)
    return state.loss_sum()


def exported(context, job):
    """What `doctor --target` would compile, as text, and the arguments that it would donate."""
    from torch_xla.core.xla_builder import computation_from_module_proto, get_computation_hlo

    from foldwise.doctor.target.export import export_step

    hlo, donated, _ = export_step(context, job.recipe, job.competition)
    return get_computation_hlo(computation_from_module_proto("step", hlo)), donated
