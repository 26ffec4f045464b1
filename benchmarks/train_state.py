"""foldwise's own TrainState on made-up labels, for the rows that time its step."""

import numpy as np

from foldwise.artifacts.task import Task
from foldwise.config import Config
from foldwise.config.section import Spec
from foldwise.data.shards import ShardSet
from foldwise.device.base import Device
from foldwise.modeling.spec import Metadata, ModelSpec
from foldwise.targets import target_for
from foldwise.targets.matrix import Labels, one_hot
from foldwise.training.fold_data import FoldData
from foldwise.training.state import TrainState


def state_for(config: Config, shards: ShardSet, device: Device) -> TrainState:
    task = Task(
        id="id", kind="multiclass", outputs=tuple("01234"), targets=("label",), metric=Spec(name="accuracy")
    )
    rows = np.arange(len(shards))
    labels = Labels.of(one_hot(rows % 5, 5))
    spec = ModelSpec(
        task=task,
        head=target_for(task).output_transform(labels),
        metadata=Metadata(),
        model=config.model,
        image_size=config.train.image_size,
        stored_size=shards.size,
        image_options=config.task.images,
    )
    fold_data = FoldData(
        spec, rows, rows[:0], labels, labels[:][:, :0], class_weights=None, sampling_weights=None
    )
    return TrainState(config.train, fold_data, device, seed=0)
