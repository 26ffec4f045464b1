"""Apply a blend. Nothing here looks at a label, so it serves a hidden test set too."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from foldwise.artifacts.task import Task
from foldwise.config.ensemble import Method

Weights = Sequence[float] | np.ndarray


def combine(task: Task, method: Method, weights: Weights, values: Sequence[np.ndarray]) -> np.ndarray:
    """Blend the members' predictions for the same rows. The weights need not add up to 1."""
    weights = np.asarray(weights, np.float64) if any(weights) else np.ones(len(values))
    used = [member for weight, member in zip(weights, values, strict=True) if weight > 0]
    weights = weights[weights > 0]
    scaled = on_common_scale(task, method, used)
    if method == "rank" and len(used) > 1 and not is_order_only(task):
        return _in_units_of(used, weights, ranks(weighted_mean(weights, scaled)), task)
    return weighted_mean(weights, scaled)


def is_order_only(task: Task) -> bool:
    """Whether the metric sees only the order of the rows, so that ranks may be submitted."""
    return task.metric.name == "auc"


def submits_ranks(task: Task, method: Method, members: int) -> bool:
    return is_order_only(task) and method != "mean" and members > 1


def on_common_scale(task: Task, method: Method, values: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
    """The members as `method` averages them: as ranks, or as they are."""
    ranked = submits_ranks(task, method, len(values)) or (method == "rank" and len(values) > 1)
    return [ranks(member) for member in values] if ranked else values


def weighted_mean(weights: np.ndarray, values: Sequence[np.ndarray]) -> np.ndarray:
    total = np.zeros(values[0].shape)
    for weight, member in zip(weights / weights.sum(), values, strict=True):
        total += weight * member
    return total


def ranks(values: np.ndarray) -> np.ndarray:
    """Each column's ranks between 0 and 1. Equal values share a rank, so row order never matters."""
    return (pd.DataFrame(values).rank().to_numpy() - 0.5) / len(values)


def _in_units_of(members: list[np.ndarray], weights: np.ndarray, order: np.ndarray, task: Task) -> np.ndarray:
    """Give each rank the value that the members have there: a rank is neither a probability nor a target."""
    quantiles = weighted_mean(weights, [np.sort(member, axis=0) for member in members])
    steps = (np.arange(len(order)) + 0.5) / len(order)
    values = np.column_stack([np.interp(at, steps, q) for at, q in zip(order.T, quantiles.T, strict=True)])
    if task.kind == "multiclass":
        values += 1e-12
        values /= values.sum(axis=1, keepdims=True)
    return values
