"""The common metrics, and what all built-in ones share. A new one is one more function under `@built_in`.

A blend is scored thousands of times, by the search and by the bootstrap, and scikit-learn's input checks
cost more than the sums. So each formula does its sorting or its row losses once and returns a `Tally`, which
scores any resample of those rows. The tests hold every one to scikit-learn.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

import numpy as np

from foldwise.artifacts.task import Task
from foldwise.core.errors import InputError, suggest

Counts = np.ndarray | None
"""How often each row is drawn. None is once each."""
Tally = Callable[[Counts], float]

Formula = Callable[..., Tally]
Thresholds = Sequence[float] | np.ndarray | None

CLIP = 1e-15  # Kaggle's bound on a probability in log loss.


T_co = TypeVar("T_co", covariant=True)


@dataclass(frozen=True)
class Part(Generic[T_co]):
    """One head of a task."""

    name: str
    target: T_co
    columns: slice
    weight: float = 1.0

    def known(self, labels: np.ndarray) -> np.ndarray:
        """Which rows have a label for it."""
        return ~np.isnan(labels[:, self.columns.start])


class Outputs(ABC):
    """All that a metric knows of a task's labels and predictions. Every Target is one."""

    has_classes: ClassVar[bool] = False
    """Whether labels are 0 or 1 and predictions are probabilities. Otherwise both are amounts."""
    exclusive: ClassVar[bool] = False
    """Whether a row has exactly one class."""
    one_hot: ClassVar[bool] = False
    """Whether each of those classes has a column. If not, there are two, and the column is the second's."""
    has_shares: ClassVar[bool] = False
    """Whether a label may be shared between the classes."""
    has_grades: ClassVar[bool] = False
    has_spread: ClassVar[bool] = False
    """Whether the second output is the first's standard deviation."""
    has_heads: ClassVar[bool] = False
    has_masks: ClassVar[bool] = False

    def __init__(self, task: Task) -> None:
        self.task = task

    @property
    @abstractmethod
    def parts(self) -> Sequence["Part[Outputs]"]:
        """Its heads."""

    @abstractmethod
    def decide(self, values: np.ndarray, thresholds: Thresholds = None) -> np.ndarray:
        """The labels that `values` stand for, in their shape."""

    def as_classes(self, values: np.ndarray) -> np.ndarray:
        """With a column for every class."""
        return values


class BuiltIn(NamedTuple):
    formula: Formula
    fits: Callable[[type[Outputs]], bool] = lambda outputs: outputs.has_classes
    higher_is_better: bool = True
    needs_decisions: bool = False
    takes_shares: bool = False
    """Otherwise it is given the likeliest class of a soft label."""
    joins_heads: bool = False


BUILT_IN: dict[str, BuiltIn] = {}


def built_in(**needs: Any) -> Callable[[Formula], BuiltIn]:
    return lambda formula: BUILT_IN.setdefault(formula.__name__, BuiltIn(formula, **needs))


def _has_amounts(outputs: type[Outputs]) -> bool:
    return not (outputs.one_hot or outputs.has_spread or outputs.has_heads)


@built_in(fits=lambda outputs: outputs.has_classes or outputs.has_grades, needs_decisions=True)
def accuracy(outputs: Outputs, labels: np.ndarray, chosen: np.ndarray) -> Tally:
    return mean_of(row_sums(abs(labels - chosen)) == 0)


@built_in(fits=lambda outputs: outputs.exclusive, needs_decisions=True)
def balanced_accuracy(outputs: Outputs, labels: np.ndarray, chosen: np.ndarray) -> Tally:
    labels, chosen = outputs.as_classes(labels), outputs.as_classes(chosen)
    hits = labels * chosen

    def tally(counts: Counts) -> float:
        support = totals(labels, counts)
        return float(np.mean(totals(hits, counts)[support > 0] / support[support > 0]))

    return tally


@built_in(fits=lambda outputs: outputs.exclusive, needs_decisions=True)
def recall(outputs: Outputs, labels: np.ndarray, chosen: np.ndarray) -> Tally:
    """Macro recall. Unlike in balanced accuracy, a class that is only predicted counts, as 0."""
    labels, chosen = outputs.as_classes(labels), outputs.as_classes(chosen)
    parts = (labels * chosen, labels, chosen)

    def tally(counts: Counts) -> float:
        hits, actual, claimed = (totals(part, counts) for part in parts)
        return float(np.mean((hits / np.maximum(actual, 1))[actual + claimed > 0]))

    return tally


