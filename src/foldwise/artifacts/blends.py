"""The record of a blend: submissions/NAME.json, beside the NAME.csv that it describes."""

from typing import ClassVar

from pydantic import BaseModel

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
    score: float | None
    """Alone, on the blend's rows."""


class Gain(BaseModel, frozen=True):
    """How much better the nested blend is than its best member. Positive is better, whatever the metric."""

    over: str
    value: float
    interval: Interval | None


class BlendRecord(Record):
    FORMAT: ClassVar[int] = 2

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
