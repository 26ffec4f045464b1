"""From probabilities to the labels that a submission holds."""

from collections.abc import Sequence

import numpy as np

from foldwise.artifacts.task import Task

Thresholds = Sequence[float] | np.ndarray


def decide(task: Task, values: np.ndarray, thresholds: Thresholds | None = None) -> np.ndarray:
    """Labels shaped like `values`: one-hot for multiclass, whole numbers for regression, otherwise 0 or 1.

    Binary and multilabel tasks take a threshold an output (default 0.5). Where labels are written as names,
    one more may follow: a row left with no name gets its likeliest if it reaches that (default 0, always).
    Regression takes the lowest grade, then the cut above each grade (default: the nearest whole number).
    """
    if task.kind == "multiclass":
        return _likeliest(values).astype(np.float32)
    if task.kind == "regression":
        if thresholds is None:
            return np.rint(values)
        return (round(thresholds[0]) + np.digitize(values, thresholds[1:])).astype(np.float32)
    outputs = values.shape[1]
    cuts = np.full(outputs, 0.5) if thresholds is None else np.asarray(thresholds)
    chosen = values >= cuts[:outputs]
    if task.encoding == "names":
        empty = ~chosen.any(axis=1)
        last_resort = cuts[outputs] if len(cuts) > outputs else 0.0
        chosen[empty] = _likeliest(values[empty]) & (values[empty] >= last_resort)
    return chosen.astype(np.float32)


def _likeliest(values: np.ndarray) -> np.ndarray:
    return values.argmax(axis=1)[:, None] == np.arange(values.shape[1])
