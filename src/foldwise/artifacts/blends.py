"""The record of a blend: submissions/NAME.json, beside the NAME.csv that it describes."""

from typing import ClassVar

from pydantic import BaseModel

from foldwise.artifacts.stackers import Reliance, StackerRecord
from foldwise.artifacts.task import Task
from foldwise.config.ensemble import Method
from foldwise.core.records import Record

Interval = tuple[float, float]
"""A 95% bootstrap interval."""


class BlendMember(BaseModel, frozen=True):
    name: str
    run: str | None
    """None for a member that was read from files."""
    key: str | None = None
    """Of the run's predictions when they were blended."""
    weight: float
    """Under a stacker, which needs every member, how much it leans on this one."""
    score: float | None
    """Alone, on the blend's rows."""


class Gain(BaseModel, frozen=True):
    """How much better the nested blend is than its best member. Positive is better, whatever the metric."""

    over: str
    value: float
    interval: Interval | None


class Trial(BaseModel, frozen=True):
    """A stacker against the plain blend, both nested."""

    name: str
    score: float | None
    gain: float | None
    interval: Interval | None
    """Of the gain."""
    reliance: list[Reliance] = []

    @property
    def is_better(self) -> bool:
        return self.interval is not None and min(self.interval[0], self.gain or 0) > 0


class Stacking(BaseModel, frozen=True):
    """The stackers that were tried."""

    columns: tuple[str, ...]
    """Of the table: those that they saw, and then the group's."""
    plain_score: float | None
    trials: list[Trial]
    by_fold: tuple[str, ...] = ()
    """Where one was chosen: what each fold is scored with, which is what the other folds chose."""

    def shown(self, chosen: StackerRecord | None) -> Trial:
        """The chosen one, or else the one that came closest."""
        return max(self.trials, key=lambda t: (t.name == (chosen and chosen.name), t.gain or 0))


class BlendRecord(Record):
    FORMAT: ClassVar[int] = 3

    key: str
    digest: str | None = None
    """The SHA-256 of the submission as written, which tells if it has been edited since."""
    oof_digest: str | None = None
    """The same of its out-of-fold predictions."""
    made_from: dict[str, str] = {}  # noqa: RUF012
    """A digest of each model, file and table that went into it, by name."""
    task: Task
    method: Method
    members: list[BlendMember]
    thresholds: list[float] | None = None
    """As `Target.decide` takes them."""
    score: float | None
    """Nested: no row helped to choose the weights or thresholds that it is scored with."""
    in_sample_score: float | None = None
    interval: Interval | None = None
    gain: Gain | None = None
    rows: int = 0
    groups: int = 0
    """How many independent units the bootstrap drew from; equal to `rows` where nothing is grouped."""
    correlations: tuple[tuple[float, ...], ...] = ()
    caveats: tuple[str, ...] = ()
    """Whatever makes the score less than a clean estimate over all folds. Shown wherever the score is."""
    stacking: Stacking | None = None
    stacker: StackerRecord | None = None
    """With this, it combines the members, and `method` is only what it beat."""
