"""How members' predictions become one. A new way is one more file in combiners/, with a Combiner."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, Self

import numpy as np
import pandas as pd

from foldwise.artifacts.task import Task
from foldwise.config.ensemble import Method
from foldwise.core import plugins, top_k
from foldwise.core.top_k import TopK, Values


@dataclass(frozen=True)
class Combiner(ABC):
    """Its state is its weights, which a BlendRecord stores. One that learns nothing needs only `blend`."""

    name: ClassVar[str]
    """What ensemble.method calls it."""
    uses_ranks: ClassVar[bool] = False
    task: Task
    weights: np.ndarray

    @abstractmethod
    def blend(self, weights: np.ndarray, members: Sequence[np.ndarray]) -> np.ndarray:
        """Of members that all have some weight. The weights need not add up to 1."""

    def predict(self, members: Sequence[np.ndarray]) -> np.ndarray:
        """No label is looked at, so it serves a hidden test set too."""
        used = [member for weight, member in zip(self.weights, members, strict=True) if weight > 0]
        return self.blend(self.weights[self.weights > 0], used)

    def features(self, members: Sequence[np.ndarray]) -> Sequence[np.ndarray]:
        """What `fit` and `apply` get some rows of. It is made from all rows at once, as ranks must be."""
        return [self.predict(members)]

    def fit(self, labels: np.ndarray, features: Sequence[np.ndarray], thresholds: np.ndarray | None) -> Self:
        """`thresholds` holds each member's own, where the metric scores labels."""
        return self

    def apply(self, features: Sequence[np.ndarray]) -> np.ndarray:
        return features[0]

    @property
    def gives_ranks(self) -> bool:
        return self.uses_ranks and is_order_only(self.task) and len(self.weights) > 1


@cache
def combiners() -> dict[str, type[Combiner]]:
    return {each.name: each for each in plugins.implementations(Combiner, "foldwise.blending.combiners")}


def combiner_for(task: Task, method: Method, weights: Sequence[float] | np.ndarray) -> Combiner:
    return combiners()[method](
        task, np.asarray(weights, np.float64) if any(weights) else np.ones(len(weights))
    )


def is_order_only(task: Task) -> bool:
    """Whether the metric sees only the order of the rows, so that ranks may be submitted."""
    return task.metric.name in ("auc", "partial_auc")


def weighted_mean(weights: np.ndarray, values: Sequence[Values]) -> Values:
    zeros = TopK if top_k.is_top_k(values[0]) else np.zeros
    total = zeros(values[0].shape, dtype=np.result_type(values[0].dtype, np.float64))
    for weight, member in zip(weights / weights.sum(), values, strict=True):
        total += weight * member
    return total


def ranks(values: np.ndarray) -> np.ndarray:
    """Each column's ranks between 0 and 1. Equal values share a rank, so row order never matters."""
    return (pd.DataFrame(values).rank().to_numpy() - 0.5) / len(values)
