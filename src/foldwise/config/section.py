"""What all config sections are made of."""

import pkgutil
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, TypeAdapter, model_validator

T = TypeVar("T")


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else () if value is None else (value,)


Many = Annotated[tuple[T, ...], BeforeValidator(_listed)]
"""A list, where one item may be written without the brackets."""
Probability = Annotated[float, Field(ge=0, le=1)]


def one_of(finder: str) -> BeforeValidator:
    """A name among those that `module:function` finds. They live above the config, so it asks on use."""

    def check(value: Any) -> str:
        names: Any = Literal[*pkgutil.resolve_name(finder)()]
        return TypeAdapter(names).validate_python(value)

    return BeforeValidator(check)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", coerce_numbers_to_str=True, allow_inf_nan=False)


class Spec(Section):
    """`{name, args}`, or the name alone. The name may be `package.module:factory` or `file.py:factory`."""

    name: str
    args: dict[str, Any] = Field(default_factory=dict)

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, value: Any) -> Any:
        return {"name": value} if isinstance(value, str) else value
