"""What the worker measures, and what a check has to say of it. Nothing here imports torch."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from foldwise.core.errors import FoldwiseError, OutOfTime


@dataclass(frozen=True)
class Survey:
    """The model, before any step is taken."""

    weight_bytes: int
    activation_bytes: int
    """What the backward pass keeps of one image."""
    process_bytes: int


@dataclass(frozen=True)
class FeedSpeed:
    images_per_second: float
    images_per_core_second: float
    """For each second of CPU time that the loader took."""
    workers: int
    worker_bytes: int
    host_transforms: dict[str, float]
    """CPU-seconds an image, for each transform that is off the fast path."""


class Place(NamedTuple):
    """One call of a torch function."""

    function: str
    module: str
    line: str

    def __str__(self) -> str:
        return f"{self.function} in {self.module} ({self.line})"


class Call(NamedTuple):
    place: Place
    shapes: tuple[tuple[int, ...], ...]
    """Of its results."""
    constants: str
    """Its whole-number arguments, which become part of the compiled graph."""


@dataclass
class Trace:
    """One watched step. A step that is replayed makes no calls."""

    calls: list[Call] = field(default_factory=list)
    fallbacks: Counter[tuple[str, Place]] = field(default_factory=Counter)
    transfers: Counter[Place] = field(default_factory=Counter)
    compiles: int = 0


@dataclass(frozen=True)
class Steps:
    warm_up: list[Trace]
    """The first updates, which are allowed to compile."""
    steady: list[Trace]
    validation: Trace
    is_compiled: bool
    loss: float
    step_seconds: float
    predict_seconds: float
    """For one batch, as is `step_seconds`."""
    compile_seconds: float
    peak_bytes: int


@dataclass(frozen=True)
class Finding:
    check: str
    level: Literal["ok", "warn", "fail"]
    """A run would work but waste the device after a `warn`, and would not work after a `fail`."""
    message: str
    remedy: str = ""

    @classmethod
    def of(cls, check: str, error: FoldwiseError) -> "Finding":
        """The failure as a finding. A request to stop is none, and goes on up."""
        if isinstance(error, OutOfTime):
            raise error
        return cls(check, "fail", error.problem, error.remedy)
