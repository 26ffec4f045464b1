"""What a bundle says about itself, and what a run of it reports."""

from collections.abc import Collection
from pathlib import Path
from typing import ClassVar

from pydantic import BaseModel

from foldwise.artifacts.stackers import StackerRecord
from foldwise.artifacts.task import Task
from foldwise.blending.combine import Combiner
from foldwise.blending.stacking.stacker import stored_combiner
from foldwise.config.ensemble import Method
from foldwise.config.training import PredictConfig
from foldwise.core.contents import checksum_of
from foldwise.core.errors import InputError
from foldwise.core.records import Record
from foldwise.inference.pacing import Effort, Efforts
from foldwise.inference.tta import Views

USABLE_SHARE = 0.95
"""Of the time limit. The rest covers the notebook's start, and writing the submission."""


class BundledRun(BaseModel, frozen=True):
    name: str
    weight: float
    checkpoints: tuple[str, ...]
    """Paths in the bundle."""
    checksums: tuple[str, ...] = ()
    """One for each checkpoint. Format 1 had none."""
    predict: PredictConfig
    oof: str | None = None
    """The path of an array that sums up its out-of-fold predictions. Formats 1 and 2 had none."""

    def verified_checkpoints(self, bundle: Path) -> list[Path]:
        paths = [bundle / name for name in self.checkpoints]
        for path, checksum in zip(paths, self.checksums, strict=False):
            if not path.is_file() or checksum_of(path) != checksum:
                raise InputError(
                    f"{path} is missing or damaged.", "Run `make bundle` again, and upload that."
                )
        return paths


class BundleRecord(Record):
    """bundle.json"""

    FORMAT: ClassVar[int] = 3

    task: Task
    method: Method
    thresholds: list[float] | None
    members: list[BundledRun]
    """The strongest first."""
    prior: list[float]
    """The mean out-of-fold prediction, for a row that no model reaches."""
    stacker: StackerRecord | None = None
    """With this, it combines the members, and not `method`."""

    @property
    def columns(self) -> list[str]:
        """Of the test table, that the blend needs."""
        return self.stacker.inputs.needed if self.stacker else []

    def combiner(self, members: Collection[str]) -> Combiner:
        """For these of its members, in its own order."""
        weights = {run.name: run.weight for run in self.members if run.name in members}
        return stored_combiner(self.task, self.method, weights, self.stacker)

    def verified_checkpoints(self, bundle: Path) -> dict[str, list[Path]]:
        return {run.name: run.verified_checkpoints(bundle) for run in self.members}

    def full_efforts(self) -> Efforts:
        return {run.name: Effort(len(run.checkpoints), Views.of(run.predict)) for run in self.members}


class InferenceRecord(Record):
    """inference.json, beside submission.csv."""

    device: str
    images: int
    predicted: int
    """The other rows hold the prior."""
    unreadable: list[str]
    dropped: list[str]
    """What was given up, for time or after a failure, in words."""
    seconds: float
    setup_seconds: float
    """The part that does not grow with the test set."""
    pass_seconds: dict[str, float]
    """For one view of one image through one model, by member."""
    other_seconds: float
    """An image, spent waiting for it to be decoded."""
    peak_memory: int
    peak_device_memory: int | None
