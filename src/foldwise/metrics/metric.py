"""A competition's metric, built in or the user's own, behind one interface."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from foldwise.artifacts.task import Kind, Task
from foldwise.config.section import Spec
from foldwise.core import plugins
from foldwise.core.errors import InputError
from foldwise.metrics import formulas
from foldwise.metrics.formulas import Tally
from foldwise.metrics.user_metric import KEY, UserMetric, made_up_rows
from foldwise.targets.decisions import Thresholds, decide


@dataclass(frozen=True)
class Metric:
    task: Task
    name: str
    higher_is_better: bool
    needs_decisions: bool
    """Whether it scores labels, not probabilities."""
    formula: Callable[[np.ndarray, np.ndarray], Tally]

    def __call__(self, labels: np.ndarray, values: np.ndarray, thresholds: Thresholds | None = None) -> float:
        """The score over all rows; NaN where it is undefined, as AUC is for one class."""
        if not len(labels) or not np.isfinite(values).all():
            return np.nan
        return self.formula(labels, self.answers(values, thresholds))(None)

    def answers(self, values: np.ndarray, thresholds: Thresholds | None = None) -> np.ndarray:
        """What would be submitted for `values`, which is what `formula` takes."""
        return decide(self.task, values, thresholds) if self.needs_decisions else values

    def merit(self, score: float | None) -> float:
        """A score turned so that more is better, and an undefined one is worst."""
        if score is None or np.isnan(score):
            return -np.inf
        return score if self.higher_is_better else -score


class _BuiltIn(NamedTuple):
    formula: Callable[..., Tally]
    kinds: tuple[Kind, ...]
    higher_is_better: bool = True
    needs_decisions: bool = False


_CLASSES: tuple[Kind, ...] = ("binary", "multiclass", "multilabel")
_BUILT_IN = {
    "accuracy": _BuiltIn(formulas.accuracy, _CLASSES, needs_decisions=True),
    "balanced_accuracy": _BuiltIn(formulas.balanced_accuracy, ("binary", "multiclass"), needs_decisions=True),
    "auc": _BuiltIn(formulas.auc, _CLASSES),
    "log_loss": _BuiltIn(formulas.log_loss, _CLASSES, higher_is_better=False),
    "f1": _BuiltIn(formulas.f1, _CLASSES, needs_decisions=True),
    "kappa": _BuiltIn(formulas.kappa, ("binary", "multiclass", "regression"), needs_decisions=True),
    "rmse": _BuiltIn(formulas.rmse, ("regression", "binary", "multilabel"), higher_is_better=False),
    "mae": _BuiltIn(formulas.mae, ("regression", "binary", "multilabel"), higher_is_better=False),
}


def default_metric(kind: Kind) -> Spec:
    return Spec(name={"binary": "auc", "multiclass": "accuracy", "multilabel": "auc"}.get(kind, "rmse"))


def metric_for(task: Task) -> Metric:
    """The task's metric, tried once on made-up rows so that a mistake shows before any training."""
    name = task.metric.name
    factory = plugins.resolve(name, {known: entry.formula for known, entry in _BUILT_IN.items()}, KEY)
    if plugins.is_plugin(name):
        own = UserMetric.adapt(task, factory)
        return Metric(task, name.rpartition(":")[2], own.higher_is_better, own.needs_decisions, own.formula)
    entry = _BUILT_IN[name]
    if task.kind not in entry.kinds:
        fitting = ", ".join(known for known, other in _BUILT_IN.items() if task.kind in other.kinds)
        raise InputError(f"{KEY}: {name} cannot score a {task.kind} task.", f"Choose from: {fitting}.")
    if task.kind == "regression" and entry.needs_decisions and len(task.outputs) > 1:
        raise InputError(f"{KEY}: {name} scores one target, not {len(task.outputs)}.", "Choose rmse or mae.")
    labels = made_up_rows(task)
    plugins.call(factory, KEY, task, labels, labels, **task.metric.args)
    formula = partial(factory, task, **task.metric.args)
    return Metric(task, name, entry.higher_is_better, entry.needs_decisions, formula)
