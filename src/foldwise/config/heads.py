"""Keys that say what one label is: those of a task, of each of its heads, and of an auxiliary head."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field, NonNegativeFloat, model_validator

from foldwise.config.section import Many, Section, Spec, one_of


def _ascending(bounds: tuple[float, float]) -> tuple[float, float]:
    if bounds[0] >= bounds[1]:
        raise ValueError("the lower end comes first")
    return bounds


Kind = Annotated[str, one_of("foldwise.targets:kinds")]
Bounds = Annotated[tuple[float, float], AfterValidator(_ascending)]


class LabelConfig(Section):
    """Its kind alone may stand for it."""

    target: Many[str] = Field((), description="Its column or columns. The default is the head's name.")
    kind: Kind | None = Field(None, description="Like task.kind.")
    classes: Many[str] = Field((), description="Like task.classes.")
    bounds: Bounds | None = Field(None, description="Like task.bounds.")

    @model_validator(mode="before")
    @classmethod
    def _from_kind(cls, value: Any) -> Any:
        return {"kind": value} if isinstance(value, str) else {} if value is None else value


class ScoredHead(LabelConfig):
    metric: Spec | None = Field(None, description="The default is task.metric.")
    weight: NonNegativeFloat = Field(1.0, description="Its weight in the score, a mean over the heads.")


class TrainedHead(LabelConfig):
    loss: Spec | None = Field(None, description="Like train.loss, which is the default for a scored head.")
    weight: NonNegativeFloat = Field(1.0, description="Its weight in the loss.")
