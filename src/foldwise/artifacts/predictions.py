"""Predictions, keyed by id."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from foldwise.artifacts.task import Task
from foldwise.core.files import atomic


@dataclass(frozen=True)
class Predictions:
    """Probabilities, or values for regression. Stored as CSV: the id, each output, then perhaps `fold`."""

    ids: np.ndarray
    values: np.ndarray
    """Shape (rows, outputs)."""
    folds: np.ndarray | None = None
    """For out-of-fold rows, the fold that held each one out."""

    def take(self, ids: Sequence[str] | np.ndarray) -> Self:
        """The rows for `ids`, in that order. Every id must be present."""
        at = pd.Index(self.ids).get_indexer(ids)
        if (at < 0).any():
            raise KeyError(ids[int(np.argmax(at < 0))])
        return type(self)(self.ids[at], self.values[at], None if self.folds is None else self.folds[at])

    @classmethod
    def mean(cls, parts: Sequence["Predictions"], precision: type = np.float64) -> Self:
        """Each id's mean over the parts that hold it, summed in `precision` and sorted by id."""
        ids, values = np.concatenate([p.ids for p in parts]), np.concatenate([p.values for p in parts])
        means = pd.DataFrame(values, dtype=precision).groupby(ids).mean()
        folds = [part.folds for part in parts if part.folds is not None]
        first = pd.Series(np.concatenate(folds)).groupby(ids).first().to_numpy() if folds else None
        return cls(means.index.to_numpy(object), means.to_numpy(np.float32), first)

    def save(self, path: Path, task: Task) -> None:
        frame = pd.DataFrame(self.values, columns=list(task.outputs))
        frame.insert(0, task.id, self.ids, allow_duplicates=True)
        if self.folds is not None:
            frame.insert(frame.shape[1], "fold", self.folds, allow_duplicates=True)
        with atomic(path) as temporary:
            frame.to_csv(temporary, index=False, float_format="%.9g")

    @classmethod
    def load(cls, path: Path, task: Task) -> Self:
        """Read a file that `save` wrote."""
        frame = pd.read_csv(path, dtype={0: str}, keep_default_na=False)
        end = 1 + len(task.outputs)
        folds = frame.iloc[:, end].to_numpy(np.int64) if frame.shape[1] > end else None
        return cls(frame.iloc[:, 0].to_numpy(object), frame.iloc[:, 1:end].to_numpy(np.float32), folds)
