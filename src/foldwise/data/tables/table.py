"""A table with its name, and the cleaning that every labelled table gets."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Self

import numpy as np
import pandas as pd

from foldwise.config.task import Remap
from foldwise.core import csv
from foldwise.core.errors import InputError, suggest
from foldwise.data.readers.matching import stem
from foldwise.data.storage import Root

MISSING = frozenset(("", "nan", "NaN", "NAN", "NA", "N/A", "n/a", "#N/A", "<NA>", "null", "NULL"))
# A comma before three zeros may separate thousands. An exponent needs its sign: 12e45 is a hexadecimal id.
_NUMBER = re.compile(r"-?\d+(\.0+|,00?|([.,]\d+)?[eE][-+]\d\d?)")


@dataclass(frozen=True)
class Table:
    name: str
    frame: pd.DataFrame
    """Text, indexed by line in the file."""

    @classmethod
    def read(cls, root: Root, path: str, key: str, expect: Sequence[str] = (), respell: bool = True) -> Self:
        """The table at `path` under `root`, which the config's `key` names."""
        if path.endswith(".csv.zip") and len(inside := root.list(path)) == 1:
            path = f"{path}/{inside[0]}"
        if not root.exists(path) or root.is_dir(path):
            tables = [name for name in root.list() if name.lower().endswith(".csv")]
            raise InputError(
                f"{root.show(path)}: there is no such table ({key}).",
                suggest(path, tables) if tables else "Check task.root: it holds no CSV file.",
            )
        return cls(path, csv.read_table(root.read(path), path, expect, respell=respell))

    @property
    def columns(self) -> list[str]:
        return list(self.frame.columns)

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, column: str) -> np.ndarray:
        return self.frame[column].to_numpy(object)

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, frame=self.frame.iloc[rows])

    def with_column(self, column: str, values: np.ndarray) -> Self:
        frame = self.frame.copy(deep=False)
        frame[column] = pd.Series(values, frame.index, object)
        return replace(self, frame=frame)

    def require(self, column: str, key: str) -> None:
        csv.require_column(self.frame, column, self.name, key)

    def refuse(self, column: str, wrong: np.ndarray, cause: str, remedy: str) -> None:
        """Raise if any row is `wrong`."""
        if wrong.any():
            raise csv.cell_error(self.frame, column, self.name, wrong, cause, remedy)


def each_distinct(function: Callable[[str], object], texts: np.ndarray, dtype: type = object) -> np.ndarray:
    """`function` of each text, called once for each distinct one."""
    codes, distinct = pd.factorize(texts)
    return np.array([function(text) for text in distinct], dtype)[codes]


def plain(text: str) -> str:
    """1.0 and 1.0e+00 as 1, which is how pandas, NumPy and spreadsheets often write it."""
    if _NUMBER.fullmatch(text) and (number := Decimal(text.replace(",", "."))) == int(number):
        return str(int(number))
    return text


def stems(ids: Iterable[str]) -> np.ndarray:
    """Ids without their extension, to join tables that differ in writing it."""
    return np.array([stem(text) if "." in text else text for text in ids], object)


def find_ids(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each of `wanted` first is in `known`, with or without its extension; -1 if it is not there."""
    at = _first_places(known, wanted)
    if (lost := at < 0).any():
        at[lost] = _first_places(stems(known), stems(wanted[lost]))
    return at


def _first_places(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    first = np.flatnonzero(~pd.Index(known).duplicated())
    return np.append(first, -1)[pd.Index(known[first]).get_indexer(wanted)]


def remapped(table: Table, remap: Remap, key: str, targets: Sequence[str]) -> Table:
    """Replace values, and drop the rows whose label is replaced by null."""
    for column, changes in remap.items():
        table.require(column, key)
        values = _replaced(table[column], changes)
        null = pd.isna(values)
        table = table.with_column(column, np.where(null, "", values))
        if column in targets:
            table = table.take(np.flatnonzero(~null))
    return table


def _replaced(values: np.ndarray, changes: dict[str, str | None]) -> np.ndarray:
    new = {plain(old): value for old, value in changes.items()}
    return each_distinct(lambda text: new.get(plain(text), new.get("*", text) if text else text), values)
