"""A competition's rows, under one numbering that shards, batches and labels share."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from foldwise.artifacts.task import Task
from foldwise.data.answers import Answers
from foldwise.data.readers import ImageFolder
from foldwise.targets.matrix import Labels


@dataclass(frozen=True)
class Competition:
    """Training rows come first, then extra training rows, then test rows; each table is sorted by id."""

    task: Task
    ids: np.ndarray
    """Text, (rows,). Unique within each table."""
    labels: Labels
    groups: np.ndarray | None
    """Text, (rows,). Empty where a row has no group."""
    columns: pd.DataFrame
    """Every row's other columns, as text. Empty where a value is missing."""
    train: np.ndarray
    """Row numbers, as are `extra` and `test`."""
    extra: np.ndarray
    test: np.ndarray
    folders: tuple[ImageFolder, ...]
    """Where the images are: one entry a run of rows, in row order."""
    key: str
    """Of the tables' content, whatever their path, row order or formatting."""
    inferred: Mapping[str, str] = field(default_factory=dict)
    """The keys under `task` that the config left out, with the values that were found for them."""
    warnings: tuple[str, ...] = ()
    """What was odd about the tables. Loading is silent, because every stage does it."""
    answers: np.ndarray | None = None
    """Text, (rows,): the answer that each row is part of, where several make one by `reduce`."""
    reduce: str = "mean"

    def answers_of(self, rows: np.ndarray) -> Answers:
        """`rows` are `train` or `test`."""
        names = None if self.answers is None else self.answers[rows]
        return Answers(self.task, self.ids[rows], names, self.reduce)
