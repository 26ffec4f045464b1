"""A table of text with its name, and what its cells may spell."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Self

import numpy as np
import pandas as pd

from foldwise.core import csv
from foldwise.core.errors import InputError

# A comma before three zeros may separate thousands. An exponent needs its sign: 12e45 is a hexadecimal id.
_NUMBER = re.compile(r"-?\d+(\.0+|,00?|([.,]\d+)?[eE][-+]\d\d?)")


@dataclass(frozen=True)
class Table:
    name: str
    frame: pd.DataFrame
    """Text, indexed by line in the file."""

    @property
    def columns(self) -> list[str]:
        return list(self.frame.columns)

    def __len__(self) -> int:
        return len(self.frame)

    def __getitem__(self, column: str) -> np.ndarray:
        return self.frame[column].to_numpy(object)

    def distinct(self, column: str) -> set[str]:
        return {plain(text) for text in self.frame[column].unique()}

    def take(self, rows: np.ndarray) -> Self:
        return replace(self, frame=self.frame.iloc[rows])

    def with_column(self, column: str, values: np.ndarray) -> Self:
        frame = self.frame.copy(deep=False)
        frame[column] = pd.Series(values, frame.index, object)
        return replace(self, frame=frame)

    def require(self, column: str, key: str) -> None:
        csv.require_column(self.frame, column, self.name, key)

    def require_rows(self) -> None:
        if not len(self):
            raise InputError(f"{self.name} has no rows.", "It needs a row for each image.")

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


def are_numbers(values: Iterable[str]) -> bool:
    return bool(np.isfinite(csv.as_numbers(values)).all())


def are_whole(texts: Iterable[str]) -> bool:
    return bool(np.all(csv.as_numbers(texts) % 1 == 0))
