"""A metric from the user's code, called the way scikit-learn calls its own."""

import inspect
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from foldwise.core import console, plugins
from foldwise.core.errors import InputError
from foldwise.metrics.formulas import Counts, Outputs, Tally

KEY = "task.metric"
_MOST_TRIED = 1000
_warned: set[tuple[str, str, int]] = set()
_TRAITS = ("higher_is_better", "needs_decisions")


@dataclass(frozen=True)
class UserMetric:
    outputs: Outputs
    function: Callable[[np.ndarray, np.ndarray], float]
    needs_decisions: bool = False
    higher_is_better: bool = True
    is_trial: bool = False

    @classmethod
    def adapt(cls, outputs: Outputs, named: plugins.Factory) -> Self:
        """`named` is `function(labels, predictions, **args)`, or a factory that returns one from `args`.

        A trait that neither `args` nor an attribute states is found by trying the function.
        """
        task = outputs.task
        args = {name: value for name, value in task.metric.args.items() if name not in _TRAITS}
        is_factory = not _takes_rows(named, args)
        made = plugins.call(named, KEY, **args) if is_factory else named
        higher, decisions = (task.metric.args.get(trait, getattr(made, trait, None)) for trait in _TRAITS)
        metric = cls(outputs, made if is_factory else partial(made, **args), bool(decisions))
        if len(task.outputs) > _MOST_TRIED and outputs.has_classes:
            return replace(metric._tried_on_fewer_classes(named, higher, decisions), outputs=outputs)
        if decisions is None and not metric._takes_probabilities():
            metric = replace(metric, needs_decisions=True)
        good, bad = metric._trial()
        if higher is None and not (good > bad or good < bad):
            raise InputError(
                f"{KEY}: {task.metric.name} scores right answers {good} and wrong ones {bad}.",
                f"Check the function, or set {KEY}.args.higher_is_better.",
            )
        return replace(metric, higher_is_better=bool(good > bad if higher is None else higher))

    def _tried_on_fewer_classes(self, named: plugins.Factory, higher: object, decisions: object) -> Self:
        """A trial has a row for each class, which would cost their number squared."""
        if higher is not None and decisions is not None:
            return replace(self, higher_is_better=bool(higher))
        task = self.outputs.task
        fewer = task.model_copy(update={"outputs": task.outputs[:_MOST_TRIED]})
        try:
            return self.adapt(type(self.outputs)(fewer), named)
        except InputError as error:
            raise InputError(
                f"{error.problem} It was tried on only {_MOST_TRIED:,} of the classes.",
                f"If it needs them all, set higher_is_better and needs_decisions in {KEY}.args.",
            ) from error

    def formula(self, labels: np.ndarray, answers: np.ndarray) -> Tally:
        hard = self.needs_decisions or not self.outputs.has_shares
        labels, answers = self._shaped(labels, hard), self._shaped(answers, self.needs_decisions)

        def tally(counts: Counts) -> float:
            rows = np.arange(len(labels)).repeat(1 if counts is None else counts.astype(np.int64))
            return float(self.function(labels[rows], answers[rows]))

        return partial(self._guarded, tally, labels)

    def _guarded(self, tally: Tally, labels: np.ndarray, counts: Counts) -> float:
        try:
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                score = tally(counts)
        except Exception as error:
            drawn = labels if counts is None else labels[counts > 0]
            if isinstance(error, ValueError | ZeroDivisionError) and self._lacks_a_class(drawn):
                return np.nan
            raise InputError(
                f"{KEY}: {self.outputs.task.metric.name} failed ({type(error).__name__}: {error}).",
                "It should take (labels, predictions), as scikit-learn's metrics do, and return one number.",
            ) from error
        # Made-up and resampled rows say nothing of the data, and the parent scores whatever a worker does.
        if counts is None and not self.is_trial and not console.is_relayed():
            for warning in caught:
                _warn_once(self.outputs.task.metric.name, warning)
        return score

    def _lacks_a_class(self, labels: np.ndarray) -> bool:
        if labels.ndim == 1 and self.outputs.one_hot:
            return len(np.unique(labels)) < len(self.outputs.task.outputs)
        return bool(np.any(labels.min(axis=0) == labels.max(axis=0)))

    def _shaped(self, rows: np.ndarray, decided: bool) -> np.ndarray:
        if self.outputs.one_hot:
            return rows.argmax(axis=1) if decided else _summing_to_one(rows)
        return rows[:, 0] if rows.shape[1] == 1 else rows

    def _takes_probabilities(self) -> bool:
        try:
            good, bad = self._trial()
        except InputError:
            return False
        return good > bad or good < bad

    def _trial(self) -> tuple[float, float]:
        """The scores of nearly right predictions and of the same predictions on the wrong rows."""
        labels = made_up_rows(self.outputs)
        close = 0.9 * labels.astype(np.float64) + 0.1 / max(labels.shape[1], 2)
        answers = self.outputs.decide(close) if self.needs_decisions else close
        formula = replace(self, is_trial=True).formula
        return formula(labels, answers)(None), formula(labels, np.roll(answers, 1, axis=0))(None)


def _summing_to_one(rows: np.ndarray) -> np.ndarray:
    """To double precision, which is what scikit-learn checks. Stored predictions have nine digits."""
    rows = rows.astype(np.float64)
    rows[~rows.any(axis=1)] = 1
    return rows / rows.sum(axis=1, keepdims=True)


def _warn_once(name: str, warning: warnings.WarningMessage) -> None:
    """Once for each line that warns: the text may hold numbers that change."""
    if (place := (name, warning.filename, warning.lineno)) not in _warned:
        _warned.add(place)
        console.warn(f"{KEY}: {name} warns: {warning.message}")


def made_up_rows(outputs: Outputs) -> np.ndarray:
    """Labels in which neighbouring rows differ, and every class occurs unless there are very many."""
    count = len(outputs.task.outputs)
    if outputs.has_heads:
        blocks = [made_up_rows(part.target) for part in outputs.parts]
        rows = np.arange(max(map(len, blocks)))
        return np.hstack([block[rows % len(block)] for block in blocks])
    if outputs.has_classes:
        return np.tile(np.eye(max(count, 2) if count <= _MOST_TRIED else 2, count, dtype=np.float32), (2, 1))
    return np.tile(np.arange(8, dtype=np.float32)[:, None] % 4 + 1, count)


def _takes_rows(function: plugins.Factory, args: dict[str, Any]) -> bool:
    """Whether `args` leaves room for labels and predictions, and a call without them would fail."""
    positional = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)
    left = [
        p
        for p in inspect.signature(function).parameters.values()
        if p.kind in positional and p.name not in args
    ]
    return len(left) >= 2 and left[0].default is left[0].empty
