"""Labels as a table writes them."""

import re
import string
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from foldwise.core import csv
from foldwise.core.errors import some
from foldwise.core.table import MISSING, Table, are_numbers, each_distinct, plain

FLAGS = {"0": 0, "1": 1, "false": 0, "true": 1, "no": 0, "yes": 1}
_NEVER_A_CLASS = MISSING - {"NA", "null"}
_LETTERS = set(string.ascii_letters)  # In handwriting, "A" and "a" are two classes.
_OR_LIST = "Correct it, or list every class in task.classes."


@dataclass(frozen=True)
class LabelColumns:
    """What there is to go on, before the task is known."""

    table: Table
    names: tuple[str, ...]
    declared: tuple[str, ...]
    """The classes that the config lists."""
    asked: Table
    """The sample submission without its ids."""


def are_flags(values: Iterable[str]) -> bool:
    return all(value.lower() in FLAGS for value in values)


def natural_order(names: Iterable[str]) -> tuple[str, ...]:
    """Sorted, with 2 before 10."""
    names = sorted(names)
    return tuple(sorted(names, key=lambda name: csv.as_numbers([name])[0]) if are_numbers(names) else names)


def names_in(text: str) -> list[str]:
    return [plain(name) for name in re.split(r"[\s,;|]+", plain(text)) if name]


def require_labels(table: Table, column: str, allowed: Iterable[str] = ()) -> None:
    missing = table.frame[column].isin(_NEVER_A_CLASS.difference(allowed)).to_numpy()
    table.refuse(column, missing, "is not a label", "Fill it in, or remove the row.")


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
    require_labels(table, column, allowed=[""])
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


def class_numbers(table: Table, column: str, classes: Sequence[str], remedy: str) -> np.ndarray:
    number = {name: at for at, name in enumerate(classes)}
    found = each_distinct(lambda text: number.get(plain(text), -1), table[column], np.int64)
    table.refuse(column, found < 0, f"is not one of the classes, {some(classes, 12)}", remedy)
    return found
