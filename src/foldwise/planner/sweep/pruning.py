"""Which trials are stopped early: those in the worse half that are clearly behind the leader."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.runs import Look
from foldwise.blending.assessment import number
from foldwise.blending.members import Truth
from foldwise.core.top_k import Values
from foldwise.metrics.metric import Metric, interval
from foldwise.planner.sweep.trial import Trial
from foldwise.report.standings import nested_answers, resampled_merits

LOOKS: tuple[Look, ...] = ("epoch", "fold")


class Pruner:
    """No score is stored: each comes from a trial's predictions, today's labels and today's metric."""

    def __init__(self, metric: Metric, truth: Truth) -> None:
        self._metric, self._truth = metric, truth
        self._scores: dict[Path, float] = {}
        self._clear_gaps: dict[tuple[Path, Path], bool] = {}

    def objection(self, trial: Trial, look: Look, field: Sequence[Trial]) -> str | None:
        """Why `trial` should not go on. `field` is every trial that has reached this look, in their order."""
        ranked = self._ranked(field, look)
        if (place := ranked.index(trial)) < math.ceil(len(ranked) / 2):
            return None
        leader = ranked[0]
        if not self._is_behind(trial, leader, look):
            return None
        ours, theirs = (number(self._scores[_file(each, look)]) for each in (trial, leader))
        rank = f"number {place + 1} of {len(ranked)}"
        return f"{trial.where(look)}, where it was {rank} with {ours}, against {theirs} for {leader.name}"

    def is_outdone(self, trial: Trial, look: Look, field: Sequence[Trial]) -> bool:
        """Whether it is clearly behind any trial of the `field`."""
        ranked = self._ranked(field, look)
        return any(self._is_behind(trial, other, look) for other in ranked[: ranked.index(trial)])

    def merit(self, trial: Trial, look: Look) -> float:
        return self._merit_of(_file(trial, look))

    def merits(self, trial: Trial) -> list[float]:
        """Of a finished trial, or of any other at each look that it has reached."""
        if trial.record.state == "finished":
            return [self._merit_of(trial.run.oof)]
        looks = LOOKS if trial.record.state in ("stopped", "unfinished") else ()
        return [self.merit(trial, look) for look in looks if trial.predictions_at(look)]

    def _ranked(self, field: Sequence[Trial], look: Look) -> list[Trial]:
        return sorted(field, key=lambda trial: -self.merit(trial, look))

    def _merit_of(self, path: Path) -> float:
        if path not in self._scores:
            truth, (answers,) = self._answers(path)
            self._scores[path] = self._metric.formula(truth.labels, answers)(None)
        return self._metric.merit(self._scores[path])

    def _is_behind(self, trial: Trial, other: Trial, look: Look) -> bool:
        """A paired test alone would find even a trifling gap, which another seed might turn round."""
        if (files := (_file(other, look), _file(trial, look))) not in self._clear_gaps:
            ahead, behind = resampled_merits(self._metric, *self._answers(*files)).T
            own, gap = interval(ahead), interval(ahead - behind)
            self._clear_gaps[files] = bool(own and gap and gap[0] > 0 and np.nanmedian(behind) < own[0])
        return self._clear_gaps[files]

    def _answers(self, *paths: Path) -> tuple[Truth, list[Values]]:
        """On the rows that the files share. Thresholds are tuned, as they are for the final score."""
        oofs, truth = [Predictions.load(path, self._metric.task) for path in paths], self._truth
        truth = truth.where(np.logical_and.reduce([truth.covered_by(oof) for oof in oofs]))
        return truth, [nested_answers(self._metric, truth, truth.answered_by(oof)) for oof in oofs]


def _file(trial: Trial, look: Look) -> Path:
    path = trial.predictions_at(look)
    assert path
    return path
