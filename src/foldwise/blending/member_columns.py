"""In anyone's prediction file, find the ids, and tell the predictions from whatever stands beside them."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import cached_property

import numpy as np
import pandas as pd

from foldwise.artifacts.task import Task
from foldwise.core.csv import as_numbers, spelling
from foldwise.core.errors import InputError, some
from foldwise.core.names import match, places, squeezed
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
    outputs, sums = set(task.outputs), None if labels is None else labels.sum(axis=0, dtype=np.float64)
    predicts, is_true = _saying(_PREDICTION, task), _saying(_TRUTH, task)
    wanted = [
        column
        for column in frame
        if column in outputs or not (_is_bookkeeping(column) or is_true(column) or column in metadata)
        if predicts(column) or not _copies_labels(frame[column], numeric[column], target, labels, sums)
    ]
    values = {column: found for column in wanted if (found := numeric[column]) is not None}
    if len(outputs) > 1 and outputs <= values.keys() and any(_has_fractions(values[c]) for c in outputs):
        return list(task.outputs)
    columns = _narrowed(values, task)
    is_pair = len(task.outputs) < len(columns) == len(target.class_names)
    if is_pair and np.allclose(sum(values[column] for column in columns), 1, atol=0.01):
        return _positive_class(columns, name, task)
    if len(columns) == len(task.outputs):
        return _in_order(columns, task.outputs, name)
    spelled = [column for column in wanted if target.spelled(frame[column]) is not None]
    if len(columns) < len(task.outputs) and len(spelled) == 1:
        return spelled
    raise _undecided(name, task, columns or spelled)


def _narrowed(values: dict[str, np.ndarray], task: Task) -> list[str]:
    """Apply each sign of being a prediction in turn, unless it would leave too few columns."""
    signs: list[Callable[[str], object]] = [
        _saying(_PREDICTION, task),
        lambda column: _has_fractions(values[column]),
    ]
    if target_for(task).has_classes:
        signs = [signs[1], lambda column: not (np.abs(values[column] - 0.5) > 0.501).any(), signs[0]]
    columns, needed = list(values), len(task.outputs)
    for sign in (*signs, _mentioning(task.outputs)):
        if len(kept := [column for column in columns if sign(column)]) >= needed:
            columns = kept
    families: dict[str, list[str]] = {}
    for column in columns:
        families.setdefault(re.sub(r"\d+$", "", column), []).append(column)
    whole = [family for family in families.values() if len(family) == needed]
    return whole[0] if len(whole) == 1 and needed > 1 else columns


def _has_fractions(values: np.ndarray) -> bool:
    return bool((values != np.rint(values)).any())


def _in_order(columns: list[str], outputs: Sequence[str], name: str) -> list[str]:
    """By the outputs' names, else by the columns' numbers, else as the file has them."""
    if named := _by_name(columns, outputs):
        return named
    ordered, mentioned = _numbered(columns) or columns, _mentioning(outputs)
    exact = places(ordered, outputs, spelling, squeezed)
    for at, column in enumerate(ordered):
        others = {exact[at]} - {-1} or mentioned(column)
        # Columns that count from 1 are not named after classes that count from 0.
        if others - {at} and not all(outputs[other].isdigit() for other in others):
            raise InputError(
                f"{name}: cannot tell which of the columns {some(columns, 12)} is for which of "
                f"{some(outputs, 12)}.",
                "Give the columns the classes' exact names, or list them in that order in the member: "
                "{oof: FILE, test: FILE, columns: [...]}.",
            )
    return ordered


def _by_name(columns: list[str], outputs: Sequence[str]) -> list[str] | None:
    mentioned = _mentioning(outputs)
    found = match(columns, outputs) or [min(at) if len(at := mentioned(c)) == 1 else -1 for c in columns]
    named = dict(zip(found, columns, strict=True))
    return [named[at] for at in range(len(outputs))] if named.keys() == set(range(len(outputs))) else None


def _positive_class(pair: list[str], name: str, task: Task) -> list[str]:
    """Of two columns that add up to 1, the second class's, if their names tell which that is."""
    for classes in (task.classes, ("0", "1"), ("neg", "pos"), ("negative", "positive")):
        if classes and (named := _by_name(pair, classes)):
            return named[1:]
    raise _undecided(name, task, pair)


def _numbered(columns: list[str]) -> list[str] | None:
    numbers = [re.findall(r"\d+", column) for column in columns]
    if not all(numbers):
        return None
    return [column for _, column in sorted(zip([[*map(int, n)] for n in numbers], columns, strict=True))]


def _mentioning(outputs: Sequence[str]) -> Callable[[str], set[int]]:
    """A function that gives the outputs whose words a column's name holds: those with the most words."""
    spelt: dict[tuple[str, ...], set[int]] = {}
    for at, output in enumerate(outputs):
        spelt.setdefault(_words(output), set()).add(at)

    def mentioned(column: str) -> set[int]:
        parts = _words(column)
        for size in range(len(parts), 0, -1):
            runs = (parts[start : start + size] for start in range(len(parts) - size + 1))
            if found := {at for run in runs for at in spelt.get(run, ())}:
                return found
        return set()

    return mentioned


def _words(text: str) -> tuple[str, ...]:
    return tuple(re.findall(r"[^\W\d_]+|\d+", text.casefold()))


def _is_bookkeeping(column: str) -> bool:
    return bool(_ROW_NUMBERS.fullmatch(column) or FOLD.fullmatch(column))


def _saying(words: re.Pattern[str], task: Task) -> Callable[[str], bool]:
    """Whether a name holds one of `words` of its own accord: a target may well be called "score"."""
    taken = set(words.findall(" ".join((*task.outputs, *task.targets)).casefold()))
    return lambda column: not taken.issuperset(words.findall(column.casefold()))


def _as_numbers(cells: pd.Series) -> np.ndarray | None:
    """None for text. A column of NaN counts as numbers, so that it is refused and not passed over."""
    values = as_numbers(cells)
    return None if (np.isnan(values) & ~cells.isin(BLANKS)).mean() > 0.5 else values


def _copies_labels(
    cells: pd.Series,
    values: np.ndarray | None,
    target: Target,
    labels: np.ndarray | None,
    sums: np.ndarray | None,
) -> bool:
    """`sums` are the labels' by column, which leave few columns to compare."""
    if labels is None or sums is None:
        return False
    if (marks := target.spelled(cells)) is not None and np.array_equal(marks, labels):
        return True
    if values is None:
        return False
    near = np.abs(sums - values.sum()) <= 2e-6 * len(values) + 2e-5 * np.abs(values).sum()
    near &= np.isclose(values.max(), labels[values.argmax()], atol=1e-6)
    return bool(np.isclose(values[:, None], labels[:, near], atol=1e-6).all(axis=0).any())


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
