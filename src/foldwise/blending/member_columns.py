"""In anyone's prediction file, find the ids, and tell the predictions from whatever stands beside them."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from foldwise.artifacts.task import Task
from foldwise.core.csv import as_numbers
from foldwise.core.errors import InputError, some
from foldwise.targets import target_for
from foldwise.targets.base import Target

_ROW_NUMBERS = re.compile(r"(unnamed.*|index|idx|level_0|row(_?(number|no|num))?|)", re.IGNORECASE)
"""What a saved row counter is called."""
_SPELLING = r"^.*[/\\]|\.(?:jpe?g|png|dcm|tiff?|webp|bmp|0+)$"
_ID_ROWS, _VALUE_ROWS = 200, 2000
"""How many rows are looked at, to judge a column."""
FOLD = re.compile(r"(k|cv|val|valid)?[ _-]?folds?[ _-]?(id|idx|index|no|num|number)?|cv|split", re.IGNORECASE)
BLANKS = ("", "nan", "NaN", "NAN", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL", "None")
_PREDICTION = re.compile(r"pred|prob|oof|score|logit|y_?hat|output|(?<![a-z])p(?![a-z])")
_TRUTH = re.compile(r"true|truth|actual|(?<![a-z])gt(?![a-z])")


def locate_rows(
    frame: pd.DataFrame, name: str, column: str, known: np.ndarray, part: str
) -> tuple[str, np.ndarray]:
    """The id column, and where each row stands in `known` (-1 for an id that is not there).

    `column` is what the task calls its ids, and `part` what `known` is, for messages.
    """
    lookup = _Lookup(known)
    if column not in frame:
        column = _likeliest_column(frame, name, column, lookup, part)
    ids = frame[column]
    if (ids == "").any():
        raise InputError(
            f'{name}, row {ids.index[ids == ""][0]}: "{column}" is empty.', "Give every row its id."
        )
    at = lookup.find(ids)
    if (at < 0).all():
        raise InputError(
            f'{name}: none of its ids in "{column}" ({some(ids, 2)}) is a {part} id ({some(known[:2])}).',
            "Check that the oof and test files are not swapped, and that they are from this competition.",
        )
    _refuse_repeats(ids[at >= 0], at[at >= 0], name)
    return column, at


class _Lookup:
    """Ids as the tables write them, or else without folder, extension, leading zeros or a final ".0"."""

    def __init__(self, known: np.ndarray) -> None:
        self.exact = pd.Index(known)

    @cached_property
    def _loose(self) -> pd.Series:
        bare = _bare(self.exact.to_series())
        return pd.Series(np.arange(len(bare)), bare)[~bare.duplicated(keep=False).to_numpy()]

    def find(self, ids: pd.Series) -> np.ndarray:
        at = self.exact.get_indexer(ids)
        if (missed := at < 0).any():
            at[missed] = self._loose.reindex(_bare(ids[missed]), fill_value=-1)
        return at


def _bare(ids: pd.Series) -> pd.Series:
    return ids.str.replace(_SPELLING, "", regex=True, case=False).str.replace(r"^0+(?=\d+$)", "", regex=True)


def _likeliest_column(frame: pd.DataFrame, name: str, expected: str, lookup: _Lookup, part: str) -> str:
    sample = frame.iloc[:: max(len(frame) // _ID_ROWS, 1)]
    found = {
        column: len(set(lookup.find(sample[column])) - {-1})
        for column in frame
        if not _counts_rows(frame[column], column)
    }
    best = max(found, key=found.__getitem__, default=None)
    if best is None or found[best] < max(min(len(sample), len(lookup.exact)) / 4, 1):
        raise InputError(
            f"{name} has no column of {part} ids, such as {lookup.exact[0]} (it has: {some(frame, 8)}).",
            f'Add a column "{expected}". Members are joined by id, never by position.',
        )
    return best


def _counts_rows(cells: pd.Series, column: str) -> bool:
    """Where ids are whole numbers, a row counter would pass for them."""
    if "id" in re.split(r"[\W_]+", column.lower()) or not cells.head(_ID_ROWS).str.isdigit().all():
        return False
    steps = pd.to_numeric(cells, errors="coerce").diff().iloc[1:]
    return bool(_ROW_NUMBERS.fullmatch(column) or (cells.iloc[0] in ("0", "1") and (steps == 1).all()))


def _refuse_repeats(ids: pd.Series, at: np.ndarray, name: str) -> None:
    again = pd.Index(at).duplicated()
    if again.any():
        first, second = ids.index[at == at[again][0]][:2]
        raise InputError(
            f'{name}, rows {first} and {second}: id "{ids[second]}" is repeated ({again.sum():,} in all).',
            "Keep one row an id. Average the rows first if they are folds, seeds or views of one image.",
        )


def prediction_columns(
    frame: pd.DataFrame, name: str, task: Task, labels: np.ndarray | None, metadata: Collection[str]
) -> list[str]:
    """One column an output, in the outputs' order, or else one column of class names.

    `frame` holds no id column. `labels` are its rows' true labels, or None for a test file.
    """
    target, step = target_for(task), max(len(frame) // _VALUE_ROWS, 1)
    frame, labels = frame.iloc[::step], None if labels is None else labels[::step]
    numeric = {column: _as_numbers(frame[column]) for column in frame}
    wanted = [
        column
        for column in frame
        if column in task.outputs or not (_is_bookkeeping(column, task) or column in metadata)
        if _says(_PREDICTION, column, task)
        or not _copies_labels(frame[column], numeric[column], target, labels)
    ]
    values = {column: found for column in wanted if (found := numeric[column]) is not None}
    columns = _narrowed(values, task)
    is_pair = len(task.outputs) < len(columns) == len(target.class_names)
    if is_pair and np.allclose(sum(values[column] for column in columns), 1, atol=0.01):
        return _positive_class(columns, name, task)
    if len(columns) == len(task.outputs):
        return _in_order(columns, task.outputs)
    spelled = [column for column in wanted if target.spelled(frame[column]) is not None]
    if len(columns) < len(task.outputs) and len(spelled) == 1:
        return spelled
    raise _undecided(name, task, columns or spelled)


def _narrowed(values: dict[str, np.ndarray], task: Task) -> list[str]:
    """Apply each sign of being a prediction in turn, unless it would leave too few columns."""
    signs: list[Callable[[str], object]] = [
        lambda column: _says(_PREDICTION, column, task),
        lambda column: (values[column] != np.rint(values[column])).any(),
    ]
    if target_for(task).has_classes:
        signs = [signs[1], lambda column: not (np.abs(values[column] - 0.5) > 0.501).any(), signs[0]]
    columns, needed = list(values), len(task.outputs)
    for sign in (*signs, lambda column: any(_mentions(column, output) for output in task.outputs)):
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


def _is_bookkeeping(column: str, task: Task) -> bool:
    return bool(_ROW_NUMBERS.fullmatch(column) or FOLD.fullmatch(column)) or _says(_TRUTH, column, task)


def _says(words: re.Pattern[str], column: str, task: Task) -> bool:
    """Whether the name holds one of `words` of its own accord: a target may well be called "score"."""
    taken = " ".join((*task.outputs, *task.targets)).casefold()
    return any(word not in words.findall(taken) for word in words.findall(column.casefold()))


def _as_numbers(cells: pd.Series) -> np.ndarray | None:
    """None for text. A column of NaN counts as numbers, so that it is refused and not passed over."""
    values = as_numbers(cells)
    return None if (np.isnan(values) & ~cells.isin(BLANKS)).mean() > 0.5 else values


def _copies_labels(
    cells: pd.Series, values: np.ndarray | None, target: Target, labels: np.ndarray | None
) -> bool:
    if labels is None:
        return False
    if (marks := target.spelled(cells)) is not None and np.array_equal(marks, labels):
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
