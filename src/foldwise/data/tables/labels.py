"""Labels as a table writes them, turned into the array that a Task describes."""

import re
import string
from collections import Counter
from collections.abc import Callable, Iterable, Sequence

import numpy as np
import pandas as pd

from foldwise.artifacts.task import Task
from foldwise.core import csv
from foldwise.core.errors import InputError, some
from foldwise.data.tables.table import MISSING, Table, each_distinct, plain

FLAGS = {"0": 0, "1": 1, "false": 0, "true": 1, "no": 0, "yes": 1}
_NEVER_A_CLASS = MISSING - {"NA", "null"}
_LETTERS = set(string.ascii_letters)  # In handwriting, "A" and "a" are two classes.
_OR_LIST = "Correct it, or list every class in task.classes."
_FILL_IN = "Fill it in, or remove the row."


def distinct(table: Table, column: str) -> set[str]:
    return {plain(text) for text in pd.unique(table[column])}


def are_flags(values: Iterable[str]) -> bool:
    return all(value.lower() in FLAGS for value in values)


def are_numbers(values: Iterable[str]) -> bool:
    return bool(np.isfinite(csv.as_numbers(values)).all())


def natural_order(names: Iterable[str]) -> tuple[str, ...]:
    """Sorted, with 2 before 10."""
    names = sorted(names)
    return tuple(sorted(names, key=lambda name: csv.as_numbers([name])[0]) if are_numbers(names) else names)


def names_in(text: str) -> list[str]:
    return [plain(name) for name in re.split(r"[\s,;|]+", plain(text)) if name]


def require_labels(table: Table, column: str) -> None:
    table.refuse(column, table.frame[column].isin(_NEVER_A_CLASS).to_numpy(), "is not a label", _FILL_IN)


def found_classes(table: Table, column: str) -> tuple[str, ...]:
    """The labels in a column, unless some of them look like slips of the hand."""
    require_labels(table, column)
    values = each_distinct(plain, table[column])
    counts = Counter(values)
    words = [name for name in counts if not are_numbers([name])]
    if sum(counts[name] for name in words) <= len(values) / 20:
        table.refuse(column, pd.Index(values).isin(words), "is not a number like the other labels", _OR_LIST)
    _refuse_respellings(table, column, counts, lambda text: [plain(text)])
    return natural_order(counts)


def found_names(table: Table, column: str) -> tuple[str, ...]:
    """The same for a column that lists several labels a row, or none."""
    table.refuse(
        column, table.frame[column].isin(_NEVER_A_CLASS - {""}).to_numpy(), "is not a label", _FILL_IN
    )
    counts = Counter(name for text in table[column] for name in names_in(text))
    table.refuse(column, np.full(len(table), not counts), "", "Check task.target.")
    _refuse_respellings(table, column, counts, names_in)
    return natural_order(counts)


def _refuse_respellings(
    table: Table, column: str, counts: Counter[str], split: Callable[[str], list[str]]
) -> None:
    usual = {csv.spelling(name): name for name, _ in reversed(counts.most_common())}
    for name in counts:
        other = usual[csv.spelling(name)]
        if name != other and name not in _LETTERS:
            wrong = np.array([name in split(text) for text in table[column]])
            table.refuse(column, wrong, f'differs from "{other}" only in case, spaces or encoding', _OR_LIST)


def flags(table: Table, column: str, remedy: str = "Correct it.") -> np.ndarray:
    values = each_distinct(lambda text: FLAGS.get(plain(text).lower(), -1), table[column], np.float32)
    table.refuse(column, values < 0, "is not 0 or 1", remedy)
    return values


def encode(table: Table, task: Task, remedy: str) -> np.ndarray:
    """float32 (rows, outputs). `remedy` is for a label outside the classes."""
    column = task.targets[0]
    if task.kind == "regression":
        return np.stack([csv.numbers(table.frame, t, table.name) for t in task.targets], 1).astype(np.float32)
    if task.encoding == "names":
        return _named(table, column, task.outputs, remedy)
    if task.kind == "multiclass" and task.encoding == "column":
        labels = np.zeros((len(table), len(task.outputs)), np.float32)
        labels[np.arange(len(table)), _class_numbers(table, column, task.outputs, remedy)] = 1
        return labels
    if task.classes:
        return _class_numbers(table, column, task.classes, remedy)[:, None].astype(np.float32)
    labels = np.stack([flags(table, target, remedy) for target in task.targets], 1)
    if task.kind == "multiclass" and (wrong := labels.sum(1) != 1).any():
        raise InputError(
            f"{table.name}, row {table.frame.index[wrong].min()}: a multiclass row needs exactly one 1 among "
            f"{some(task.targets)} ({wrong.sum():,} of {len(table):,} rows do not have that).",
            "Correct it, or set task.kind=multilabel.",
        )
    return labels


def _class_numbers(table: Table, column: str, classes: Sequence[str], remedy: str) -> np.ndarray:
    number = {name: at for at, name in enumerate(classes)}
    found = each_distinct(lambda text: number.get(plain(text), -1), table[column], np.int64)
    table.refuse(column, found < 0, f"is not one of the classes, {some(classes, 12)}", remedy)
    return found


def _named(table: Table, column: str, outputs: Sequence[str], remedy: str) -> np.ndarray:
    number = {name: at for at, name in enumerate(outputs)}
    codes, texts = pd.factorize(table[column])
    labels = np.zeros((len(texts), len(outputs) + 1), np.float32)  # The last column collects unknown names.
    for row, text in enumerate(texts):
        labels[row, [number.get(name, -1) for name in names_in(text)]] = 1
    table.refuse(
        column, labels[codes, -1] > 0, f"has a name outside the classes, {some(outputs, 12)}", remedy
    )
    return labels[codes, :-1]
