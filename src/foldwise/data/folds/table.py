"""Which rows each fold trains on and validates on."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from foldwise.core.errors import InputError
from foldwise.core.records import key_of


class Split(NamedTuple):
    train: np.ndarray
    """Row numbers in the Competition, ascending, as are `valid`."""
    valid: np.ndarray


@dataclass(frozen=True)
class FoldTable:
    path: Path
    """A CSV with the id column and `fold`."""
    folds: np.ndarray
    """For each training row, the fold that validates on it, or -1 if none does."""
    groups: np.ndarray
    """For each training row, a number that it shares with the rest of its group and with their duplicates."""
    allowed: np.ndarray
    """bool, (count + 1, training and extra rows): what each fold trains on, and last what a refit does."""

    @property
    def count(self) -> int:
        return len(self.allowed) - 1

    @property
    def key(self) -> str:
        """Of the split itself, however it was made."""
        return key_of(self.folds, self.allowed)

    def split(self, fold: int | None) -> Split:
        """With no fold, every row trains and none validates."""
        if fold is None:
            return Split(np.flatnonzero(self.allowed[-1]), np.empty(0, np.int64))
        check_fold(fold, self.count)
        return Split(np.flatnonzero(self.allowed[fold]), np.flatnonzero(self.folds == fold))


def check_fold(fold: int | None, count: int) -> None:
    if fold is not None and not 0 <= fold < count:
        raise InputError(f"There is no fold {fold}.", f"Choose one from 0 to {count - 1}.")
