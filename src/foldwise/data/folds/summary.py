"""What `make folds` prints."""

import numpy as np

from foldwise.core import console
from foldwise.core.errors import some
from foldwise.data.competition import Competition
from foldwise.data.folds.balance import excess
from foldwise.data.folds.stratify import totals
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


def describe_folds(competition: Competition, table: FoldTable) -> None:
    """Each fold's size and class mix, then whatever could not be shared out evenly."""
    placed = table.folds >= 0
    folds, groups = table.folds[placed], table.groups[placed]
    target = target_for(competition.task)
    names, strata = target.strata(competition.labels[competition.train][placed], table.count)
    held, sizes = totals(strata, folds, table.count), np.bincount(folds)

    lines = [["validation rows", *(f"{size:,}" for size in sizes)]]
    if grouped := len(np.unique(groups)) < len(groups):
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
    if target.has_classes:
        _warn_uneven(names, strata, held, groups if grouped else None)


def _warn_uneven(names: list[str], strata: np.ndarray, held: np.ndarray, groups: np.ndarray | None) -> None:
    count, rare, uneven = len(held), [], []
    for at in np.flatnonzero((held.min(axis=0) == 0) | (excess(held) > 1)):
        rows = int(held[:, at].sum())
        spread = rows if groups is None else len(np.unique(groups[strata[:, at]]))
        if spread < count:
            within = "" if spread == rows else f" in {_counted(spread, 'group')}"
            rare.append(f'"{names[at]}" ({_counted(rows, "row")}{within})')
        else:
            uneven.append(f'"{names[at]}" ({held[:, at].min():,} to {held[:, at].max():,} rows a fold)')
    if rare:
        console.warn(
            f"Too rare for {count} folds, so some folds validate on none: {some(rare, 10)}. "
            "Lower folds.count, or merge classes with task.remap."
        )
    if uneven:
        console.warn(f"Further from an even share than one row plus 3%: {some(uneven, 10)}.")


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
