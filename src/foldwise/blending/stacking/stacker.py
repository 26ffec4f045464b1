"""What the stackers share: a model for each output, fitted by a library and applied with NumPy."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from foldwise.artifacts.stackers import OutputModel, Reliance, StackerRecord, StackInputs
from foldwise.artifacts.task import Task
from foldwise.blending.combine import Combiner, combiner_for, stackers
from foldwise.blending.stacking.features import (
    Features,
    are_probabilities,
    features_of,
    is_unknown,
    table_blocks,
)
from foldwise.core import console
from foldwise.core.errors import some
from foldwise.targets import target_for

_FEWEST_ROWS = 5
"""Of each class, or away from the commonest amount. With fewer, an output keeps the members' mean."""
_SHUFFLED_CELLS, _SHUFFLED_ROWS = 4000, 200


class OutputData(NamedTuple):
    """What one output's model learns from."""

    design: np.ndarray
    labels: np.ndarray
    """Shares from 0 to 1 if `is_probability`, or else standardised amounts."""
    tuning: np.ndarray
    is_probability: bool
    member_features: int
    """How many of the first features are the members' own."""

    def where(self, rows: np.ndarray) -> Self:
        return self._replace(design=self.design[rows], labels=self.labels[rows], tuning=self.tuning[rows])

    @property
    def is_enough(self) -> bool:
        if self.is_probability:
            return min(self.labels.sum(), (1 - self.labels).sum()) >= _FEWEST_ROWS
        return len(self.labels) - np.unique(self.labels, return_counts=True)[1].max(initial=0) >= _FEWEST_ROWS

    def split(self) -> tuple[Self, Self] | None:
        """Rows to fit and rows to tune on, if there are enough of both."""
        fitting = self.where(~self.tuning)
        return (fitting, self.where(self.tuning)) if fitting.is_enough and self.tuning.any() else None


@dataclass(frozen=True)
class Stacker(Combiner):
    """A new one is a file in combiners/ that has `learn`. Its `weights` are equal: it uses every member."""

    stacks = True
    inputs: StackInputs
    given: Sequence[str]
    """The members that it is handed, in that order. A rerun may have had to drop some."""
    table: pd.DataFrame = field(default_factory=pd.DataFrame)
    tuning: np.ndarray | None = None
    models: Sequence[OutputModel | None] = ()

    @abstractmethod
    def learn(self, data: OutputData) -> OutputModel: ...

    def on(self, table: pd.DataFrame) -> Self:
        table = table.reindex(columns=self.inputs.needed, fill_value="")
        for column in self.inputs.columns:
            text = table[column.name]
            if len(new := text[is_unknown(column, text) & (text != "")]):
                console.warn(
                    f'"{column.name}" has values that the stacker has not learned ({some(new.unique(), 3)}) '
                    f"in {len(new):,} of {len(text):,} rows. They count as missing."
                )
        return replace(self, table=table, tuning=None)

    def blend(self, weights: np.ndarray, members: Sequence[np.ndarray]) -> np.ndarray:
        return self.apply(self.features(members))

    def features(self, members: Sequence[np.ndarray]) -> Features:
        named = dict(zip(self.given, members, strict=True))
        return features_of(target_for(self.task), self.inputs, named, self.table, self.tuning)

    def fit(self, labels: np.ndarray, features: Sequence[np.ndarray], thresholds: np.ndarray | None) -> Self:
        target, seen = target_for(self.task), Features(*features)
        spreads = {part.columns.stop - 1 for part in target.parts if part.target.has_spread}
        models = []
        for output, is_probability in enumerate(are_probabilities(target)):
            own = labels[:, output].astype(np.float64)
            if not is_probability:
                centre, scale = self._scale_of(output)
                own = (own - centre) / scale
            data = OutputData(seen.design(output), own, seen.tuning, is_probability, 1 + len(self.given))
            data = data.where(~np.isnan(own))
            models.append(self.learn(data) if data.is_enough and output not in spreads else None)
        return replace(self, models=models)

    def apply(self, features: Sequence[np.ndarray]) -> np.ndarray:
        target, seen = target_for(self.task), Features(*features)
        values, probabilities = seen.mean.copy(), are_probabilities(target)
        for output, raw in self._raw(seen).items():
            centre, scale = self._scale_of(output)
            values[:, output] = (
                np.exp(-np.logaddexp(0, -raw)) if probabilities[output] else centre + scale * raw
            )
        for part in target.parts:
            if bounds := part.target.task.bounds:
                values[:, part.columns] = values[:, part.columns].clip(*bounds)
        return target.normalised(values)

    @property
    def record(self) -> StackerRecord:
        return StackerRecord(name=self.name, inputs=self.inputs, models=list(self.models))

    def reliance(self, features: Sequence[np.ndarray]) -> list[Reliance]:
        """What it leans on, most first."""
        random, (count, outputs) = np.random.default_rng(0), features[0].shape
        rows = random.permutation(count)[: max(_SHUFFLED_CELLS // outputs, _SHUFFLED_ROWS)]
        seen = Features(*(feature[rows] for feature in features))
        before, moved = self._raw(seen), {}
        for source, name, array, cells in self._inputs():
            shuffled = getattr(seen, array).copy()
            shuffled[..., cells] = np.roll(shuffled[..., cells], 1, axis=0)
            after = self._raw(seen._replace(**{array: shuffled}))
            moved[source, name] = sum(np.abs(after[k] - before[k]).mean() for k in before)
        total = sum(moved.values()) or 1
        found = [
            Reliance(source=source, name=name, share=far / total) for (source, name), far in moved.items()
        ]
        return sorted(found, key=lambda each: -each.share)

    def _inputs(self) -> Iterator[tuple[Any, str, str, slice]]:
        """Each one's source and name, and the array of Features and the part of it that it fills."""
        for at, name in enumerate(self.inputs.members):
            yield "member", name, "members", slice(at, at + 1)
        if self.inputs.group:
            yield "group", "the members' mean against the group", "in_group", slice(None)
        start = 0
        for source, name, values in table_blocks(self.inputs, self.table[:1]):
            yield source, name, "table", slice(start, start + values.shape[1])
            start += values.shape[1]

    def _raw(self, seen: Features) -> dict[int, np.ndarray]:
        return {k: model.predict(seen.design(k)) for k, model in enumerate(self.models) if model}

    def _scale_of(self, output: int) -> tuple[float, float]:
        return float(np.mean(self.inputs.centres[output])), float(np.mean(self.inputs.scales[output]))


def stored_combiner(
    task: Task, method: str, weights: Mapping[str, float], stacker: StackerRecord | None
) -> Combiner:
    """What a blend's or a bundle's record describes, for the members in `weights`, in their order."""
    if stacker is None:
        return combiner_for(task, method, list(weights.values()))
    equal = np.full(len(weights), 1 / len(weights))
    return stackers()[stacker.name](task, equal, stacker.inputs, list(weights), models=stacker.models)