@built_in()
def auc(outputs: Outputs, labels: np.ndarray, values: np.ndarray) -> Tally:
    """The mean over the outputs that have both positive and negative rows."""
    columns = [_column_auc(labels[:, k] >= 0.5, values[:, k]) for k in range(labels.shape[1])]

    def tally(counts: Counts) -> float:
        defined = [area for column in columns if not np.isnan(area := column(counts))]
        return float(np.mean(defined)) if defined else np.nan

    return tally


def _column_auc(positive: np.ndarray, values: np.ndarray) -> Tally:
    positives, negatives = values[positive], values[~positive]
    ordered, ordered_positives = np.sort(negatives), np.sort(positives)
    beaten, matched = (
        ordered.searchsorted(ordered_positives),
        ordered.searchsorted(ordered_positives, "right"),
    )

    @cache
    def rows_in_order() -> tuple[np.ndarray, np.ndarray]:
        return np.flatnonzero(positive)[positives.argsort()], np.flatnonzero(~positive)[negatives.argsort()]

    def tally(counts: Counts) -> float:
        if counts is None:
            wins, pairs = (beaten.sum() + matched.sum()) / 2, len(positives) * len(negatives)
        else:
            ups, downs = (counts[rows] for rows in rows_in_order())
            below = np.concatenate([[0], downs.cumsum()])
            wins, pairs = ups @ (below[beaten] + below[matched]) / 2, ups.sum() * below[-1]
        return float(wins / pairs) if pairs else np.nan

    return tally


@built_in(higher_is_better=False, takes_shares=True)
def log_loss(
    outputs: Outputs, labels: np.ndarray, values: np.ndarray, weights: Mapping[str, float] | None = None
) -> Tally:
    weight = output_weights(outputs.task, weights or {})
    values = np.clip(values.astype(np.float64), CLIP, 1 - CLIP)
    if outputs.has_shares:
        losses, row_weights = -(labels * np.log(values / row_sums(values)[:, None])) @ weight, labels @ weight
        return lambda counts: float(totals(losses, counts) / totals(row_weights, counts))
    if outputs.one_hot:
        losses = -np.log(row_sums(labels * values) / row_sums(values))
        row_weights = labels @ weight
        return lambda counts: float(totals(losses * row_weights, counts) / totals(row_weights, counts))
    losses = -(labels * np.log(values) + (1 - labels) * np.log(1 - values))
    return mean_of(losses @ weight / weight.sum())


def output_weights(task: Task, weights: Mapping[str, float]) -> np.ndarray:
    if not isinstance(weights, Mapping):
        raise ValueError(f"weights should name outputs, as in {{{task.outputs[-1]}: 2}}")
    named = {str(name): weight for name, weight in weights.items()}
    for name in named.keys() - task.outputs:
        raise InputError(
            f'task.metric.args.weights: there is no output "{name}".', suggest(name, task.outputs)
        )
    weight = np.array([named.get(name, 1) for name in task.outputs], np.float64)
    if not ((weight >= 0).all() and weight.any()):
        raise ValueError("weights should not be negative, nor all 0")
    return weight


@built_in(needs_decisions=True)
def f1(
    outputs: Outputs, labels: np.ndarray, chosen: np.ndarray, average: str | None = None, beta: float = 1.0
) -> Tally:
    usual = "macro" if outputs.one_hot else "binary" if outputs.exclusive else "samples"
    average = average or usual
    if average not in (allowed := sorted({usual, "macro", "micro", "weighted"})):
        raise ValueError(f'average is "{average}", and a {outputs.task.kind} task takes {", ".join(allowed)}')
    if average != "binary":
        labels, chosen = outputs.as_classes(labels), outputs.as_classes(chosen)
    parts = (labels * chosen, labels, chosen)

    def score(hits: np.ndarray, actual: np.ndarray, claimed: np.ndarray) -> np.ndarray:
        return (1 + beta**2) * hits / np.maximum(beta**2 * actual + claimed, 1e-12, dtype=np.float64)

    if average == "samples":
        return mean_of(score(*map(row_sums, parts)))

    def tally(counts: Counts) -> float:
        hits, actual, claimed = (totals(part, counts) for part in parts)
        if average in ("binary", "micro"):
            return float(score(hits.sum(), actual.sum(), claimed.sum()))
        seen = (actual + claimed > 0) | (not outputs.exclusive)
        weight = actual if average == "weighted" else seen
        return float(score(hits, actual, claimed) @ weight / weight.sum()) if weight.any() else 0.0

    return tally


