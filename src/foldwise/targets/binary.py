"""One of two classes. The only output is the second's probability."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from foldwise.core.errors import InputError, some
from foldwise.core.names import match
from foldwise.core.table import Table, are_numbers, plain
from foldwise.metrics.formulas import Thresholds
from foldwise.targets.classification import Classification
from foldwise.targets.labels import (
    LabelColumns,
    are_flags,
    class_numbers,
    require_labels,
)
from foldwise.targets.matrix import Cells, dense
from foldwise.targets.order import negative_and_positive
from foldwise.targets.sample import SampleSubmission


class Binary(Classification):
    name = "binary"
    exclusive = True

    @classmethod
    def infer(cls, columns: LabelColumns) -> dict[str, object]:
        if (count := len(columns.names)) > 1:
            raise InputError(
                f"task.kind is binary, and there are {count} target columns: {some(columns.names)}.",
                "Set task.target to one of them, or task.kind=multilabel.",
            )
        if (count := len(columns.declared)) not in (0, 2):
            raise InputError(f"task.classes lists {count} classes.", "A binary task takes two.")
        return {
            "classes": negative_and_positive(columns, columns.declared) if count else _two_classes(columns)
        }

    @property
    def class_names(self) -> Sequence[str]:
        return self.task.classes or ("0", "1")

    def as_classes(self, values: np.ndarray) -> np.ndarray:
        return np.hstack([1 - values, values])

    def encode(self, table: Table, remedy: str) -> Cells:
        if not self.task.classes:
            return super().encode(table, remedy)
        return class_numbers(table, self.task.targets[0], self.task.classes, remedy)[:, None].astype(
            np.float32
        )

    def strata(self, labels: Cells, folds: int) -> tuple[list[str], Cells]:
        names = self.task.classes or [f"{self.task.outputs[0]}={side}" for side in (0, 1)]
        return list(names), np.hstack([dense(labels) < 0.5, dense(labels) >= 0.5])

    def captions(self, labels: np.ndarray, values: np.ndarray) -> tuple[str, str]:
        return self.class_names[round(labels[0])], f"{values[0]:.3f}"

    def can_answer(self, sample: SampleSubmission) -> bool:
        return sample.by_output or match(sample.answers, self.class_names) is not None

    def answers(self, sample: SampleSubmission, values: np.ndarray, thresholds: Thresholds) -> np.ndarray:
        if sample.by_output:
            return super().answers(sample, values, thresholds)
        both = self.as_classes(self._as_submitted(sample, values, thresholds))
        return both[:, match(sample.answers, self.class_names)]

    def _wants_labels(self, sample: SampleSubmission) -> bool:
        shows_names = sample.shown <= set(self.task.classes) and not are_numbers(sample.shown)
        return shows_names or super()._wants_labels(sample)

    def _wants_names(self, sample: SampleSubmission) -> bool:
        classes = {*self.task.classes, ""}
        return (
            len(classes) > 1 and sample.by_output and sample.shown <= classes and self._wants_labels(sample)
        )


def _two_classes(columns: LabelColumns) -> tuple[str, ...]:
    """What the column writes for negative and positive, or () for 0 and 1. Anything else is refused later."""
    require_labels(columns)
    counts = Counter(map(plain, columns.table[columns.names[0]]))
    common = sorted(counts, key=lambda name: (-counts[name], name))[:2]
    if len(common) < 2 or {"0", "1"} <= counts.keys() or (len(counts) > 2 and are_flags(common)):
        return ()
    if {"0", "1"} & set(common) and len(counts) > 2:
        return ()
    return negative_and_positive(columns, common)
