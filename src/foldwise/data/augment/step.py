"""What the fast transforms share: albumentations' way of writing arguments."""

from abc import abstractmethod
from random import Random
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict

from foldwise.config.section import Probability
from foldwise.data.augment.frame import Frame

T = TypeVar("T")


def _ordered(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError("the lower end comes first")
    return pair


def _around_zero(value: Any) -> Any:
    return (-abs(value), abs(value)) if isinstance(value, int | float) else value


def _as_rgb(value: Any) -> Any:
    return (value,) * 3 if isinstance(value, int | float) else value


Range = Annotated[tuple[T, T], AfterValidator(_ordered)]
Limit = Annotated[Range[T], BeforeValidator(_around_zero)]
"""A range, where one number x stands for -x to x."""
Colour = Annotated[tuple[float, float, float], BeforeValidator(_as_rgb)]


class FastStep(BaseModel):
    """The albumentations transform of the same name and defaults.

    Its fields are the arguments that it can honour. With any other, albumentations itself does the work.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    p: Probability = 0.5

    def __call__(self, frame: Frame, random: Random) -> Frame:
        return self.apply(frame, random) if random.random() < self.p else frame

    @abstractmethod
    def apply(self, frame: Frame, random: Random) -> Frame: ...
