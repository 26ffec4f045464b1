"""Predictions, keyed by id."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from foldwise.artifacts import top_k_file
from foldwise.artifacts.mask_predictions import load_masks, mean_masks, save_masks
from foldwise.artifacts.task import Task
from foldwise.core import top_k
from foldwise.core.errors import InputError
from foldwise.core.files import atomic
from foldwise.core.top_k import Values


@dataclass(frozen=True)
class Predictions:
    """Probabilities, or values for regression. Stored as CSV: the id, each output, then perhaps `fold`.

    Under Task.top_k they are sparse, and the file lists each row's likeliest classes.
    Under Task.masks each cell is a whole map of Probabilities, which stays on disk until it is used.
    """

    ids: np.ndarray
    values: Values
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
    def mean(
        cls,
        parts: Sequence["Predictions"],
        precision: type = np.float64,
        absent: Sequence[Sequence[int]] = (),
    ) -> Self:
        """Each id's mean over the parts that hold it, summed in `precision` and sorted by id.

        A sparse part has no say on the classes that are `absent` from it.
        """
        ids, values = np.concatenate([part.ids for part in parts]), [part.values for part in parts]
        folds = [part.folds for part in parts if part.folds is not None]
        first = pd.Series(np.concatenate(folds)).groupby(ids).first().to_numpy() if folds else None
        if values[0].dtype == object:
            return cls(*mean_masks(ids, np.concatenate(values)), first)
        if top_k.is_top_k(values[0]):
            known = pd.Index(ids).unique().sort_values()
            rows = [known.get_indexer(part.ids) for part in parts]
            return cls(known.to_numpy(object), top_k.mean(values, absent, rows), first)
        means = pd.DataFrame(np.concatenate(values), dtype=precision).groupby(ids).mean()
        return cls(means.index.to_numpy(object), means.to_numpy(np.float32), first)

    def save(self, path: Path, task: Task) -> None:
        if task.masks:
            save_masks(path, task, self.ids, self.values, self.folds)
            return
        if task.top_k:
            with atomic(path) as temporary:
                top_k_file.write(temporary, task, self.ids, self.values, self.folds)
            return
        frame = pd.DataFrame(self.values, columns=list(task.outputs))
        frame.insert(0, task.id, self.ids, allow_duplicates=True)
        if self.folds is not None:
            frame.insert(frame.shape[1], "fold", self.folds, allow_duplicates=True)
        with atomic(path) as temporary:
            frame.to_csv(temporary, index=False, float_format="%.9g")

    @classmethod
    def load(cls, path: Path, task: Task) -> Self:
        """Read a file that `save` wrote."""
        if task.masks:
            return cls(*load_masks(path, task))
        if task.top_k:
            return cls(*top_k_file.read(path, task))
        if top_k_file.is_top_k_file(path):
            raise InputError(
                f"{path} holds only each row's likeliest classes, and this task needs them all.",
                "Make it again with task.top_k=0.",
            )
        frame = pd.read_csv(path, dtype={0: str}, keep_default_na=False)
        end = 1 + len(task.outputs)
        folds = frame.iloc[:, end].to_numpy(np.int64) if frame.shape[1] > end else None
        return cls(frame.iloc[:, 0].to_numpy(object), frame.iloc[:, 1:end].to_numpy(np.float32), folds)
