"""Folds that the user or a library made."""

import numpy as np
import pandas as pd

from foldwise.config.task import FoldsConfig
from foldwise.core import console, csv
from foldwise.core.errors import InputError, some
from foldwise.core.table import Table
from foldwise.data.competition import Competition
from foldwise.data.tables.table import find_ids
from foldwise.targets.sample import id_column_of


def read_folds(config: FoldsConfig, competition: Competition) -> np.ndarray:
    """The number that folds.file gives each training row, joined by id."""
    assert config.file is not None
    if not config.file.expanduser().is_file():
        raise InputError(
            f"{config.file}: there is no such file (folds.file).",
            "Correct the path, which starts at the working directory.",
        )
    expect = [competition.task.id, config.column or "fold"]
    table = Table(str(config.file), csv.read_table(config.file.expanduser(), expect=expect))
    id_column = id_column_of(table, competition.task.id)
    table.refuse(id_column, table[id_column] == "", "", "Fill it in, or remove the row.")
    column = config.column or _fold_column(table, id_column)
    table.require(column, "folds.column")
    values = csv.numbers(table.frame, column, table.name)
    table.refuse(column, values % 1 != 0, "is not a whole number", "Check folds.column.")
    first = find_ids(table[id_column], table[id_column])
    table.refuse(
        id_column, values != values[first], "was given another fold before", "Remove one of the rows."
    )

    ids = competition.ids[competition.train]
    at = find_ids(table[id_column], ids)
    if (at < 0).any():
        raise InputError(
            f"{table.name} has no fold for {(at < 0).sum():,} of {len(ids):,} training ids: "
            f"{some(ids[at < 0])}.",
            f'Add them to its column "{id_column}". A row with the fold -1 is never validated on.',
        )
    return values[at].astype(np.int64)


def checked(
    config: FoldsConfig, competition: Competition, given: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Folds numbered from 0, unless they leak."""
    used = np.unique(given[given >= 0])
    if len(used) < 2:
        raise InputError(f"{config.file} has fewer than two folds.", "Check folds.column.")
    if used[-1] != len(used) - 1:
        console.warn(f"{config.file}: its folds {some(used, 20)} are numbered 0 to {len(used) - 1} here.")
    folds = np.where(given >= 0, np.searchsorted(used, given), -1)
    if leak := find_leak(competition, folds, groups):
        source, key = (config.file, "file") if config.file else (f"folds.method={config.method}", "method")
        if not config.allow_leaks:
            raise InputError(
                f"{source} leaks: {leak}",
                f"Leave out folds.{key} to get folds that do not, or insist with folds.allow_leaks=true.",
            )
        console.warn(f"{source} leaks, so its scores will be too high: {leak}")
    return folds


def _fold_column(table: Table, id_column: str) -> str:
    others = [column for column in table.columns if column != id_column]
    if not others:
        raise InputError(f'{table.name} has only the column "{id_column}".', "It needs ids and their folds.")
    named = [column for column in others if "fold" in column.lower()]
    found = ["fold"] if "fold" in named else named or others
    if len(found) != 1:
        raise InputError(
            f"{table.name}: cannot tell which column holds the folds.",
            f"Set folds.column to one of: {some(found, 20)}.",
        )
    return found[0]


def find_leak(competition: Competition, folds: np.ndarray, groups: np.ndarray) -> str | None:
    """In words, two rows of one group that are in different folds."""
    placed = pd.DataFrame({"group": groups, "fold": folds})[folds >= 0].drop_duplicates()
    split = placed[placed.duplicated("group", keep=False)]
    if split.empty:
        return None
    first, second = split.index[split["group"] == split["group"].iloc[0]][:2]
    names = competition.groups
    tie = "are tied by duplicates"
    if names is not None and names[first] and names[first] == names[second]:
        tie = f'share the group "{names[first]}"'
    return (
        f'"{competition.ids[first]}" in fold {folds[first]} and "{competition.ids[second]}" in fold '
        f"{folds[second]} {tie}. Groups or sets of duplicates that it splits: {split['group'].nunique():,}."
    )
