"""Weights that give rare classes more say, in the loss or in the sampling."""

import numpy as np

from foldwise.artifacts.task import Task
from foldwise.config.training import TrainConfig
from foldwise.core.errors import InputError, suggest
from foldwise.targets.output import OutputTransform


def class_weights(
    train: TrainConfig, task: Task, head: OutputTransform, targets: np.ndarray
) -> np.ndarray | None:
    """One weight an output: of that class, or of a label's positives against its negatives."""
    if train.class_weights is None or head.link == "linear":
        return None
    if train.class_weights == "balanced":
        counts = np.maximum(targets.sum(0), 1)
        fair = len(targets) / len(counts) if head.link == "softmax" else np.maximum(len(targets) - counts, 1)
        return (fair / counts).astype(np.float32)
    two_classes = task.kind == "binary" and head.link == "sigmoid"
    names = list(task.classes or ("0", "1")) if two_classes else head.names
    for name in train.class_weights.keys() - set(names):
        raise InputError(f'train.class_weights: there is no class "{name}".', suggest(name, names))
    weights = np.array([train.class_weights.get(name, 1.0) for name in names], np.float32)
    return weights[1:] / weights[0] if two_classes else weights


def sampling_weights(task: Task, labels: np.ndarray) -> np.ndarray:
    """A weight for each row, so that every class is drawn equally often. A row counts as its rarest label."""
    if task.kind == "regression":
        raise InputError("train.balanced_sampling needs classes, and the task is regression.", "Remove it.")
    if task.kind == "multiclass":
        member = np.eye(labels.shape[1], dtype=bool)[labels.argmax(1)]
    else:
        member = np.column_stack([labels > 0.5, (labels <= 0.5).all(1)])
    return (member / np.maximum(member.sum(0), 1)).max(1)
