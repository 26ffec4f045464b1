"""Which trials are stopped early: those in the worse half that are clearly behind the leader."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.runs import Look
from foldwise.blending.assessment import number
from foldwise.blending.members import Truth
from foldwise.metrics.metric import Metric, interval, resampled_scores
from foldwise.planner.sweep.trial import Trial

LOOKS: tuple[Look, ...] = ("epoch", "fold")


class Pruner:
    """No score is stored: each comes from a trial's predictions, today's labels and today's metric."""

    def __init__(self, metric: Metric, truth: Truth) -> None:
        self._metric, self._truth = metric, truth
        self._scores: dict[Path, float] = {}

    def objection(self, trial: Trial, look: Look, field: Sequence[Trial]) -> str | None:
        """Why `trial` should not go on. `field` is every trial that has reached this look, in their order."""
        ranked = sorted(field, key=lambda each: -self.merit(each, look))
        if (place := ranked.index(trial)) < math.ceil(len(ranked) / 2):
            return None
        leader = ranked[0]
        if not self._is_clear(*(self._load(_file(each, look)) for each in (leader, trial))):
            return None
        ours, theirs = (number(self._scores[_file(each, look)]) for each in (trial, leader))
        rank = f"number {place + 1} of {len(ranked)}"
        return f"{trial.where(look)}, where it was {rank} with {ours}, against {theirs} for {leader.name}"

    def merit(self, trial: Trial, look: Look) -> float:
        return self._merit_of(_file(trial, look))

    def merits(self, trial: Trial) -> list[float]:
        """Of a finished trial, or of any other at each look that it has reached."""
        if trial.record.state == "finished":
            return [self._merit_of(trial.run.oof)]
        looks = LOOKS if trial.record.state in ("stopped", "unfinished") else ()
        return [self.merit(trial, look) for look in looks if trial.predictions_at(look)]

    def _merit_of(self, path: Path) -> float:
        if path not in self._scores:
            oof = self._load(path)
            truth = self._truth.where(self._truth.covered_by(oof))
            self._scores[path] = self._metric(truth.labels, truth.answered_by(oof).values)
        return self._metric.merit(self._scores[path])

    def _is_clear(self, ahead: Predictions, behind: Predictions) -> bool:
        """A paired test alone would find even a trifling gap, which another seed might turn round."""
        metric, truth = self._metric, self._truth
        truth = truth.where(truth.covered_by(ahead) & truth.covered_by(behind))
        answers = [metric.answers(truth.answered_by(oof).values) for oof in (ahead, behind)]
        draws = resampled_scores(metric, truth.labels, truth.groups, *answers)
        first, second = draws.T if metric.higher_is_better else -draws.T
        own, gap = interval(first), interval(first - second)
        return bool(own and gap and gap[0] > 0 and np.nanmedian(second) < own[0])

    def _load(self, path: Path) -> Predictions:
        return Predictions.load(path, self._metric.task)


def _file(trial: Trial, look: Look) -> Path:
    path = trial.predictions_at(look)
    assert path
    return path
