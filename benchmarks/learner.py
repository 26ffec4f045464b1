"""foldwise's own Learner on made-up labels, for the rows that time its step."""

import numpy as np

from foldwise.core.config import Config
from foldwise.core.config.section import Spec
from foldwise.core.task import Task
from foldwise.data.shards import ShardSet
from foldwise.device.base import Device
from foldwise.engine.learner import Learner
from foldwise.engine.lesson import Lesson
from foldwise.modeling.card import Card
from foldwise.modeling.head import Head
from foldwise.modeling.metadata import Metadata


def learner_for(config: Config, shards: ShardSet, device: Device) -> Learner:
    task = Task(
        id="id", kind="multiclass", outputs=tuple("01234"), targets=("label",), metric=Spec(name="accuracy")
    )
    rows = np.arange(len(shards))
    labels = np.eye(5, dtype=np.float32)[rows % 5]
    card = Card(
        task=task,
        head=Head.for_task(task, labels),
        metadata=Metadata(),
        model=config.model,
        image_size=config.train.image_size,
        stored_size=shards.size,
        image_options=config.task.images,
    )
    lesson = Lesson(card, rows, rows[:0], labels, labels[:, :0], class_weights=None, sampling_weights=None)
    return Learner(config, lesson, device, seed=0)
