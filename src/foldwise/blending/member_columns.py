"""Tell a file's predictions from the labels, folds, row numbers and metadata that stand beside them."""

import re
from collections.abc import Callable, Collection, Sequence

import numpy as np
import pandas as pd

from foldwise.artifacts.task import Task
from foldwise.blending.member_ids import ROW_NUMBERS
from foldwise.core.csv import as_numbers
from foldwise.core.errors import InputError, some

FOLD = re.compile(r"(k|cv|val|valid)?[ _-]?folds?[ _-]?(id|idx|index|no|num|number)?|cv|split", re.IGNORECASE)
BLANKS = ("", "nan", "NaN", "NAN", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "None")
_PREDICTION = re.compile(r"pred|prob|oof|score|logit|y_?hat|output|(?<![a-z])p(?![a-z])")
_TRUTH = re.compile(r"true|truth|actual|(?<![a-z])gt(?![a-z])")
_SAMPLE = 2000


def prediction_columns(
    frame: pd.DataFrame, name: str, task: Task, labels: np.ndarray | None, metadata: Collection[str]
) -> list[str]:
    """One column an output, in the outputs' order, or else one column of class names.

    `frame` holds no id column. `labels` are its rows' true labels, or None for a test file.
    """
    step = max(len(frame) // _SAMPLE, 1)
    frame, labels = frame.iloc[::step], None if labels is None else labels[::step]
    numeric = {column: _as_numbers(frame[column]) for column in frame}
    wanted = [
        column
        for column in frame
        if column in task.outputs or not (_is_bookkeeping(column, task) or column in metadata)
        if _says(_PREDICTION, column, task)
        or not _copies_labels(frame[column], numeric[column], task, labels)
    ]
    values = {column: found for column in wanted if (found := numeric[column]) is not None}
    columns = _narrowed(values, task)
    if (
        task.kind == "binary"
        and len(columns) == 2
        and np.allclose(sum(map(values.__getitem__, columns)), 1, atol=0.01)
    ):
        return _positive_class(columns, name, task)
    if len(columns) == len(task.outputs):
        return _in_order(columns, task.outputs)
    spelled = [column for column in wanted if spelled_classes(frame[column], task) is not None]
    if len(columns) < len(task.outputs) and len(spelled) == 1:
        return spelled
    raise _undecided(name, task, columns or spelled)


def spelled_classes(cells: pd.Series, task: Task) -> np.ndarray | None:
    """0 and 1 for a column of class names, as a submission has. None if it holds anything else."""
    if len(task.outputs) == 1 or task.kind == "regression":
        return None
    codes, texts = pd.factorize(cells)
    names = [text.split() if task.kind == "multilabel" else [text.removesuffix(".0")] for text in texts]
    if not set(task.outputs).issuperset(name for row in names for name in row):
        return None
    return np.array([[output in row for output in task.outputs] for row in names], np.float64)[codes]


def _narrowed(values: dict[str, np.ndarray], task: Task) -> list[str]:
    """Apply each sign of being a prediction in turn, unless it would leave too few columns."""
    signs: list[Callable[[str], object]] = [
        lambda column: _says(_PREDICTION, column, task),
        lambda column: (values[column] != np.rint(values[column])).any(),
    ]
    if task.kind != "regression":
        signs = [signs[1], lambda column: not (np.abs(values[column] - 0.5) > 0.501).any(), signs[0]]
    columns, needed = list(values), len(task.outputs)
    for sign in (*signs, lambda column: _mentions_output(column, task)):
        if len(kept := [column for column in columns if sign(column)]) >= needed:
            columns = kept
    families: dict[str, list[str]] = {}
    for column in columns:
        families.setdefault(re.sub(r"\d+$", "", column), []).append(column)
    whole = [family for family in families.values() if len(family) == needed]
    return whole[0] if len(whole) == 1 and needed > 1 else columns


def _in_order(columns: list[str], outputs: Sequence[str]) -> list[str]:
    """By the outputs' names, else by the columns' numbers, else as the file has them."""
    longest_first = sorted(outputs, key=len, reverse=True)
    named = {next((output for output in longest_first if _mentions(c, output)), None): c for c in columns}
    if named.keys() == set(outputs):
        return [named[output] for output in outputs]
    return _numbered(columns) or columns


def _positive_class(pair: list[str], name: str, task: Task) -> list[str]:
    """Of two columns that add up to 1, the second class's, if their names tell which that is."""
    for classes in (task.classes, ("0", "1"), ("neg", "pos"), ("negative", "positive")):
        if classes and all(any(_mentions(column, one) for column in pair) for one in classes):
            return _in_order(pair, classes)[1:]
    raise _undecided(name, task, pair)


def _numbered(columns: list[str]) -> list[str] | None:
    numbers = [re.findall(r"\d+", column) for column in columns]
    if not all(numbers):
        return None
    return [column for _, column in sorted(zip([[*map(int, n)] for n in numbers], columns, strict=True))]


def _words(text: str) -> str:
    words = re.findall(r"[^\W\d_]+|\d+", text.casefold())
    return f" {' '.join(words)} "


def _mentions(column: str, output: str) -> bool:
    return _words(output) in _words(column)


def _mentions_output(column: str, task: Task) -> bool:
    return any(_mentions(column, output) for output in task.outputs)


def _is_bookkeeping(column: str, task: Task) -> bool:
    return bool(ROW_NUMBERS.fullmatch(column) or FOLD.fullmatch(column)) or _says(_TRUTH, column, task)


def _says(words: re.Pattern[str], column: str, task: Task) -> bool:
    """Whether the name holds one of `words` of its own accord: a target may well be called "score"."""
    taken = " ".join((*task.outputs, *task.targets)).casefold()
    return any(word not in words.findall(taken) for word in words.findall(column.casefold()))


def _as_numbers(cells: pd.Series) -> np.ndarray | None:
    """None for text. A column of NaN counts as numbers, so that it is refused and not passed over."""
    values = as_numbers(cells)
    return None if (np.isnan(values) & ~cells.isin(BLANKS)).mean() > 0.5 else values


def _copies_labels(
    cells: pd.Series, values: np.ndarray | None, task: Task, labels: np.ndarray | None
) -> bool:
    if labels is None:
        return False
    if (marks := spelled_classes(cells, task)) is not None and np.array_equal(marks, labels):
        return True
    return values is not None and bool(np.isclose(values[:, None], labels, atol=1e-6).all(axis=0).any())


def _undecided(name: str, task: Task, columns: list[str]) -> InputError:
    count = len(task.outputs)
    needed = f"the task needs {count} (for {some(task.outputs)})"
    if len(columns) < count:
        return InputError(
            f"{name}: besides ids, folds and true labels it has {some(columns) or 'nothing'}, and {needed}.",
            "Save a column of predictions for each output.",
        )
    return InputError(
        f"{name}: any of the columns {some(columns, 12)} could be predictions, and {needed}.",
        f"Name them in the member: {{oof: FILE, test: FILE, columns: [{some(columns[:count])}]}}.",
    )
