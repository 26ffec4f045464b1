"""A competition's metric, built in or the user's own, behind one interface."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from foldwise.artifacts.blends import Interval
from foldwise.artifacts.task import Task
from foldwise.core import plugins, top_k
from foldwise.core.errors import InputError
from foldwise.core.top_k import Values
from foldwise.metrics.formulas import BUILT_IN, Counts, Outputs, Tally, Thresholds
from foldwise.metrics.user_metric import KEY, UserMetric, made_up_rows

DECIDED = "needs_decisions"
"""In a built-in metric's args, this has probabilities turned into labels by tuned thresholds first."""
_MOST_GRADES = 100
_CELLS = 100_000_000
"""A large table gets fewer draws, so that this many predictions are scored at most."""


@dataclass(frozen=True)
class Metric:
    outputs: Outputs
    name: str
    higher_is_better: bool
    needs_decisions: bool
    """Whether it scores labels, not probabilities."""
    formula: Callable[[np.ndarray, np.ndarray], Tally]

    @classmethod
    def of(cls, outputs: Outputs) -> Self:
        """The task's metric, tried once on made-up rows so that a mistake shows before any training."""
        task, name = outputs.task, outputs.task.metric.name
        factory = plugins.resolve(name, {known: entry.formula for known, entry in BUILT_IN.items()}, KEY)
        if plugins.is_plugin(name):
            own = UserMetric.adapt(outputs, factory)
            return cls(
                outputs, name.rpartition(":")[2], own.higher_is_better, own.needs_decisions, own.formula
            )
        entry, fitting = BUILT_IN[name], [known for known in BUILT_IN if BUILT_IN[known].fits(type(outputs))]
        if name not in fitting:
            raise InputError(
                f"{KEY}: {name} cannot score a {task.kind} task.", f"Choose from: {', '.join(fitting)}."
            )
        if entry.needs_decisions and not outputs.has_classes and (count := len(task.targets)) > 1:
            raise InputError(f"{KEY}: {name} scores one target, not {count}.", "Choose rmse or mae.")
        labels, args = made_up_rows(outputs), {k: v for k, v in task.metric.args.items() if k != DECIDED}
        plugins.call(factory, KEY, outputs, labels, labels, **args)

        def formula(labels: np.ndarray, answers: np.ndarray) -> Tally:
            harden = outputs.has_shares and not entry.takes_shares
            return factory(outputs, outputs.decide(labels) if harden else labels, answers, **args)

        decided = entry.needs_decisions or bool(task.metric.args.get(DECIDED))
        return cls(outputs, name, entry.higher_is_better, decided, formula)

    @classmethod
    def mean_of(cls, outputs: Outputs, metrics: Sequence["Metric"]) -> Self:
        """The weighted mean of the heads' own, each on the rows that have its label.

        Where more is better for some heads and worse for others, the errors are subtracted.
        """
        higher = any(metric.higher_is_better for metric in metrics)
        signs = np.array([1 if metric.higher_is_better == higher else -1 for metric in metrics])
        weights = np.array([part.weight for part in outputs.parts])

        def formula(labels: np.ndarray, answers: np.ndarray) -> Tally:
            tallies = [
                _where(part.known(labels), metric, labels[:, part.columns], answers[:, part.columns])
                for part, metric in zip(outputs.parts, metrics, strict=True)
            ]

            def tally(counts: Counts) -> float:
                scores = signs * [one(counts) for one in tallies]
                counted = weights * ~np.isnan(scores)
                return float(np.nan_to_num(scores) @ counted / counted.sum()) if counted.any() else np.nan

            return tally

        decided = any(metric.needs_decisions for metric in metrics)
        return cls(outputs, outputs.task.metric.name, higher, decided, formula)

    @property
    def task(self) -> Task:
        return self.outputs.task

    @property
    def guesses(self) -> int | None:
        """How many classes of a row it looks at, best first, if it scores a ranked list."""
        return guesses_of(self.task)

    def __call__(self, labels: Values, values: Values, thresholds: Thresholds = None) -> float:
        """The score over all rows; NaN where it is undefined, as AUC is for one class."""
        if not labels.shape[0] or not top_k.finite_rows(values).all():
            return np.nan
        return self.formula(labels, self.answers(values, thresholds))(None)

    def answers(self, values: Values, thresholds: Thresholds = None) -> Values:
        """What would be submitted for `values`, which is what `formula` takes."""
        return self.outputs.decide(values, thresholds) if self.needs_decisions else values

    def depends_on_order(self) -> bool:
        """Whether a score changes when a row's classes are numbered in another order."""
        count = len(self.task.outputs)
        if not self.outputs.one_hot or count > _MOST_GRADES or self.name == "log_loss":
            return False  # Log loss finds its weights by name.
        random, labels = np.random.default_rng(0), np.eye(count)[np.arange(20 * count) % (count + 1) % count]
        values = random.dirichlet(np.ones(count), len(labels))
        plain, turned = [self(np.roll(labels, turn, 1), np.roll(values, turn, 1)) for turn in (0, 1)]
        return not np.isclose(plain, turned, equal_nan=True)

    def merit(self, score: float | None) -> float:
        """A score turned so that more is better, and an undefined one is worst."""
        if score is None or np.isnan(score):
            return -np.inf
        return score if self.higher_is_better else -score


def guesses_of(task: Task) -> int | None:
    entry = BUILT_IN.get(task.metric.name)
    k = entry and inspect.signature(entry.formula).parameters.get("k")
    return task.metric.args.get("k", k.default) if k else None


def scores_all_heads(name: str) -> bool:
    """Whether this task.metric is handed all the heads at once, and not each in turn."""
    return plugins.is_plugin(name) or (name in BUILT_IN and BUILT_IN[name].joins_heads)


def _where(rows: np.ndarray, metric: Metric, labels: np.ndarray, answers: np.ndarray) -> Tally:
    if not rows.any():
        return lambda counts: np.nan
    tally = metric.formula(labels[rows], answers[rows])
    return lambda counts: (
        tally(None) if counts is None else tally(counts[rows]) if counts[rows].any() else np.nan
    )


def resampled_scores(
    metric: Metric, labels: np.ndarray, groups: np.ndarray, *answers: np.ndarray
) -> np.ndarray:
    """Scores of shape (draws, len(answers)). Whole groups are drawn, and all answers see the same draw."""
    names, group_of = np.unique(groups, return_inverse=True)
    tallies = [metric.formula(labels, one) for one in answers]
    random = np.random.default_rng(0)
    scores = np.empty((int(np.clip(_CELLS // labels.size, 200, 1000)), len(answers)))
    for draw in scores:
        times = np.bincount(random.integers(len(names), size=len(names)), minlength=len(names))
        counts = times.astype(np.float64)[group_of]
        draw[:] = [tally(counts) for tally in tallies]
    return scores


def interval(draws: np.ndarray) -> Interval | None:
    """The middle 95% of the draws; None when the metric was undefined on most of them."""
    defined = draws[np.isfinite(draws)]
    if len(defined) < len(draws) / 2:
        return None
    low, high = np.percentile(defined, [2.5, 97.5])
    return float(low), float(high)
