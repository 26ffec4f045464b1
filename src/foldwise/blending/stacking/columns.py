"""Which tasks can be stacked, and which of the table's columns a stacker may see."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from foldwise.artifacts.task import Task
from foldwise.blending.combine import ranks, stackers_in
from foldwise.blending.members import Truth
from foldwise.blending.stacking.features import group_sizes
from foldwise.config.ensemble import EnsembleConfig
from foldwise.core import console
from foldwise.core.columns import Column, numbers_in
from foldwise.core.errors import InputError, some, suggest
from foldwise.data.competition import Competition
from foldwise.targets import target_for

_KEY, _REMOVE = "ensemble.columns", "Remove it from ensemble.columns."
_MOST_OUTPUTS = 200
_DISGUISE = 0.98
"""A column that explains this share of a label's variance is taken to be made from it."""
_FEWEST_ROWS = 10
_SIZE_RATIO, _FEWEST_TEST_ROWS = 3, 50


class StackColumns(NamedTuple):
    names: tuple[str, ...] = ()
    group: str | None = None
    """task.group, if it is listed. It is no category, since a held-out row's is always new."""

    @property
    def needed(self) -> tuple[str, ...]:
        return (*self.names, self.group) if self.group else self.names


def stack_columns(
    options: EnsembleConfig, competition: Competition, truth: Truth, group: str | None
) -> StackColumns:
    """The columns that the config asks for, once it is sure that they give an honest score."""
    if not stackers_in(options):
        return StackColumns()
    if reason := obstacle(competition.task):
        raise InputError(
            f"ensemble.stack: a stacker learns a model for each output, and {reason}.",
            "Remove ensemble.stack and ensemble.columns.",
        )
    names, table = tuple(dict.fromkeys(options.columns)), rows_of(competition, truth.ids)
    for name in names:
        if refusal := _refusal(name, competition, truth, table, group):
            raise refusal
    if group not in names:
        if names and group and not _refusal(group, competition, truth, table, group):
            console.say(f"For features relative to a row's group, add {group} to {_KEY}.")
        group = None
    names = tuple(name for name in names if name != group)
    for warning in _surprises(competition, table, names, group):
        console.warn(warning)
    return StackColumns(names, group)


def usable_columns(competition: Competition, truth: Truth, group: str | None) -> list[str]:
    """Those that `stack_columns` would accept, less constants and text that is mostly unique."""
    table = rows_of(competition, truth.ids)
    return [
        name
        for name, count in table.nunique().items()
        if count > 1
        and (count <= len(table) / 2 or Column.fit(table[name]).categories is None)
        and not _refusal(name, competition, truth, table, group)
    ]


def obstacle(task: Task) -> str | None:
    target = target_for(task)
    if target.has_masks:
        return "this task predicts masks"
    if target.has_gallery:
        return "this task is answered by a row's nearest neighbours"
    if task.top_k:
        return "this task keeps only a row's likeliest classes (task.top_k)"
    if len(task.outputs) > _MOST_OUTPUTS:
        return f"this task has {len(task.outputs):,} outputs, where {_MOST_OUTPUTS} are the most"
    return None


def rows_of(competition: Competition, ids: np.ndarray) -> pd.DataFrame:
    """The columns of these training rows."""
    train = competition.train
    return competition.columns.iloc[train[pd.Index(competition.ids[train]).get_indexer(ids)]]


def _refusal(
    name: str, competition: Competition, truth: Truth, table: pd.DataFrame, group: str | None
) -> InputError | None:
    task, train = competition.task, competition.folders[0]
    if name in (task.id, *task.targets):
        return InputError(f'{_KEY}: "{name}" is the {"id" if name == task.id else "label"}.', _REMOVE)
    if name not in train.columns:
        remedy = suggest(name, train.columns) if len(train.columns.columns) else "It has only ids and labels."
        return InputError(f'{_KEY}: {train.table} has no column "{name}".', remedy)
    if _test_lacks(competition, name):
        return InputError(
            f'{_KEY}: no test row has a value for "{name}", so the score would promise too much.',
            "Remove it from ensemble.columns, or name the table that has it with task.test.",
        )
    if name != group and (label := _given_away(task, truth, table[name])):
        return InputError(
            f'{_KEY}: "{name}" is the label in disguise: it alone gives "{label}" for nearly every row.',
            f"{_REMOVE} If rows that share its value belong together, set task.group.",
        )
    return None


