"""Runs side by side on the rows that they share, and whether their gaps are more than noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from foldwise.artifacts.blends import Interval
from foldwise.artifacts.predictions import Predictions
from foldwise.blending.assessment import nest, nesting_folds
from foldwise.blending.combine import combiner_for
from foldwise.blending.members import Truth
from foldwise.core.top_k import Values
from foldwise.metrics.metric import Metric, interval, resampled_scores
from foldwise.report.runs import Run

VERDICTS = {True: "more than noise", False: "within noise", None: "noise unknown"}
"""By `Standing.beyond_noise`."""
_FEWEST_GROUPS = 5
"""A bootstrap of fewer finds no noise at all, or far too little."""


@dataclass(frozen=True)
class Standing:
    run: Run
    score: float | None = None
    """None for a run that has none of the shared rows."""
    gap: float | None = None
    """How much worse than the best it is, whatever the metric's direction. None for the best itself."""
    interval: Interval | None = None
    """Of the gap, from a bootstrap in which both runs see the same groups."""

    @property
    def beyond_noise(self) -> bool | None:
        return None if self.interval is None else self.interval[0] > 0


def standings(runs: Sequence[Run], metric: Metric, truth: Truth) -> tuple[list[Standing], Truth]:
    """The runs, best first, and the rows that score them."""
    compared, shared = _sharing_rows(runs, truth)
    answers = {run.name: nested_answers(metric, shared, run.oof) for run in compared if run.oof}
    scores = {name: float(metric.formula(shared.labels, one)(None)) for name, one in answers.items()}
    ranked = [run for run in compared if np.isfinite(scores[run.name])]
    ranked.sort(key=lambda run: (-metric.merit(scores[run.name]), run.name))
    found = [Standing(run, scores[run.name]) for run in ranked[:1]]
    if len(ranked) > 1:
        draws = resampled_merits(metric, shared, [answers[run.name] for run in ranked])
        gaps = draws[:, :1] - draws
        for run, drawn in zip(ranked[1:], gaps.T[1:], strict=True):
            score = scores[run.name]
            found.append(Standing(run, score, abs(scores[ranked[0].name] - score), interval(drawn)))
    names = {run.name for run in ranked}
    return [*found, *(Standing(run) for run in runs if run.name not in names)], shared


def nested_answers(metric: Metric, truth: Truth, oof: Predictions) -> Values:
    """What one run would submit for these rows, by thresholds that are tuned on other rows, as in a blend."""
    alone, folds = combiner_for(metric.task, "mean", [1.0]), nesting_folds(truth.folds, truth.groups)
    return nest(alone, truth.labels, [oof.take(truth.ids).values], folds).answers


def resampled_merits(metric: Metric, truth: Truth, answers: Sequence[Values]) -> np.ndarray:
    """(draws, len(answers)), where more is better. NaN if the groups are too few to show their noise."""
    if len(np.unique(truth.groups)) < _FEWEST_GROUPS:
        return np.full((1, len(answers)), np.nan)
    draws = resampled_scores(metric, truth.labels, truth.groups, *answers)
    return draws if metric.higher_is_better else -draws


def _sharing_rows(runs: Sequence[Run], truth: Truth) -> tuple[list[Run], Truth]:
    """From the run with most rows down. One that would leave no row in common is passed over."""
    covers = [(run, truth.covered_by(run.oof)) for run in runs if run.oof]
    compared, common = [], np.ones(len(truth.ids), bool)
    for run, covered in sorted(covers, key=lambda each: (-each[1].sum(), each[0].name)):
        if (common & covered).any():
            compared.append(run)
            common &= covered
    return compared, truth.where(common)