@built_in(fits=lambda outputs: outputs.exclusive and not outputs.one_hot)
def probabilistic_f1(outputs: Outputs, labels: np.ndarray, values: np.ndarray, beta: float = 1.0) -> Tally:
    """F1 with each probability counted as that much of a positive."""
    return f1.formula(outputs, labels, values.clip(0, 1), beta=beta)


@built_in(
    fits=lambda outputs: outputs.exclusive or (_has_amounts(outputs) and not outputs.has_classes),
    needs_decisions=True,
)
def kappa(
    outputs: Outputs, labels: np.ndarray, chosen: np.ndarray, weights: str | None = "quadratic"
) -> Tally:
    if weights not in ("quadratic", "linear", "none", None):
        raise ValueError(f'weights is "{weights}", and should be quadratic, linear or none')
    if outputs.one_hot:
        grades = np.stack([labels.argmax(axis=1), chosen.argmax(axis=1)])
        levels = np.arange(labels.shape[1])
    else:
        both = np.rint(np.stack([labels[:, 0], chosen[:, 0]]))
        levels = np.unique(both)
        grades = levels.searchsorted(both)
    distance = np.abs(levels[grades[0]] - levels[grades[1]]).astype(np.float64)
    penalty = distance**2 if weights == "quadratic" else distance if weights == "linear" else distance > 0

    def tally(counts: Counts) -> float:
        true, said = (np.bincount(side, counts, len(levels)).astype(np.float64) for side in grades)
        by_chance = _all_pairs(true, said, levels - levels[0], weights) / true.sum()
        return float(1 - totals(penalty, counts) / by_chance) if by_chance else np.nan

    return tally


def _all_pairs(true: np.ndarray, said: np.ndarray, levels: np.ndarray, weights: str | None) -> float:
    """true @ penalties @ said, without the square table of penalties."""
    rows, levels = true.sum(), levels.astype(np.float64)
    if weights == "quadratic":
        return rows * (true + said) @ levels**2 - 2 * (true @ levels) * (said @ levels)
    if weights == "linear":
        below, under = true.cumsum()[:-1], said.cumsum()[:-1]
        return np.diff(levels) @ (below * (rows - under) + under * (rows - below))
    return rows**2 - true @ said


@built_in(fits=_has_amounts, higher_is_better=False)
def rmse(outputs: Outputs, labels: np.ndarray, values: np.ndarray) -> Tally:
    """The mean of the outputs' own errors, which Kaggle calls MCRMSE."""
    squares = (labels.astype(np.float64) - values) ** 2
    ones = np.ones(len(labels))
    return lambda counts: float(np.sqrt(totals(squares, counts) / totals(ones, counts)).mean())


@built_in(fits=_has_amounts, higher_is_better=False)
def mae(outputs: Outputs, labels: np.ndarray, values: np.ndarray) -> Tally:
    return mean_of(row_sums(np.abs(labels.astype(np.float64) - values)) / labels.shape[1])


@built_in(fits=_has_amounts)
def r2(
    outputs: Outputs, labels: np.ndarray, values: np.ndarray, weights: Mapping[str, float] | None = None
) -> Tally:
    """Over all the outputs' cells at once, about their one weighted mean."""
    weight = output_weights(outputs.task, weights or {})
    centred = labels - labels.mean(dtype=np.float64)
    errors = (labels.astype(np.float64) - values) ** 2
    sums = np.column_stack([part @ weight for part in (errors, centred, centred**2, np.ones_like(errors))])

    def tally(counts: Counts) -> float:
        missed, first, second, total = totals(sums, counts)
        spread = second - first**2 / total
        return float(1 - missed / spread) if spread > 1e-12 * second else np.nan

    return tally


def mean_of(rows: np.ndarray) -> Tally:
    return lambda counts: float(rows.mean() if counts is None else counts @ rows / counts.sum())


# Products with ones, because numpy's own sum is many times slower along a short axis.
def totals(rows: np.ndarray, counts: Counts) -> np.ndarray:
    return (np.ones(rows.shape[0]) if counts is None else counts) @ rows


def row_sums(rows: np.ndarray) -> np.ndarray:
    return rows @ np.ones(rows.shape[1], rows.dtype)
