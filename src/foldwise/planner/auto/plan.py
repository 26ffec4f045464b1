"""plan.json: what was found and chosen so far, from which a later command goes on."""

from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from foldwise.core.records import Record
from foldwise.planner.auto.facts import DataProfile

Flip = Literal["HorizontalFlip", "VerticalFlip", "Transpose", "ItemFlip"]
Kind = Literal["frozen", "tuned", "blend"]
Family = tuple[str, bool]
"""A backbone's label, and whether it is frozen."""


class Choice(BaseModel, frozen=True):
    """What sets one run's recipe apart from another's."""

    backbone: str
    frozen: bool
    size: int
    """The side of a square with as many pixels as the network sees of an image."""
    epochs: int = 0
    views: int = 1
    seed: int = 0
    start: str | None = None
    """The run that gives the first weights."""

    @property
    def family(self) -> Family:
        return self.backbone, self.frozen


class Trial(BaseModel, frozen=True):
    """A run of the plan."""

    name: str
    choice: Choice
    reason: str = ""
    settings: dict[str, Any] = {}
    """Its dotted keys. They are kept, so that another machine or release goes on with the same recipe."""
    wanted: int
    done: int = 0
    """How many folds are to be, and have been, trained and predicted."""
    spent: float = 0.0
    """Seconds that went into the next fold before it was stopped."""
    beaten_by: tuple[str, ...] = ()
    """The runs that score better beyond noise."""
    has_skill: bool = True
    """Whether it beats a constant answer beyond noise."""


class Lap(NamedTuple):
    """A step's forecast from the timings alone, and what it took."""

    kind: Kind
    forecast: float
    seconds: float


class Plan(Record):
    stated: str
    """A key of the user's config, and `labels` one of the training rows. If either changes, it is void."""
    labels: str
    settings: dict[str, Any]
    """The dotted keys that were chosen for all runs."""
    data: DataProfile
    flips: tuple[Flip, ...] | None = None
    """Those that keep the labels. None until they are tested."""
    trials: tuple[Trial, ...] = ()
    laps: tuple[Lap, ...] = ()

    def with_trial(self, trial: Trial) -> "Plan":
        trials = {each.name: each for each in (*self.trials, trial)}
        return self.model_copy(update={"trials": tuple(trials.values())})
