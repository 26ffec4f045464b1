"""The sample submission: the test ids, and the shape that answers must take."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from foldwise.artifacts.task import Task
from foldwise.core import csv
from foldwise.core.errors import some
from foldwise.core.names import match
from foldwise.core.table import Table, are_numbers, are_whole

AGAIN = "Write it again with `make ensemble`."


def id_column_of(table: Table, id_column: str) -> str:
    return csv.find_column(table.columns, id_column) or table.columns[0]


def split_ids(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each row's image number, the images, each row's label number, and the labels."""
    image_of, images = pd.factorize(np.array([text.rpartition("_")[0] for text in ids], object))
    label_of, labels = pd.factorize(np.array([text.rpartition("_")[2] for text in ids], object), sort=True)
    return image_of, images, label_of, labels


@dataclass(frozen=True)
class SampleSubmission:
    """Made by `Target.sample`, which refuses one that it cannot fill in."""

    table: Table
    task: Task

    @cached_property
    def id(self) -> str:
        return id_column_of(self.table, self.task.id)

    @cached_property
    def answers(self) -> list[str]:
        return [column for column in self.table.columns if column != self.id]

    @cached_property
    def is_long(self) -> bool:
        """Whether it has a row for each image and output."""
        task, ids = self.task, self.table[self.id]
        if len(self.answers) > 1:
            return False
        if task.encoding == "long" or len(task.outputs) == 1 or not len(ids):
            return task.encoding == "long"
        if ids[0].rpartition("_")[2] not in task.outputs or are_numbers(task.outputs):
            return False
        return set(self._split[3]) == set(task.outputs)

    @cached_property
    def outputs(self) -> list[int] | None:
        """The output that each answer column holds, if they are called after the outputs."""
        if len(self.answers) == len(self.task.outputs) == 1:
            return [0]
        if self.task.encoding != "columns" and self.answers == list(self.task.targets):
            return None  # Even where one of the classes has the column's name.
        return match(self.answers, self.task.outputs)

    @property
    def by_output(self) -> bool:
        """Whether each cell is for one output."""
        return self.is_long or self.outputs is not None

    @cached_property
    def images(self) -> np.ndarray:
        """The image that each row is about."""
        if not self.is_long:
            return self.table[self.id]
        image_of, images, _, _ = self._split
        return images[image_of]

    def row_outputs(self) -> np.ndarray:
        """In the long form, the output that each row asks for."""
        _, _, label_of, names = self._split
        found = pd.Index(self.task.outputs).get_indexer(names)[label_of]
        cause = f"does not end in one of {some(self.task.outputs, 12)}"
        self.table.refuse(self.id, found < 0, cause, "Check task.sample_submission.")
        return found

    @cached_property
    def shown(self) -> set[str]:
        """The placeholder answers."""
        return {text for column in self.answers for text in self.table.distinct(column)}

    @property
    def shows_fractions(self) -> bool:
        return are_numbers(self.shown) and not are_whole(self.shown)

    @cached_property
    def _split(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        return split_ids(self.table[self.id])
