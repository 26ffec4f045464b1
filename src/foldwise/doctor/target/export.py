"""In a child: trace the real training step on a blank batch. It needs no image and no weights."""

import numpy as np

from foldwise.config.recipe import Recipe
from foldwise.data.augment import Pipeline
from foldwise.data.batch import Batch
from foldwise.data.competition import Competition
from foldwise.device.xla_export import ExportingDevice
from foldwise.runtime.context import WorkerContext
from foldwise.training.fold_data import trial_data
from foldwise.training.state import TrainState


def export_step(
    context: WorkerContext, recipe: Recipe, competition: Competition
) -> tuple[bytes, list[int], bool]:
    """The step's graph, the arguments that it overwrites, and whether the step stays on the device."""
    context.heartbeat.beat("tracing the step", slow=True)
    recipe, device = recipe.changed(model={"pretrained": False}), ExportingDevice(context.plan)
    count, columns = recipe.train.batch_size, Pipeline(recipe.augment, recipe.input).effect_columns
    batch = Batch(
        recipe.input.blank(count),
        np.resize(competition.train, count),
        np.ones(count, bool),
        np.zeros((count, columns), np.float32) if columns else None,
    )
    state = TrainState(recipe.train, trial_data(recipe, competition), device, seed=0)
    device.reset_counters()
    state.train_step(batch, seed=0, rate=0.5, updates=1)
    return device.graph.hlo, device.graph.donated, not device.counters().transfers
