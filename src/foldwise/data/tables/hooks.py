"""The user's hooks on the tables and on the submission, which see ordinary DataFrames."""

import inspect
import re
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pandas as pd

from foldwise.core import plugins
from foldwise.core.errors import InputError, brief, some
from foldwise.core.missing import MISSING
from foldwise.core.table import Table
from foldwise.data.tables.table import find_ids

TABLES, SUBMISSION = "task.hooks.tables", "task.hooks.submission"
# Only what reads back the same: 007 and a 19-digit id stay text.
_NUMBER = re.compile(r"-?(0|[1-9]\d{0,14})(\.\d+([eE][-+]\d+)?)?")


def tidied(hook: str | None, table: Table, part: str, read: Callable[[str], Table]) -> Table:
    """A hook with a third parameter gets a function that reads any other table under the root."""
    if hook is None:
        return table
    function = plugins.resolve(hook, {}, TABLES)
    others = [lambda path: _typed(read(path).frame)][: len(inspect.signature(function).parameters) > 2]
    frame = _call(function, TABLES, f"on {table.name}", _typed(table.frame), part, *others)
    frame = frame.reset_index() if any(frame.index.names) else frame
    if not frame.columns.is_unique:
        repeated = some(frame.columns[frame.columns.duplicated()])
        raise InputError(f"{TABLES} returned two columns called {repeated}.", "Rename or drop one.")
    text = frame.astype(object).map(str).mask(frame.isna(), "").rename(columns=str).astype(object)
    if frame.index.isin(table.frame.index).all():
        return Table(table.name, text)
    return Table(f"{table.name} after {TABLES}", text.set_axis(range(1, len(text) + 1)))


def shaped(
    hook: str, sample: Table, id_column: str, rows: pd.DataFrame, values: pd.DataFrame
) -> pd.DataFrame:
    """The submission, in the sample's order. `rows` has the test ids, and then their other columns."""
    known = _typed(rows.drop(columns=values.columns, errors="ignore"), rows.columns[:1])
    predictions = pd.concat([known.reset_index(drop=True), values], axis=1)
    given = _typed(sample.frame, [id_column]).reset_index(drop=True)
    frame = _call(plugins.resolve(hook, {}, SUBMISSION), SUBMISSION, "", predictions, given)
    frame = frame.reset_index() if any(frame.index.names) else frame
    if absent := [column for column in sample.columns if column not in frame]:
        raise InputError(
            f"{SUBMISSION} returned no column {some(absent)}, which {sample.name} has.", "Correct the hook."
        )
    ids = frame[id_column].astype(str).to_numpy(object)
    if len(repeated := ids[pd.Index(ids).duplicated()]):
        raise InputError(f"{SUBMISSION} returned several rows for {some(repeated, 3)}.", "Correct the hook.")
    at = find_ids(ids, sample[id_column])
    sample.refuse(id_column, at < 0, f"is not among the rows that {SUBMISSION} returned", "Correct the hook.")
    frame = frame.iloc[at][sample.columns].assign(**{id_column: sample[id_column]})
    broken = (frame.isna() | frame.isin([np.inf, -np.inf])).any(axis=1).to_numpy()
    sample.refuse(id_column, broken, f"gets NaN or infinity from {SUBMISSION}", "Correct the hook.")
    return frame


def _call(function: plugins.Factory, key: str, where: str, *arguments: Any) -> pd.DataFrame:
    try:
        frame = function(*arguments)
    except InputError:
        raise
    except Exception as error:
        raise InputError(
            f"{key} failed {where}".strip() + f" ({brief(error)}).", "Correct the hook."
        ) from error
    if not isinstance(frame, pd.DataFrame):
        raise InputError(f"{key} returned a {type(frame).__name__}.", "It should return a DataFrame.")
    return frame


def _typed(frame: pd.DataFrame, text: Collection[str] = ()) -> pd.DataFrame:
    """Columns of numbers as numbers, and empty cells as NaN."""
    columns = {}
    for name, cells in frame.items():
        if name not in text and all(_NUMBER.fullmatch(cell) for cell in set(cells) - MISSING):
            columns[name] = pd.to_numeric(cells.mask(cells.isin(MISSING)))
        else:
            columns[name] = cells.mask(cells == "")
    return pd.DataFrame(columns, frame.index)
