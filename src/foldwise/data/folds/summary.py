"""What was read and dealt, in words: the tables, the duplicates and the balance of the folds."""

from collections.abc import Collection
from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.config.task import FoldsConfig
from foldwise.core import console
from foldwise.core.errors import some
from foldwise.core.files import atomic
from foldwise.data.competition import Competition
from foldwise.data.folds.assign import strata_of, totals, with_size
from foldwise.data.folds.balance import excess
from foldwise.data.folds.imported import find_leak
from foldwise.data.folds.links import components
from foldwise.data.folds.table import FoldTable
from foldwise.targets import target_for

_MOST_LABELS_SHOWN = 30


def describe_tables(competition: Competition) -> None:
    task = competition.task
    if competition.inferred:
        console.say("Inferred from the data (set a key to overrule it):\n  task:")
        for key, value in competition.inferred.items():
            console.say(f"    {key}: {value}")
    for warning in competition.warnings:
        console.warn(warning)
    extra = f", {len(competition.extra):,} extra" if len(competition.extra) else ""
    console.say(
        f"{len(competition.train):,} training rows{extra} and {len(competition.test):,} test rows: "
        f"{task.kind}, scored by {task.metric.name}."
    )
    if positive := target_for(task).positive:
        console.say(f'The positive class is "{positive}".')


class Balance:
    """What each fold validates on, and whatever is not shared out evenly, by name and in words."""

    def __init__(self, competition: Competition, table: FoldTable) -> None:
        rows, count = np.flatnonzero(table.folds >= 0), table.count
        self.names, strata = strata_of(competition, rows, count)
        held = totals(with_size(strata), table.folds[rows], count).toarray()
        self.held, self.sizes = held[:, :-1], held[:, -1]
        groups = (totals(with_size(strata), table.groups[rows], len(table.groups)) > 0).sum(axis=0)
        self.rare: dict[str, str] = {}
        self.uneven: dict[str, str] = {}
        names = [*(f'"{name}"' for name in self.names), "the folds' sizes"]
        for at in np.flatnonzero((held.min(axis=0) == 0) | (excess(held) > 1)):
            name, counts = names[at], held[:, at]
            if groups[at] < count:
                within = "" if groups[at] == counts.sum() else f" in {_counted(groups[at], 'group')}"
                self.rare[name] = f"{name} ({_counted(counts.sum(), 'row')}{within})"
            else:
                self.uneven[name] = f"{name} ({counts.min():,} to {counts.max():,} rows a fold)"


def describe_folds(competition: Competition, table: FoldTable) -> None:
    """Each fold's size and class mix, then whatever could not be shared out evenly."""
    placed = table.folds >= 0
    folds, groups = table.folds[placed], table.groups[placed]
    target, balance = target_for(competition.task), Balance(competition, table)
    names, held, sizes = balance.names, balance.held, balance.sizes

    lines = [["validation rows", *(f"{size:,}" for size in sizes)]]
    if len(np.unique(groups)) < len(groups):
        lines.append(["groups", *(f"{len(np.unique(groups[folds == f])):,}" for f in range(table.count))])
    lines.append(["training rows", *(f"{allowed.sum():,}" for allowed in table.allowed[:-1])])
    if len(competition.extra):
        barred = (~table.allowed[:-1, competition.extra]).sum(axis=1)
        lines.append(["extra rows kept out", *(f"{count:,}" for count in barred)])
    prefix = "class " if target.one_hot else ""
    for name, counts in list(zip(names, held.T, strict=True))[:_MOST_LABELS_SHOWN]:
        lines.append(
            [prefix + name, *(f"{n:,} {n / size:6.1%}" for n, size in zip(counts, sizes, strict=True))]
        )
    console.table(["", *(f"fold {fold}" for fold in range(table.count))], lines)
    if len(names) > _MOST_LABELS_SHOWN:
        console.say(f"  and {len(names) - _MOST_LABELS_SHOWN:,} more labels")
    if not placed.all():
        console.say(f"Rows that no fold validates on (fold -1): {(~placed).sum():,}.")
    if target.has_classes and balance.rare and not target.has_gallery:
        console.warn(
            f"Too rare for {table.count} folds, so some folds validate on none: "
            f"{some(balance.rare.values(), 10)}. Lower folds.count, or merge classes with task.remap."
        )
    if target.has_classes and balance.uneven:
        console.warn(f"Further from an even share than one row plus 3%: {some(balance.uneven.values(), 10)}.")


def warn_of_drift(
    options: FoldsConfig, competition: Competition, table: FoldTable, always_uneven: Collection[str]
) -> None:
    """Say what keeping the rows in their folds has cost, now that the table has changed."""
    uneven, afresh = Balance(competition, table).uneven, options.how_to_deal_afresh
    if drifted := [words for name, words in uneven.items() if name not in always_uneven]:
        console.warn(f"The balance has drifted since the folds were dealt: {some(drifted, 10)}. {afresh}")
    if not options.allow_leaks and (leak := find_leak(competition, table.folds, table.groups)):
        console.warn(
            f"Duplicates or groups now cross folds: {leak} From now on no fold trains on a row that is tied "
            f"to one that it validates on, but earlier runs did. {afresh}"
        )


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


_FAULTS = {"train_and_test": "across train and test", "conflicting_labels": "with conflicting labels"}


def report_duplicates(competition: Competition, pairs: np.ndarray, path: Path) -> dict[str, int]:
    """Say what was found, list it in `path`, and return how many sets there are of each sort."""
    rows = duplicate_sets(competition, pairs)
    counts = {"sets": rows["set"].nunique()}
    counts |= {column: rows["set"][rows[column]].nunique() for column in _FAULTS}
    if rows.empty:
        return counts
    with atomic(path) as temporary:
        rows.to_csv(temporary, index=False)
    console.say(f"Sets of duplicates: {counts['sets']:,}, with {len(rows):,} images, listed in {path}.")
    for column, what in _FAULTS.items():
        if counts[column]:
            sets = (" = ".join(ids[:3]) for _, ids in rows[rows[column]].groupby("set")["id"])
            console.warn(f"Sets of duplicates {what}: {counts[column]:,} ({some(sets, 3)}).")
    return counts


def duplicate_sets(competition: Competition, pairs: np.ndarray) -> pd.DataFrame:
    """A row for each image that has a copy."""
    rows = np.unique(pairs)
    first = components(len(competition.ids), pairs)[rows]
    starts = np.cumsum([len(competition.train), len(competition.extra)])
    is_test = rows >= starts[1]
    # Test rows come last, so a set's first row has a label whenever any of its rows has one.
    differs = ~is_test & competition.labels.differ(rows, first)
    found = {
        "set": pd.factorize(first)[0],
        "id": competition.ids[rows],
        "part": np.array(["train", "extra", "test"])[np.searchsorted(starts, rows, side="right")],
        "train_and_test": np.isin(first, first[is_test]) & (first < starts[1]),
        "conflicting_labels": np.isin(first, first[differs]),
    }
    return pd.DataFrame(found).sort_values("set", kind="stable")
