"""Labels as a table writes them."""

import difflib
import re
import string
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd

from foldwise.core import csv
from foldwise.core.errors import InputError, shortened, some
from foldwise.core.missing import MISSING
from foldwise.core.names import squeezed
from foldwise.core.table import Table, are_numbers, each_distinct, plain

FLAGS = {"0": 0, "1": 1, "false": 0, "true": 1, "no": 0, "yes": 1}
_NEVER_A_CLASS = MISSING - {"NA", "null"}
_LETTERS = set(string.ascii_letters)  # In handwriting, "A" and "a" are two classes.
_SEPARATORS = "|;,"
_MARKUP = re.compile(r"<[^>]*>|&\w+;|\x1b\[[\d;]*m|[\t\n].*", re.S)
_MOST_COMPARED = 300
_LONGEST_NAME = 1_000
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
    separator: str | None = None
    """As the config gives it."""
    from_names: bool = False
    """Whether the labels are the names of folders or files. None is then missing, whatever it spells."""
    warnings: list[str] = field(default_factory=list)
    """Whatever inference had to guess, or found odd."""
    new_label: str | None = None
    scores_labels: bool = False
    """Whether the metric is known to score labels, and not probabilities."""

    @property
    def shown(self) -> set[str]:
        """The placeholders of a sample that has one answer a row."""
        return self.asked.distinct(self.asked.columns[0]) if len(self.asked.columns) == 1 else set()

    def only_name(self, kind: str) -> str:
        """For a kind of task that takes one column."""
        if len(self.names) > 1:
            raise InputError(
                f"task.kind is {kind}, which takes one column, and there are {some(self.names)}.",
                "Set task.target to one of them.",
            )
        return self.names[0]


def are_flags(values: Iterable[str]) -> bool:
    return all(value.lower() in FLAGS for value in values)


def natural_order(names: Iterable[str]) -> tuple[str, ...]:
    """Sorted, with 2 before 10."""
    names = sorted(names)
    return tuple(sorted(names, key=lambda name: csv.as_numbers([name])[0]) if are_numbers(names) else names)


def names_in(text: str, separator: str = " ") -> list[str]:
    pattern = re.escape(separator.strip()) or rf"[\s{_SEPARATORS}]+"
    return [plain(name) for part in re.split(pattern, text) if (name := part.strip())]


def separator_in(cells: Iterable[str]) -> str | None:
    """The bar, semicolon or comma that these lists use, with its space if they always write one."""
    text = "\n".join(cells)
    mark = next((mark for mark in _SEPARATORS if mark in text), None)
    return mark and (f"{mark} " if text.count(mark) == text.count(f"{mark} ") else mark)


def separator_of(columns: LabelColumns) -> str:
    if columns.separator:
        return columns.separator
    known = set(columns.declared)
    cells = set(columns.table[columns.names[0]]) - known
    shown = set(columns.asked[columns.asked.columns[0]]) - known if len(columns.asked.columns) == 1 else set()
    if known and all(known.issuperset(names_in(text)) for text in cells) and not separator_in(cells):
        return " "
    if not (separator := separator_in(cells)):
        # The sample may show the separator that a table of single labels cannot.
        spaced = {word for text in cells if " " in text for word in text.split()}
        return " " if spaced & cells else separator_in(shown) or " "
    names = {name for text in cells for name in names_in(text, separator)}
    mixed = (name for name in names - known if separator_in([name]) and names.issuperset(names_in(name)))
    return " " if any(mixed) else separator


def require_labels(columns: LabelColumns, allowed: Iterable[str] = ()) -> None:
    table, column = columns.table, columns.names[0]
    missing = table.frame[column].isin(_NEVER_A_CLASS.difference(allowed)).to_numpy()
    remedy = "Fill it in, or remove the row."
    if (table[column][missing] != "").any():
        remedy += " If that is a class's real name, list every class in task.classes."
    table.refuse(column, missing & (not columns.from_names), "is not a label", remedy)


def require_short_names(names: Iterable[str], columns: LabelColumns) -> None:
    """A class's name heads a column in every file of predictions, and is in every record."""
    if len(name := max(names, key=len, default="")) > _LONGEST_NAME:
        cause = f"is too long for a class's name, which may have {_LONGEST_NAME:,} characters"
        table, column = columns.table, columns.names[0]
        remedy = "Shorten it, or look for a quote that is never closed."
        table.refuse(column, table.frame[column].str.contains(name, regex=False).to_numpy(), cause, remedy)
        raise InputError(f'"{shortened(name)}" {cause}.', remedy)


def found_classes(columns: LabelColumns) -> tuple[str, ...]:
    """The labels in a column, unless some of them look like slips of the hand."""
    table, column = columns.table, columns.names[0]
    require_labels(columns)
    values = each_distinct(plain, table[column])
    counts = Counter(values)
    words = [name for name in counts if not are_numbers([name])]
    if sum(counts[name] for name in words) <= len(values) / 20:
        table.refuse(column, pd.Index(values).isin(words), "is not a number like the other labels", _OR_LIST)
    require_short_names(counts, columns)
    _refuse_respellings(table, column, counts, lambda text: [plain(text)])
    _warn_of_strays(columns, counts, lambda text: [plain(text)])
    return natural_order(counts)


def found_names(columns: LabelColumns, separator: str) -> tuple[str, ...]:
    """The same for a column that lists several labels a row, or none."""
    table, column, split = columns.table, columns.names[0], partial(names_in, separator=separator)
    require_labels(columns, allowed=[""])
    counts = Counter(name for text in table[column] for name in split(text))
    table.refuse(column, np.full(len(table), not counts), "", "Check task.target.")
    require_short_names(counts, columns)
    _refuse_respellings(table, column, counts, split)
    _warn_of_strays(columns, counts, split)
    return natural_order(counts)


def _warn_of_strays(columns: LabelColumns, counts: Counter[str], split: Callable[[str], list[str]]) -> None:
    """Of rare labels that are a common one but for punctuation, markup or a letter. They may be real."""
    table, column = columns.table, columns.names[0]
    common = {squeezed(name): name for name, _ in reversed(counts.most_common())}
    strays = {}
    for name, count in counts.items():
        other = common.get(squeezed(_MARKUP.sub("", name)), name)
        if other == name and count <= 2 and len(counts) <= _MOST_COMPARED and not re.search(r"\d", name):
            usual = [known for known in counts if counts[known] >= 5 * count]
            other = next(iter(difflib.get_close_matches(name, usual, n=1, cutoff=0.8)), name)
        is_punctuation = name.strip(".,;:'\"`?") == other
        if other != name and (is_punctuation or counts[other] >= 5 * count) and not are_numbers([name]):
            strays[name] = other
    for name, other in list(strays.items())[:5]:
        row = next(line for line, text in table.frame[column].items() if name in split(text))
        columns.warnings.append(
            f'{table.name}, row {row}: "{name}" ({counts[name]:,} of {len(table):,} rows) is learned as a '
            f'class of its own, beside "{other}". If it is a slip, correct it or use task.remap. If not, '
            "list every class in task.classes."
        )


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
