"""Which tasks can be stacked, and which of the table's columns a stacker may see."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pandas as pd

from foldwise.artifacts.task import Task
from foldwise.blending.combine import ranks, stackers_in
from foldwise.blending.members import Truth
from foldwise.blending.stacking.features import group_sizes, is_unknown
from foldwise.config.ensemble import EnsembleConfig
from foldwise.core import console
from foldwise.core.columns import Column, numbers_in
from foldwise.core.errors import InputError, some, suggest
from foldwise.data.competition import Competition
from foldwise.targets import target_for

_KEY, _REMOVE = "ensemble.columns", "Remove it from ensemble.columns."
_SET_GROUP = "If rows that share its value belong together, set task.group."
_MOST_OUTPUTS = 200
_DISGUISE = 0.98
"""A column that explains this share of a label's variance is taken to be made from it."""
_FEWEST_ROWS = 10
_FEWEST_TEST_ROWS = 50
"""Fewer, as a code competition shows, say little of how the values are spread."""
_CHANCE, _SHARE_GAP, _SIZE_RATIO = 0.01, 0.3, 3


class StackColumns(NamedTuple):
    names: tuple[str, ...] = ()
    group: str | None = None
    """task.group, if it is listed. It is no category, since a held-out row's is always new."""
    doubtful: tuple[str, ...] = ()
    """Those whose test rows are unlike their training rows."""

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
    names, tables = tuple(dict.fromkeys(options.columns)), _Tables(competition, truth, group)
    doubts = {name: doubt for name in names if (doubt := tables.check(name))}
    for doubt in doubts.values():
        console.warn(f"{doubt}, so it may mislead a stacker.")
    if names and not len(competition.test):
        console.warn(f"there are no test rows, so nothing shows that they will have {some(names, 20)}.")
    if names and group and group not in names and tables.is_sound(group):
        console.say(f"For features relative to a row's group, add {group} to {_KEY}.")
    others = tuple(name for name in names if name != group)
    return StackColumns(others, group if group in names else None, tuple(doubts))


def usable_columns(competition: Competition, truth: Truth, group: str | None) -> list[str]:
    """Those that `stack_columns` takes without a warning, less constants and text that is mostly unique."""
    if not len(competition.test):
        return []
    tables = _Tables(competition, truth, group)
    return [
        name
        for name, count in tables.train.nunique().items()
        if count > 1
        and (count <= len(tables.train) / 2 or Column.fit(tables.train[name]).categories is None)
        and tables.is_sound(name)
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


class _Tables:
    """The rows that a stacker learns from and those that it is applied to, one for each answer."""

    def __init__(self, competition: Competition, truth: Truth, group: str | None) -> None:
        self._competition, self._truth, self._group = competition, truth, group
        rows = competition.test
        leading = competition.answers_of(rows).leading(competition.ids[rows])
        self.train = rows_of(competition, truth.ids)
        self.test = competition.columns.iloc[rows[leading]]

    def is_sound(self, name: str) -> bool:
        with suppress(InputError):
            return not self.check(name)
        return False

    def check(self, name: str) -> str | None:
        """Raise if the column cannot give an honest score. Return how its test rows differ, if they do."""
        task, folders = self._competition.task, self._competition.folders
        if name in (task.id, *task.targets):
            raise InputError(f'{_KEY}: "{name}" is the {"id" if name == task.id else "label"}.', _REMOVE)
        if name not in (known := folders[0].columns.columns):
            remedy = suggest(name, known) if len(known) else "It has only ids and labels."
            raise InputError(f'{_KEY}: {folders[0].table} has no column "{name}".', remedy)
        train, test = self.train[name], self.test[name]
        if len(test) and (name not in folders[-1].columns or _all_lost(train == "", test == "")):
            raise InputError(
                f'{_KEY}: no test row has a value for "{name}", so the score would promise too much.',
                f"Remove it from {_KEY}, or name the table that has it with task.test.",
            )
        if name != self._group and (label := _given_away(task, self._truth, train)):
            raise InputError(
                f'{_KEY}: "{name}" is the label in disguise: it alone gives "{label}" for nearly every row.',
                f"{_REMOVE} {_SET_GROUP}",
            )
        if len(test) < _FEWEST_TEST_ROWS:
            return None
        return _compare_groups(train, test) if name == self._group else _compare_values(train, test)


def _all_lost(in_train: np.ndarray, in_test: np.ndarray) -> bool:
    """Whether every test row is marked, and not by chance."""
    return bool(in_test.all() and in_train.mean() ** len(in_test) <= _CHANCE)


def _compare_groups(train: pd.Series, test: pd.Series) -> str | None:
    known, found = (np.median(group_sizes(names)) for names in (train, test))
    if known / _SIZE_RATIO < found < known * _SIZE_RATIO:
        return None
    return f"a typical row's {train.name} has {known:g} training rows and {found:g} test rows"


def _compare_values(train: pd.Series, test: pd.Series) -> str | None:
    column = Column.fit(train)
    name, in_train, in_test = column.name, is_unknown(column, train), is_unknown(column, test)
    if _all_lost(in_train, in_test):
        ours, theirs = (some(text[text != ""].unique(), 3) for text in (train, test))
        raise InputError(
            f'{_KEY}: "{name}" has {ours} in the training rows, and no test row has such a value ({theirs}), '
            "so the score would promise too much.",
            f"Remove it from {_KEY}, or spell the values alike with task.remap. {_SET_GROUP}",
        )
    if _all_lost(train == (first := test.iloc[0]), test == first):
        return f'"{name}" is {first} in every test row'
    if abs(in_test.mean() - in_train.mean()) > _SHARE_GAP:
        return (
            f'"{name}" is missing or unknown in {in_train.mean():.0%} of the training rows '
            f"and {in_test.mean():.0%} of the test rows"
        )
    if column.categories is None and not in_test.all():
        mean = numbers_in(test[~in_test]).mean()
        if abs(mean - column.mean) > column.spread:
            return f'"{name}" averages {column.mean:.4g} in training and {mean:.4g} in the test rows'
    return None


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
