"""The next point to try, by Optuna's TPE. The study is rebuilt each time, so none is stored."""

import math
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from foldwise.config.sweep import Range
from foldwise.core.plugins import import_extra
from foldwise.planner.sweep.space import Point, Space

_RANDOM_TRIALS = 6
_GUIDED_DRAWS, _DRAWS = 10, 300
"""Among few values TPE keeps picking the best again, so later draws are random."""


class Outcome(NamedTuple):
    name: str
    point: Point
    state: str
    merits: Sequence[float]
    """Higher is better: a finished trial's score, or a stopped one's at each look that it reached."""


class Search:
    def __init__(self, space: Space) -> None:
        self._space = space
        self._optuna = import_extra("optuna", "optuna", "A sweep with a range or with sweep.trials")
        self._distributions = {key: self._distribution(key) for key in space.values}

    def propose(self, outcomes: Sequence[Outcome]) -> Point | None:
        """The same outcomes give the same point. None if no new one turns up."""
        optuna, known = self._optuna, {None, *(outcome.name for outcome in outcomes)}
        verbosity = optuna.logging.get_verbosity()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        try:
            with warnings.catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
                points = (self._draw(outcomes, attempt) for attempt in range(_DRAWS))
                return next((point for point in points if self._space.name_of(point) not in known), None)
        finally:
            optuna.logging.set_verbosity(verbosity)

    def _draw(self, outcomes: Sequence[Outcome], attempt: int) -> Point:
        seed = len(outcomes) * _DRAWS + attempt
        sampler = self._optuna.samplers.TPESampler(
            n_startup_trials=_RANDOM_TRIALS, seed=seed, constant_liar=True
        )
        study = self._optuna.create_study(direction="maximize", sampler=sampler)
        if attempt < _GUIDED_DRAWS:
            study.add_trials([self._as_trial(outcome) for outcome in outcomes])
        return {key: self._value(key, drawn) for key, drawn in study.ask(self._distributions).params.items()}

    def _as_trial(self, outcome: Outcome) -> Any:
        """TPE ignores a failed trial and would try its like again. A pruned one with no score ranks last."""
        states, merits = self._optuna.trial.TrialState, [m for m in outcome.merits if math.isfinite(m)]
        fields: dict[str, Any] = {"state": states.PRUNED, "intermediate_values": dict(enumerate(merits))}
        if outcome.state == "unfinished":
            fields = {"state": states.RUNNING}
        elif outcome.state == "finished" and merits:
            fields = {"value": merits[-1]}
        params = {
            key: outcome.point[key] if isinstance(values, Range) else values.index(outcome.point[key])
            for key, values in self._space.values.items()
        }
        return self._optuna.trial.create_trial(params=params, distributions=self._distributions, **fields)

    def _distribution(self, key: str) -> Any:
        kinds, values = self._optuna.distributions, self._space.values[key]
        if not isinstance(values, Range):  # By position, since Optuna takes no list or section as a value.
            return kinds.CategoricalDistribution(range(len(values)))
        if self._space.is_whole(key):
            return kinds.IntDistribution(values.low, values.high, values.log, values.step or 1)
        return kinds.FloatDistribution(values.low, values.high, values.log, values.step)

    def _value(self, key: str, drawn: Any) -> Any:
        values = self._space.values[key]
        if not isinstance(values, Range):
            return values[drawn]
        if isinstance(drawn, int):
            return drawn
        # People read and retype these, so they get about three digits.
        scale = min(values.high - values.low, drawn if values.log else math.inf)
        digits = (11 if values.step else 2) - math.floor(math.log10(scale))
        return min(max(round(drawn, digits), values.low), values.high)
