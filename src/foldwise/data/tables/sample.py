"""The sample submission: the test ids, and the shape that answers must take."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from foldwise.artifacts.task import Task
from foldwise.config.task import TaskConfig
from foldwise.core import csv
from foldwise.core.errors import InputError, some
from foldwise.data.tables.labels import are_numbers
from foldwise.data.tables.layout import Layout
from foldwise.data.tables.long_form import split_ids
from foldwise.data.tables.table import Table, plain

Shape = Literal["long", "columns", "both", "class", "names"]


def read_sample(config: TaskConfig, layout: Layout) -> Table | None:
    """Its header keeps its own spelling, which is the one that Kaggle checks."""
    if (path := config.sample_submission or layout.sample()) is None:
        return None
    expect = [name for name in (config.id, *config.target) if name]
    table = Table.read(layout.root, path, "task.sample_submission", expect, respell=False)
    if len(table.columns) < 2:
        raise InputError(
            f'{path} has only the column "{table.columns[0]}".', "It needs the ids and at least one answer."
        )
    return table


def id_column_of(table: Table, id_column: str) -> str:
    return csv.find_column(table.columns, id_column) or table.columns[0]


@dataclass(frozen=True)
class SampleSubmission:
    table: Table
    task: Task

    @cached_property
    def id(self) -> str:
        return id_column_of(self.table, self.task.id)

    @cached_property
    def answers(self) -> list[str]:
        return [column for column in self.table.columns if column != self.id]

    @cached_property
    def shape(self) -> Shape:
        """A row an output, a column an output, a binary task's two columns, one class, or several names."""
        task, count = self.task, len(self.answers)
        if count == 1 and self._is_long():
            return "long"
        if self._same_outputs is not None:
            return "columns"
        if count == 2 and task.kind == "binary" and _match(self.answers, task.classes or ("0", "1")):
            return "both"
        if count == 1 and task.kind in ("multiclass", "multilabel"):
            return "class" if task.kind == "multiclass" else "names"
        raise InputError(
            f"{self.table.name} asks for {some(self.answers, 12)}, and this {task.kind} task predicts "
            f"{some(task.outputs, 12)}.",
            "Check task.target, task.kind and task.sample_submission.",
        )

    @cached_property
    def _same_outputs(self) -> list[int] | None:
        if len(self.answers) == len(self.task.outputs) == 1:
            return [0]
        if self.task.encoding != "columns" and self.answers == list(self.task.targets):
            return None  # Even where one of the classes has the column's name.
        return _match(self.answers, self.task.outputs)

    @property
    def outputs(self) -> list[int]:
        """The output that each answer column holds. For "both", 0 is negative and 1 positive."""
        return self._same_outputs or _match(self.answers, self.task.classes or ("0", "1")) or []

    @cached_property
    def images(self) -> np.ndarray:
        """The image that each row is about."""
        if self.shape != "long":
            return self.table[self.id]
        image_of, images, _, _ = self._split
        return images[image_of]

    @property
    def row_outputs(self) -> np.ndarray:
        """For the shape "long": the output that each row asks for."""
        _, _, label_of, names = self._split
        found = pd.Index(self.task.outputs).get_indexer(names)[label_of]
        cause = f"does not end in one of {some(self.task.outputs, 12)}"
        self.table.refuse(self.id, found < 0, cause, "Check task.sample_submission.")
        return found

    @cached_property
    def shown(self) -> set[str]:
        """The placeholder answers."""
        return {plain(text) for column in self.answers for text in pd.unique(self.table[column])}

    @property
    def shows_fractions(self) -> bool:
        return are_numbers(self.shown) and bool(np.any(csv.as_numbers(self.shown) % 1))

    @cached_property
    def _split(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        return split_ids(self.table[self.id])

    def _is_long(self) -> bool:
        if self.task.encoding == "long" or len(self.task.outputs) == 1 or not len(self.table):
            return self.task.encoding == "long"
        first = self.table[self.id][0]
        if first.rpartition("_")[2] not in self.task.outputs or are_numbers(self.task.outputs):
            return False
        return set(self._split[3]) == set(self.task.outputs)


def _match(columns: list[str], names: tuple[str, ...]) -> list[int] | None:
    """Which of `names` each column is called after: exactly, loosely, or behind a prefix as in class_3."""
    prefix = re.match(r"\D*(?=\d+$)|.*?_|", columns[0])
    for spell in (
        plain,
        lambda text: re.sub(r"[\W_]+", "", text.casefold()),
        lambda text: text.removeprefix(prefix[0] if prefix and len(columns) > 1 else ""),
    ):
        number = {spell(name): at for at, name in enumerate(names)}
        found = [number.get(spell(column), -1) for column in columns]
        if min(found) >= 0 and len(set(found)) == len(found):
            return found
    return None