def _test_lacks(competition: Competition, name: str) -> bool:
    """The few rows of a code competition's public test set may all be empty by chance."""
    if not len(competition.test):
        return False
    is_empty = (competition.columns[name] == "").to_numpy()
    by_chance = is_empty[competition.train].mean() ** len(competition.test) > 0.01
    return name not in competition.folders[-1].columns or (is_empty[competition.test].all() and not by_chance)


def _given_away(task: Task, truth: Truth, text: pd.Series) -> str | None:
    """The label that rows share with their neighbours in the order of this column, if there is one.

    Only one row of a group counts for each value, since a patient's rows may share both value and label.
    """
    numbers = numbers_in(text)
    is_numeric = np.isfinite(numbers[text != ""]).all()
    codes = pd.factorize(numbers if is_numeric else text, sort=True)[0]
    rows = np.random.default_rng(0).permutation(len(codes))
    rows = rows[~pd.DataFrame({"code": codes[rows], "group": truth.groups[rows]}).duplicated()]
    rows = rows[np.argsort(codes[rows], kind="stable")]
    for part in target_for(task).parts:
        known, target = rows[part.known(truth.labels[rows])], part.target
        labels = truth.labels[known, part.columns]
        labels = labels if target.has_classes else ranks(labels)
        neighbours = [np.arange(len(known) - 1)]
        # Categories have no order, so where values repeat, equal ones are also compared alone.
        if 2 * len(equal := np.flatnonzero(np.diff(codes[known]) == 0)) > len(known):
            neighbours.append(equal)
        names = [part.name] if target.one_hot else target.task.outputs
        for name, label in zip(names, np.split(labels, len(names), axis=1), strict=True):
            if any(len(at) and _agree(label[at], label[at + 1]) for at in neighbours):
                return name
    return None


def _agree(labels: np.ndarray, neighbours: np.ndarray) -> bool:
    gaps = np.square(labels - neighbours).sum(axis=1)
    # One gap is forgiven: where the negatives end and the positives begin.
    if gaps.sum() - gaps.max() > (1 - _DISGUISE) * 2 * len(labels) * labels.var(axis=0).sum():
        return False
    return len(labels) - np.unique(labels, axis=0, return_counts=True)[1].max() >= _FEWEST_ROWS


def _surprises(
    competition: Competition, train: pd.DataFrame, names: tuple[str, ...], group: str | None
) -> Iterator[str]:
    """How the test rows differ from those that the score is made of."""
    rows = competition.test
    test = competition.columns.iloc[rows[competition.answers_of(rows).leading(competition.ids[rows])]]
    for name in names:
        if Column.fit(train[name]).categories is None:
            is_new = ~np.isfinite(numbers_in(test[name]))
        else:
            is_new = ~test[name].isin(train[name])
        if len(new := test[name][is_new & (test[name] != "")]):
            yield (
                f'"{name}" has values in {len(new):,} of {len(test):,} test rows that are unlike any '
                f"training row's ({some(new.unique(), 3)}). They count as missing."
            )
    if group and len(test) >= _FEWEST_TEST_ROWS:
        known, found = (np.median(group_sizes(table[group])) for table in (train, test))
        if not known / _SIZE_RATIO < found < known * _SIZE_RATIO:
            yield (
                f"a typical row's {group} has {known:g} training rows and {found:g} test rows, so features "
                "relative to the group may mislead a stacker."
            )
