"""Read anyone's out-of-fold and test CSV files as a member of a blend."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.task import Task
from foldwise.artifacts.top_k_file import is_top_k_file
from foldwise.blending.combine import is_order_only, ranks
from foldwise.blending.member_columns import BLANKS, FOLD, locate_rows, prediction_columns
from foldwise.blending.members import Member, require_test_rows
from foldwise.config.ensemble import MemberFiles
from foldwise.core import console
from foldwise.core.csv import cell_error, numbers, read_table, require_column
from foldwise.core.errors import InputError, some, suggest
from foldwise.targets import target_for
from foldwise.targets.infer_task import task_of_cells

_ROUNDING = 1e-3
"""How far a saved probability may stray outside 0 to 1."""


@dataclass(frozen=True)
class MemberReader:
    task: Task
    train_ids: np.ndarray
    labels: np.ndarray
    test_ids: np.ndarray
    metadata: Collection[str] = ()
    """The training table's other columns, which a file may carry along."""

    def read(self, files: MemberFiles, name: str) -> Member:
        oof, columns = self._read(files.oof, is_test=False, hint=files.columns)
        test, described = None, some(columns, 6)
        if len(self.test_ids):
            test, test_columns = self._read(files.test, is_test=True, hint=columns)
            require_test_rows(test, self.test_ids, files.test)
            described += f" (test: {some(test_columns, 6)})" if test_columns != columns else ""
        console.say(f"{name}: {len(oof.ids):,} out-of-fold rows, predictions in {described}")
        return Member(name, oof, test)

    def _read(self, path: Path, is_test: bool, hint: Sequence[str]) -> tuple[Predictions, list[str]]:
        if not path.expanduser().is_file():
            nearby = [str(other) for other in path.parent.glob("*.csv")]
            remedy = suggest(str(path), nearby) if nearby else "Paths start at the working directory."
            raise InputError(f"ensemble.members: there is no file {path}.", remedy)
        if self.task.top_k or is_top_k_file(path.expanduser()):
            return self._from_top_k(path.expanduser(), is_test), ["class_1", "value_1", "..."]
        frame = read_table(path.expanduser(), str(path), expect=[self.task.id])
        if frame.empty:
            raise InputError(f"{path} has no rows.", "Save the predictions again.")
        read = self._from_long if self._is_long(frame) else self._from_wide
        predictions, columns = read(frame, str(path), is_test, hint)
        return replace(predictions, values=_as_probabilities(predictions.values, self.task, path)), columns

    def _from_top_k(self, path: Path, is_test: bool) -> Predictions:
        if not is_top_k_file(path):
            raise InputError(
                f"{path} does not list each row's likeliest classes, as this task's predictions do.",
                "Give it the columns of a run's oof.csv, or set task.top_k=0.",
            )
        try:
            found = Predictions.load(path, self.task)
        except (ValueError, TypeError) as error:
            raise InputError(f"{path} is damaged ({error}).", "Save the predictions again.") from error
        if not pd.Index(found.ids).is_unique or not np.isfinite(found.values.data).all():
            raise InputError(f"{path} repeats an id, or holds NaN.", "Save the predictions again.")
        return found.take(found.ids[pd.Index(found.ids).isin(self.test_ids if is_test else self.train_ids)])

    def _from_wide(
        self, frame: pd.DataFrame, name: str, is_test: bool, hint: Sequence[str]
    ) -> tuple[Predictions, list[str]]:
        known, part = (self.test_ids, "test") if is_test else (self.train_ids, "training")
        id_column, at = locate_rows(frame, name, self.task.id, known, part)
        if (strangers := frame[id_column][at < 0]).size:
            console.warn(
                f"{name}: {len(strangers):,} rows are not {part} rows and are left out: {some(strangers, 3)}."
            )
        frame, at = frame[at >= 0].drop(columns=id_column), at[at >= 0]

        if hint and (not is_test or set(hint) <= set(frame)):
            columns = list(hint)
            for column in columns:
                require_column(frame, column, name, "ensemble.members.columns")
        else:
            columns = prediction_columns(
                frame, name, self.task, None if is_test else self.labels[at], self.metadata
            )
        fold = next((c for c in frame if FOLD.fullmatch(c) and c not in columns), None)
        folds = None if fold is None or is_test else pd.factorize(frame[fold])[0]
        return Predictions(known[at], _values(frame, name, columns, self.task), folds), columns

    def _is_long(self, frame: pd.DataFrame) -> bool:
        endings = tuple(f"_{output}" for output in self.task.outputs)
        return self.task.encoding == "long" and any(cell.endswith(endings) for cell in frame.iloc[0])

    def _from_long(
        self, frame: pd.DataFrame, name: str, is_test: bool, hint: Sequence[str]
    ) -> tuple[Predictions, list[str]]:
        """A row an id and output is a binary task over "ID_output", whose rows are then folded up."""
        known, outputs = self.test_ids if is_test else self.train_ids, len(self.task.outputs)
        cells = (known[:, None] + np.array([f"_{output}" for output in self.task.outputs], object)).ravel()
        reader = MemberReader(
            task_of_cells(self.task), cells, self.labels.reshape(-1, 1), cells, self.metadata
        )
        flat, columns = reader._from_wide(frame, name, is_test, hint)
        at = pd.Index(flat.ids).get_indexer(cells).reshape(-1, outputs)
        whole = (at >= 0).all(axis=1)
        folds = None if flat.folds is None else flat.folds[at[whole, 0]]
        return Predictions(known[whole], flat.values[at[whole], 0], folds), columns


def _values(frame: pd.DataFrame, name: str, columns: list[str], task: Task) -> np.ndarray:
    if len(columns) != len(task.outputs):
        if len(columns) > 1 or (marks := target_for(task).spelled(frame[columns[0]])) is None:
            raise InputError(
                f"{name}: {some(columns)} cannot be read as predictions for {some(task.outputs)}.",
                "Name one column for each output, or one column that holds only class names.",
            )
        console.warn(f"{name} holds labels, not probabilities, so it can only vote.")
        return marks
    for column in columns:
        if (blank := frame[column].isin(BLANKS).to_numpy()).any():
            remedy = "Every row needs a number, not NaN. Predict those rows again."
            raise cell_error(frame, column, name, blank, "is not a prediction", remedy)
    return np.column_stack([numbers(frame, column, name) for column in columns])


def _as_probabilities(values: np.ndarray, task: Task, path: Path) -> np.ndarray:
    target = target_for(task)
    if target.has_heads:
        return np.hstack([_as_probabilities(values[:, p.columns], p.target.task, path) for p in target.parts])
    if not target.has_classes or not len(values):
        return values
    low, high = values.min(), values.max()
    if low >= -_ROUNDING and high <= 1 + _ROUNDING:
        return values if is_order_only(task) else values.clip(0, 1)
    cause = f"{path}: its predictions run from {low:.3g} to {high:.3g}, so they are not probabilities"
    if is_order_only(task) and (not target.one_hot or low >= 0):
        console.warn(f"{cause}. Their ranks are used.")
        return ranks(values)
    if low >= 0:
        raise InputError(f"{cause}.", "Save probabilities between 0 and 1.")
    console.warn(f"{cause}. They are read as logits.")
    total = np.logaddexp.reduce(values, axis=1, keepdims=True) if target.one_hot else np.logaddexp(0, values)
    return np.exp(values - total)
