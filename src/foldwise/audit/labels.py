"""Which labels are likely wrong: those that the other images make far less likely than chance does."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from foldwise.audit.calibration import WRONG, Link, calibrated
from foldwise.audit.ridge import held_out_scores
from foldwise.core import top_k
from foldwise.core.probabilities import as_numbers
from foldwise.core.top_k import Values
from foldwise.targets.base import Target
from foldwise.targets.matrix import Labels, dense

_ROUNDS = 3
_FEWEST_GROUPS = 5
_SHARES = (0.25, 0.5, 0.75, 0.9)
_COSINE_POWER = 16
_MOST_CELLS = 10_000_000


class HeldOut(NamedTuple):
    """A run's out-of-fold predictions."""

    rows: np.ndarray
    """Places among the audited rows."""
    values: Values


class Opinion(NamedTuple):
    values: Values
    likelihoods: np.ndarray
    """Of the given labels, as `Target.likelihoods` has them."""


@dataclass
class Suspects:
    table: pd.DataFrame
    """By place among the audited rows, the most doubted first: given, likelier, doubt and about."""
    runs: dict[str, float] = field(default_factory=dict)
    """The runs that had a say, and the largest share that each had."""


def find_suspects(
    target: Target, labels: Labels, features: np.ndarray, groups: np.ndarray, runs: Mapping[str, HeldOut]
) -> Suspects:
    """`features` are `kernel_features`. A row with several heads is listed for its most doubted one."""
    if target.has_masks:
        return _of_masks(target, labels, runs)
    tables = [_table()]
    used: dict[str, float] = {}
    for part in target.parts:
        own = labels.columns(part.columns)
        rows = np.flatnonzero(~own.unlabelled)
        rows = rows[part.target.teaches(own.take(rows))]
        if len(np.unique(groups[rows])) < 2:
            continue
        head = _Head(part.target, own.take(rows), groups[rows])
        opinion = head.probed(features[rows])
        offers = {name: _among(rows, run, part.columns) for name, run in runs.items()}
        if helped := head.helped(opinion, offers):
            name, share, opinion = helped
            used[name] = max(share, used.get(name, 0.0))
        tables.append(head.table(opinion, part.name).set_axis(rows))
    table = pd.concat(tables[len(tables) > 1 :]).sort_values("doubt", ascending=False, kind="stable")
    return Suspects(table[~table.index.duplicated()], used)


