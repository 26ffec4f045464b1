"""The points that a `sweep:` section describes, each as an ordinary config."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cached_property, reduce
from typing import Any

from foldwise.config import Config
from foldwise.config.recipe import dotted
from foldwise.config.sweep import Range
from foldwise.core.errors import InputError
from foldwise.core.records import key_of
from foldwise.planner.derived import derive

Point = dict[str, Any]
"""A value for each swept key."""

_MOST_POINTS = 1000
_USUAL_TRIALS = 20
_SWEEPABLE = ("model", "train", "augment", "predict", "task.images", "task.hooks.pixels", "shards.size")
_SHARED = ("train.folds", "train.hours", "train.checkpoint_minutes", "train.resume_from", "train.loggers")
_SHAPE_THE_SCORE = ("task", "folds", "train.folds")


class Space:
    """Making one refuses a key or a value that no trial could have."""

    def __init__(self, config: Config) -> None:
        self.base, self.values = config, config.sweep.values
        if not self.values:
            raise InputError(
                f'The config "{config.name}" has nothing to sweep.',
                "Add a section such as `sweep: {values: {train.lr: [3e-4, 1e-3]}}`. See docs/sweep.md.",
            )
        has_range = any(isinstance(values, Range) for values in self.values.values())
        self.trials = config.sweep.trials or (_USUAL_TRIALS if has_range else None)
        """None for a grid."""
        if not self.trials and (size := math.prod(map(len, self._corners.values()))) > _MOST_POINTS:
            raise InputError(
                f"sweep.values make a grid of {size:,} trials, and {_MOST_POINTS:,} is the most.",
                "Give fewer values, or search among them, as with sweep.trials=50.",
            )
        for key, values in self._corners.items():
            for value in values:
                for leaf in dict(dotted({key: value})) or [key]:
                    _require_sweepable(leaf)
        self.examples = self._examples()
        """By their names, a few points that between them have every value and both ends of every range."""

    def config_at(self, point: Mapping[str, Any], **changes: Any) -> Config:
        """It is named after what it trains and predicts, so one recipe is one run however it was reached."""
        config = derive(self.base, self.base.name, {**point, **changes})
        return config.model_copy(update={"name": f"{config.name}-{_key(config)}"})

    def name_of(self, point: Point) -> str | None:
        """None where its values do not go together."""
        with suppress(InputError):
            return self.config_at(point).name
        return None

    @cached_property
    def grid(self) -> list[tuple[str | None, Point]]:
        return [(self.name_of(point), point) for point in _product(self._corners)]

    def place_of(self, name: str, earlier: Point) -> Point | None:
        """Today's point, if any, for a trial that was made at `earlier`, perhaps of other keys."""
        choices = {}
        for key, values in self.values.items():
            if isinstance(values, Range):
                value = earlier.get(key, _value_at(self.base, key))
                choices[key] = [value] * values.holds(value)
            else:
                choices[key] = [earlier[key]] if key in earlier and earlier[key] in values else list(values)
        return next((point for point in _product(choices) if self.name_of(point) == name), None)

    def is_whole(self, key: str) -> bool:
        """Whether a range holds only whole numbers. `train.mixup: {low: 0, high: 1}` does not."""
        span = self.values[key]
        assert isinstance(span, Range)
        example = self.config_at(next(iter(self.examples.values())))
        numbers = span.low, span.high, span.step or 1, _value_at(example, key)
        return all(isinstance(number, int) for number in numbers)

    @cached_property
    def _corners(self) -> dict[str, list[Any]]:
        return {key: [v.low, v.high] if isinstance(v, Range) else list(v) for key, v in self.values.items()}

    def _examples(self) -> dict[str, Point]:
        found: dict[str, Point] = {}
        for key, values in self._corners.items():
            for value in values:
                points = list(_product(self._corners | {key: [value]}))
                try:
                    point = next((point for point in points if self.name_of(point)), points[0])
                    found.setdefault(self.config_at(point).name, point)
                except InputError as error:
                    problem = error.problem.replace("config: ", "")
                    raise InputError(f"sweep.values: {problem}", error.remedy) from error
        return found


def describe(point: Point) -> str:
    """As overrides."""
    return " ".join(f"{key}={shown(value)}" for key, value in point.items())


def shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def _require_sweepable(key: str) -> None:
    def is_among(keys: tuple[str, ...]) -> bool:
        return any(f"{key}.".startswith(f"{each}.") for each in keys)

    is_misspelt = key.partition(".")[0] not in Config.model_fields  # Deriving a config names the right one.
    if is_misspelt or (is_among(_SWEEPABLE) and not is_among(_SHARED)):
        return
    why = "is shared by all trials"
    if is_among(_SHAPE_THE_SCORE):
        why = "decides the rows, the labels, the folds or the metric, so the trials could not be compared"
    raise InputError(
        f"sweep.values: {key} {why}.", f"Set it outside the sweep, which can vary {', '.join(_SWEEPABLE)}."
    )


def _product(choices: dict[str, list[Any]]) -> Iterator[Point]:
    rows = itertools.islice(itertools.product(*choices.values()), _MOST_POINTS)
    return (dict(zip(choices, row, strict=True)) for row in rows)


def _key(config: Config) -> str:
    return key_of(config.recipe_keys(), config.predict, config.train.seeds, config.train.refit)[:8]


def _value_at(config: Config, key: str) -> Any:
    tree: Any = config.model_dump(mode="json")
    return reduce(
        lambda inner, part: inner.get(part) if isinstance(inner, dict) else None, key.split("."), tree
    )
