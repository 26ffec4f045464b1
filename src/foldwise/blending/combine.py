"""How members' predictions become one. A new way is one more file in combiners/, with a Combiner."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from foldwise.artifacts.task import Task
from foldwise.config.ensemble import EnsembleConfig, Method
from foldwise.core import plugins, top_k
from foldwise.core.top_k import TopK, Values
from foldwise.data.answers import Answers


@dataclass(frozen=True)
class Combiner(ABC):
    """Its state is its weights, which a BlendRecord stores. One that learns nothing needs only `blend`."""

    name: ClassVar[str]
    """What ensemble.method calls it."""
    uses_ranks: ClassVar[bool] = False
    stacks: ClassVar[bool] = False
    """Whether it is a Stacker, which ensemble.stack names instead."""
    libraries: ClassVar[tuple[str, ...]] = ()
    """What fitting it needs that a Kaggle notebook may lack."""
    task: Task
    weights: np.ndarray

    @abstractmethod
    def blend(self, weights: np.ndarray, members: Sequence[np.ndarray]) -> np.ndarray:
        """Of members that all have some weight. The weights need not add up to 1."""

    def predict(self, members: Sequence[np.ndarray]) -> np.ndarray:
        """No label is looked at, so it serves a hidden test set too."""
        used = [member for weight, member in zip(self.weights, members, strict=True) if weight > 0]
        return self.blend(self.weights[self.weights > 0], used)

    def on(self, table: pd.DataFrame) -> Self:
        """For the rows that have these columns."""
        return self

    def predict_images(self, answers: Answers, table: pd.DataFrame, members: Sequence[Values]) -> Values:
        """For each of the first images, its answer's blend. An answer has its first image's columns."""
        return answers.blended(self.on(table[answers.leading(answers.ids)]).predict, members)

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
def _every_combiner() -> list[Any]:
    return plugins.implementations(Combiner, "foldwise.blending.combiners")


def combiners() -> dict[str, type[Combiner]]:
    return {each.name: each for each in _every_combiner() if not each.stacks}


def stackers() -> dict[str, Any]:
    return {each.name: each for each in _every_combiner() if each.stacks}


def stack_choices() -> list[bool | str]:
    return [True, False, *stackers()]


def stackers_in(options: EnsembleConfig) -> dict[str, Any]:
    """Those that the config asks to try."""
    wanted = bool(options.columns) if options.stack is None else options.stack
    return {name: each for name, each in stackers().items() if wanted in (True, name)}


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


def at_ranks(ordered: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The inverse of `ranks`: what each sorted column holds at the `wanted` ones."""
    steps = (np.arange(len(ordered)) + 0.5) / len(ordered)
    return np.column_stack(
        [np.interp(at, steps, known) for at, known in zip(wanted.T, ordered.T, strict=True)]
    )
