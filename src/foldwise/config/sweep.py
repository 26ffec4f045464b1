"""Keys under `sweep`. Whether the swept keys exist, and take these values, only `make sweep` checks."""

import math
from collections.abc import Iterator
from typing import Annotated, Any, Self

from pydantic import Field, PositiveInt, ValidationError, field_validator, model_validator

from foldwise.config.section import Section
from foldwise.core.errors import InputError

_FORMS = "Give a list, as `[0.1, 0.2]`, or a range, as `{low: 1e-4, high: 1e-2, log: true}`."


class Range(Section):
    low: int | float = Field(description="The lower end of a range.")
    high: int | float = Field(description="Its upper end.")
    log: bool = Field(False, description="Search it on a logarithmic scale, as suits a learning rate.")
    step: Annotated[int | float, Field(gt=0)] | None = Field(
        None, description="Take only `low`, `low + step` and so on."
    )

    @model_validator(mode="after")
    def _can_be_searched(self) -> Self:
        if self.low >= self.high:
            raise ValueError(f"low ({self.low}) should be less than high ({self.high})")
        if self.log and self.low <= 0:
            raise ValueError(f"log needs a low above 0, not {self.low}")
        if self.log and self.step:
            raise ValueError("log and step do not go together")
        if not self.holds(self.high):
            raise ValueError(f"steps of {self.step} from {self.low} do not end at {self.high}")
        return self

    def holds(self, value: Any) -> bool:
        if not isinstance(value, int | float) or not self.low <= value <= self.high:
            return False
        steps = (value - self.low) / self.step if self.step else 0
        return math.isclose(steps, round(steps), rel_tol=0, abs_tol=1e-9)


class SweepConfig(Section):
    values: dict[str, tuple[Any, ...] | Range] = Field(
        default_factory=dict,
        description="For each dotted key, a list of values or a range: `{train.mixup: [0, 0.2], train.lr: "
        "{low: 1e-4, high: 1e-2, log: true}}`. See docs/sweep.md.",
    )
    trials: PositiveInt | None = Field(
        None,
        description="How many trials Optuna picks. By default lists make a whole grid, and a range makes 20.",
    )
    prune: bool = Field(True, description="Stop poor trials early.")

    @model_validator(mode="before")
    @classmethod
    def _keys_are_under_values(cls, section: Any) -> Any:
        for key, value in section.items() if isinstance(section, dict) else ():
            if key not in cls.model_fields and isinstance(value, list | dict):
                raise InputError(
                    f'sweep: there is no key "{key}".',
                    "What varies goes under `values`, as in `sweep: {values: {train.lr: [3e-4, 1e-3]}}`.",
                )
        return section

    @field_validator("values", mode="before")
    @classmethod
    def _by_dotted_key(cls, values: Any) -> Any:
        """A null takes back a key of the config that this one extends."""
        if not isinstance(values, dict):
            return {} if values is None else values
        return {key: found for key, found in dict(_leaves(values)).items() if found is not None}


def _leaves(tree: dict[Any, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in tree.items():
        key = f"{prefix}{name}"
        if isinstance(value, dict) and any(isinstance(item, list | tuple | dict) for item in value.values()):
            yield from _leaves(value, f"{key}.")
        elif isinstance(value, dict):
            yield key, _range(key, value)
        elif value is None or isinstance(value, Range) or (isinstance(value, list | tuple) and value):
            yield key, value
        else:
            raise InputError(
                f"sweep.values: {key} has {value!r:.100}, which is nothing to choose from.", _FORMS
            )


def _range(key: str, fields: dict[Any, Any]) -> Range:
    """Checked here, since pydantic's account would leave out the key."""
    try:
        return Range.model_validate(fields)
    except ValidationError as error:
        first = error.errors()[0]
        place, cause = "".join(map(str, first["loc"][:1])), first["msg"].removeprefix("Value error, ")
        causes = {"missing": f"it has no {place}", "extra_forbidden": f'a range has no "{place}"'}
        cause = causes.get(first["type"], f"{place} cannot be {first['input']!r:.100}" if place else cause)
        raise InputError(f"sweep.values: the range of {key} cannot be used: {cause}.", _FORMS) from error
