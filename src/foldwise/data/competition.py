"""A competition's rows, under one numbering that shards, batches and labels share."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldwise.core.task import Task
from foldwise.data.image_ref import ImageFolder


@dataclass(frozen=True)
class Competition:
    """Training rows come first, then extra training rows, then test rows; each part is sorted by id."""

    task: Task
    ids: np.ndarray
    """Text, (rows,). Unique within each part."""
    labels: np.ndarray
    """float32, (rows, outputs). NaN for test rows."""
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
