"""A blend's members, and the rows on which they can be compared."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.runs import PredictionRecord, RunFolder, RunRecord
from foldwise.artifacts.task import Task
from foldwise.core import console
from foldwise.core.errors import InputError, some
from foldwise.data.answers import Answers


@dataclass(frozen=True)
class Truth:
    """Labelled rows, each with the fold that holds it out and the group that it cannot be parted from."""

    ids: np.ndarray
    labels: np.ndarray
    folds: np.ndarray
    groups: np.ndarray
    answers: Answers | None = None
    """Where several images make one answer, the first stands for it here."""

    @classmethod
    def of(
        cls,
        ids: np.ndarray,
        labels: np.ndarray,
        folds: np.ndarray,
        groups: np.ndarray,
        answers: Answers | None = None,
    ) -> Self:
        """The training rows that some fold validates."""
        truth = cls(ids, labels, folds, pd.factorize(groups)[0], answers).where(folds >= 0)
        if answers is None or answers.names is None:
            return truth
        return replace(truth, labels=answers.labels(truth.ids, truth.labels)).where(
            answers.leading(truth.ids)
        )

    def where(self, keep: np.ndarray) -> Self:
        return type(self)(
            self.ids[keep], self.labels[keep], self.folds[keep], self.groups[keep], self.answers
        )

    def answered_by(self, predictions: Predictions) -> Predictions:
        """A row for each of these, from predictions by image."""
        return (self.answers.pooled(predictions) if self.answers else predictions).take(self.ids)

    def covered_by(self, predictions: Predictions) -> np.ndarray:
        return pd.Index(self.ids).isin(predictions.ids)


@dataclass(frozen=True)
class Member:
    name: str
    oof: Predictions
    test: Predictions | None
    """None when the competition has no test rows."""
    run: str | None = None
    picked_epoch: bool = False
    """Whether its epoch was picked on its out-of-fold rows."""
    key: str | None = None
    notes: tuple[str, ...] = ()
    """How the data has changed since it was trained."""


def require_test_rows(test: Predictions, ids: np.ndarray, path: Path) -> None:
    if len(missing := ids[~pd.Index(ids).isin(test.ids)]):
        raise InputError(
            f"{path} lacks {len(missing):,} of the {len(ids):,} test rows: {some(missing, 3)}.",
            "Predict the whole test set, or leave this member out of ensemble.members.",
        )


def same_outputs(task: Task, other: Task) -> bool:
    return (task.kind, task.outputs, task.classes) == (other.kind, other.outputs, other.classes)


def require_same_outputs(run: RunFolder, task: Task) -> None:
    if not same_outputs(task, theirs := RunRecord.load(run.record).task):
        then, now = (each.classes or each.outputs for each in (theirs, task))
        is_order = then != now and set(then) == set(now)
        raise InputError(
            f'ensemble.members: the run "{run.name}" predicts {some(then)} ({theirs.kind}), '
            f"and this task has {some(now)} ({task.kind}).",
            "Give task.classes in that run's order." if is_order else "Blend runs of one competition.",
        )


def read_run(run: RunFolder, name: str, record: PredictionRecord, task: Task, test_ids: np.ndarray) -> Member:
    """For a run whose predictions have just been brought up to date, as `record`."""
    test = None
    if len(test_ids):
        require_test_rows(test := Predictions.load(run.test, task), test_ids, run.test)
    oof = Predictions.load(run.oof, task)
    return Member(name, oof, test, run.name, record.epoch_choice == "best", record.identity, record.notes)


def on_common_rows(truth: Truth, members: Sequence[Member]) -> tuple[Truth, list[Member]]:
    """Cut the truth and every member down to the rows that all of them hold, in one order."""
    covered = np.array([truth.covered_by(member.oof) for member in members])
    common = truth.where(np.logical_and.reduce(covered))
    by_size: dict[int, list[str]] = {}
    for member, size in zip(members, covered.sum(axis=1), strict=True):
        by_size.setdefault(size, []).append(member.name)
    sizes = "; ".join(f"{some(names, 3)}: {size:,} rows" for size, names in sorted(by_size.items()))
    if not len(common.ids):
        raise InputError(
            f"ensemble.members: no out-of-fold row to score is held by every member ({sizes}).",
            "Blend members that cover the same folds, or train the folds that are missing.",
        )
    if len(common.ids) < len(truth.ids) and (len(members) > 1 or members[0].run is None):
        console.warn(
            f"members cover fewer than the {len(truth.ids):,} training rows ({sizes}). "
            f"They are blended on the {len(common.ids):,} rows that they have in common."
        )
    return common, [replace(member, oof=common.answered_by(member.oof)) for member in members]


def warn_of_other_folds(truth: Truth, members: Sequence[Member]) -> None:
    """Name the members whose folds differ from the config's or, if all do, from most members'."""
    ours = _partition(truth.folds)
    theirs = {member.name: _partition(member.oof.folds) for member in members if member.oof.folds is not None}
    if not theirs:
        return
    usual = ours if ours in theirs.values() else Counter(theirs.values()).most_common(1)[0][0]
    if odd := [name for name, partition in theirs.items() if partition != usual]:
        others = "this config's" if usual == ours else "the other members'"
        console.warn(
            f"made on other folds than {others}: {some(odd, 12)}. They are blended all the same, but their "
            "models trained on rows that the others held out together, so weights may fit a little too well."
        )
    if usual != ours:
        console.warn("no member was made on this config's folds. The nested score uses the config's.")


def caveats(everything: Truth, scored: Truth, members: Sequence[Member]) -> tuple[str, ...]:
    """What a reader must know before trusting a score of `members` over `scored`."""
    found = [note for member in members for note in member.notes]
    if picked := [member.name for member in members if member.picked_epoch]:
        found.append(f"optimistic: the epoch of {some(picked)} was picked on the rows that score it")
    if leaky := [member.name for member in members if _splits_groups(member.oof.folds, scored.groups)]:
        found.append(f"optimistic: the folds of {some(leaky)} part rows of one group")
    folds, all_folds = np.unique(scored.folds), np.unique(everything.folds)
    rows = f"{len(scored.ids):,} of {len(everything.ids):,} rows"
    if len(folds) < len(all_folds):
        found.append(f"only fold{'s' * (len(folds) > 1)} {some(folds, 20)} of {len(all_folds)} folds: {rows}")
    elif len(scored.ids) < len(everything.ids):
        found.append(f"only {rows}")
    return tuple(found)


def _partition(folds: np.ndarray) -> bytes:
    """The same for any two ways of numbering the same folds."""
    return pd.factorize(folds)[0].tobytes()


def _splits_groups(folds: np.ndarray | None, groups: np.ndarray) -> bool:
    return folds is not None and bool(pd.Series(folds).groupby(groups).nunique().max() > 1)
