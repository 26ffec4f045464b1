"""Shares of the classes, such as experts' votes: a column a class, each row scaled to add up to 1."""

from collections.abc import Sequence

import numpy as np

from foldwise.core import csv
from foldwise.core.errors import InputError
from foldwise.core.table import Table
from foldwise.metrics.formulas import Thresholds
from foldwise.targets.labels import LabelColumns
from foldwise.targets.matrix import Cells, dense, one_hot
from foldwise.targets.multiclass import Multiclass


class Soft(Multiclass):
    name = "soft"
    default_metric = "kl_divergence"
    has_shares = True

    @classmethod
    def infer(cls, columns: LabelColumns) -> dict[str, object]:
        if len(columns.names) < 2:
            raise InputError(
                f'task.kind is soft, which takes a column a class, and there is only "{columns.names[0]}".',
                "List them in task.target. For one probability, use regression with task.bounds=[0,1].",
            )
        return {}

    def encode(self, table: Table, remedy: str) -> np.ndarray:
        votes = np.column_stack([csv.numbers(table.frame, name, table.name) for name in self.task.targets])
        for name, column in zip(self.task.targets, votes.T, strict=True):
            table.refuse(name, column < 0, "is not a share or a count of votes", "Correct it.")
        cause = "is 0, and so is every other class's share"
        table.refuse(self.task.targets[0], votes.sum(axis=1) == 0, cause, "Fill the row in, or remove it.")
        return (votes / votes.sum(axis=1, keepdims=True)).astype(np.float32)

    def strata(self, labels: Cells, folds: int) -> tuple[list[str], Cells]:
        return list(self.task.outputs), one_hot(dense(labels).argmax(axis=1), labels.shape[1]) > 0

    def errors(self, labels: np.ndarray, values: np.ndarray, thresholds: Thresholds) -> np.ndarray:
        return np.maximum(values - labels, 0) * (self.decide(values) > self.decide(labels))

    def captions(self, labels: np.ndarray, values: np.ndarray) -> tuple[str, str]:
        true, said = super().captions(labels, values)
        return f"{true} ({labels.max():.0%})", said

    def answer_columns(self) -> Sequence[str]:
        return self.task.outputs
