"""In a child: trace the real training step on a blank batch. It needs no image and no weights."""

import numpy as np

from foldwise.config import Config
from foldwise.data.augment import Pipeline
from foldwise.data.batch import Batch
from foldwise.data.competition import Competition
from foldwise.device.xla_export import ExportingDevice
from foldwise.doctor.trial import blank_lesson
from foldwise.doctor.variant import variant
from foldwise.runtime.context import WorkerContext
from foldwise.training.state import TrainState


def export_step(
    context: WorkerContext, config: Config, competition: Competition
) -> tuple[bytes, list[int], bool]:
    """The step's graph, the arguments that it overwrites, and whether the step stays on the device."""
    context.heartbeat.beat("tracing the step", slow=True)
    config, device = variant(config, model={"pretrained": False}), ExportingDevice(context.plan)
    count, side, columns = config.train.batch_size, config.train.image_size, Pipeline(config).effect_columns
    batch = Batch(
        np.zeros((count, side, side, 3), np.uint8),
        np.resize(competition.train, count),
        np.ones(count, bool),
        np.zeros((count, columns), np.float32) if columns else None,
    )
    learner = TrainState(config, blank_lesson(config, competition), device, seed=0)
    device.reset_counters()
    learner.train_step(batch, seed=0, rate=0.5, updates=1)
    return device.graph.hlo, device.graph.donated, not device.counters().transfers
