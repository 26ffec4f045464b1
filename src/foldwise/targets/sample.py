"""The sample submission: the test ids, and the shape that answers must take."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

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


class Listed(NamedTuple):
    """What the test table says of each of the sample's rows."""

    images: np.ndarray
    asks: np.ndarray | None = None
    """In a long sample, the name of the output or head."""


@dataclass(frozen=True)
class SampleSubmission:
    """Made by `Target.sample`, which refuses one that it cannot fill in."""

    table: Table
    task: Task
    listed: Listed | None = None

    @cached_property
    def id(self) -> str:
        return id_column_of(self.table, self.task.id)

    @cached_property
    def answers(self) -> list[str]:
        return [column for column in self.table.columns if column != self.id]

    @cached_property
    def is_long(self) -> bool:
        """Whether it has a row for each image and output, or each image and head."""
        task, ids, names = self.task, self.table[self.id], self._names
        if self.listed and self.listed.asks is not None:
            return bool(task.heads) or len(self.answers) == 1
        if len(self.answers) > 1 and not task.heads:
            return False
        if task.encoding == "long" or (len(names) == 1 and not task.heads) or not len(ids):
            return task.encoding == "long"
        if not ids[0].endswith(tuple(f"_{name}" for name in names)) or are_numbers(names):
            return False
        return bool(task.heads) or set(self._split[1]) == set(names)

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
        return self.listed.images if self.listed else self._split[0] if self.is_long else self.table[self.id]

    def row_outputs(self) -> np.ndarray:
        """In the long form, the output or head that each row asks for."""
        asks = self.listed.asks if self.listed and self.listed.asks is not None else self._split[1]
        found = pd.Index(self._names).get_indexer(asks)
        cause = f"does not {'ask for' if self.listed else 'end in'} one of {some(self._names, 12)}"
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
    def _names(self) -> Sequence[str]:
        return [head.name for head in self.task.heads] or self.task.outputs

    @cached_property
    def _split(self) -> tuple[np.ndarray, np.ndarray]:
        """Each row's image, and the name that its id ends in: the longest, since a name may hold a _ too."""
        ids = self.table[self.id]
        if not any("_" in name for name in self._names):
            image_of, images, label_of, labels = split_ids(ids)
            return images[image_of], labels[label_of]
        ending = f"(.*?)_+({'|'.join(map(re.escape, self._names))})$"
        found = pd.Series(ids, dtype=object).str.extract(ending).fillna("")
        return found[0].to_numpy(object), found[1].to_numpy(object)