class _Head:
    """One head's labels, on the rows that have them."""

    def __init__(self, target: Target, labels: Labels, groups: np.ndarray) -> None:
        self.target, self.labels, self.groups = target, labels, groups
        self.prior = target.prior(labels)
        batches = self._batches(len(labels))
        self.by_chance = np.concatenate([target.chances(labels[rows], self.prior) for rows in batches])
        self.is_alone = _alone(labels, groups) if target.one_hot else np.zeros(len(labels), bool)

    def doubts(self, likelihoods: np.ndarray) -> np.ndarray:
        """The chance that each label was drawn at random, by Bayes' rule."""
        doubts = WRONG * self.by_chance / self._mixed(likelihoods)
        return np.where(self.is_alone[:, None], 0.0, doubts)

    def probed(self, features: np.ndarray) -> Opinion:
        """Each round learns less from the labels that the last one doubts."""
        trust = np.ones(len(self.labels))
        for _ in range(_ROUNDS):
            opinion = self._fitted(features, trust)
            trust = 1 - self.doubts(opinion.likelihoods).max(axis=1)
        return opinion

    def helped(self, ours: Opinion, runs: Mapping[str, HeldOut]) -> tuple[str, float, Opinion] | None:
        """The mix with one run that explains the labels best, if it beats ours by two standard errors."""
        best, found = 0.0, None
        for name, (rows, values) in runs.items():
            if len(np.unique(self.groups[rows])) < _FEWEST_GROUPS:
                continue
            theirs = self._opinion_of(rows, values)
            for share in _SHARES:
                likelihoods = ours.likelihoods.copy()
                likelihoods[rows] += share * (theirs.likelihoods - likelihoods[rows])
                gains = np.log(self._mixed(likelihoods) / self._mixed(ours.likelihoods)).sum(axis=1)
                by_group = pd.Series(gains[rows]).groupby(self.groups[rows]).sum()
                if by_group.mean() > 2 * by_group.sem() and by_group.sum() > best:
                    values = _moved(ours.values, rows, theirs.values, share)
                    best, found = by_group.sum(), (name, share, Opinion(values, likelihoods))
        return found

    def table(self, opinion: Opinion, name: str) -> pd.DataFrame:
        target, doubts, given, likelier = self.target, self.doubts(opinion.likelihoods), [], []
        worst, has_several = doubts.argmax(axis=1), doubts.shape[1] > 1
        for rows in self._batches(len(self.labels)):
            labels, values = self.labels[rows], dense(opinion.values[rows])
            if has_several and not target.has_classes:  # Of several amounts, only the doubted one is shown.
                labels, values = (np.take_along_axis(one, worst[rows, None], 1) for one in (labels, values))
            given += [target.captions(one, one)[0] for one in labels]
            likelier += [target.captions(one, one)[0] for one in values]
        names = np.array(target.task.outputs if has_several else [name], object)
        return _table(given, likelier, doubts.max(axis=1), names[worst])

    def _fitted(self, features: np.ndarray, trust: np.ndarray) -> Opinion:
        target, parts = self.target, []
        link: Link | None = None
        for rows, scores in held_out_scores(features, self.labels.cells, self.groups, trust):
            labels = self.labels[rows]
            link = link or calibrated(target, scores, labels, self.prior)
            values = link(scores)
            kept = top_k.keep(values, target.task.top_k) if target.task.top_k else values
            parts.append((rows, kept, target.likelihoods(labels, values)))
        rows, values, likelihoods = zip(*parts, strict=True)
        back = np.argsort(np.concatenate(rows))
        return Opinion(top_k.stacked(values)[back], np.concatenate(likelihoods)[back])

    def _opinion_of(self, rows: np.ndarray, values: Values) -> Opinion:
        if self.target.has_gallery:  # Cosines become shares.
            values = sparse.csr_array(values).maximum(0).power(_COSINE_POWER)
            values = sparse.diags_array(1 / (values.sum(axis=1) + 1e-30)) @ values
        batches = self._batches(len(rows))
        found = [self.target.likelihoods(self.labels[rows[at]], dense(values[at])) for at in batches]
        return Opinion(values, np.concatenate(found))

    def _mixed(self, likelihoods: np.ndarray) -> np.ndarray:
        return WRONG * self.by_chance + (1 - WRONG) * likelihoods + 1e-300

    def _batches(self, count: int) -> list[np.ndarray]:
        return np.array_split(np.arange(count), 1 + count * self.labels.shape[1] // _MOST_CELLS)


def _alone(labels: Labels, groups: np.ndarray) -> np.ndarray:
    """The rows whose class no other group has. Nothing can vouch for them, so nothing speaks against them."""
    classes = top_k.highest(sparse.csr_array(labels.cells))[0]
    return pd.Series(groups).groupby(classes).transform("nunique").to_numpy() == 1


def _among(rows: np.ndarray, run: HeldOut, columns: slice) -> HeldOut:
    at = pd.Index(rows).get_indexer(run.rows)
    return HeldOut(at[at >= 0], run.values[np.flatnonzero(at >= 0)][:, columns])


def _moved(ours: Values, rows: np.ndarray, theirs: Values, share: float) -> Values:
    """`ours`, with `rows` moved by `share` of the way to `theirs`."""
    cells = np.full(len(rows), share), (rows, np.arange(len(rows)))
    return ours + sparse.csr_array(cells, shape=(ours.shape[0], len(rows))) @ (theirs - ours[rows])


def _of_masks(target: Target, labels: Labels, runs: Mapping[str, HeldOut]) -> Suspects:
    """By the run that agrees with most masks. A missed speck counts for less than a missed organ."""
    if not runs:
        return Suspects(_table())
    errors = {name: target.errors(labels[rows], values, None) for name, (rows, values) in runs.items()}
    name = max(errors, key=lambda name: (1 - errors[name]).sum())
    rows, values = runs[name]
    drawn = dense(labels.cells)
    areas, usual = np.maximum(drawn[rows], as_numbers(values)), np.median(drawn[drawn > 0].tolist() or [1])
    doubts = errors[name] * areas / (areas + usual / 4)
    worst = doubts.argmax(axis=1)
    given, said = zip(
        *(
            target.captions(labels[row][[k]], each[[k]])
            for row, each, k in zip(rows, values, worst, strict=True)
        ),
        strict=True,
    )
    table = _table(given, said, doubts.max(axis=1), np.array(target.task.outputs, object)[worst])
    return Suspects(table.set_axis(rows).sort_values("doubt", ascending=False, kind="stable"), {name: 1.0})


def _table(*columns: object) -> pd.DataFrame:
    names = "given", "likelier", "doubt", "about"
    return pd.DataFrame(dict(zip(names, columns or [[]] * len(names), strict=True)))
