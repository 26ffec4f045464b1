"""A batch that does not fit in memory is taken in parts, whose gradients are summed.

The parent does the splitting: after running out of memory, a worker's device may be in any state.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from foldwise.artifacts.runs import SplitRecord
from foldwise.core import console
from foldwise.core.errors import OutOfMemory
from foldwise.device.plan import launched_ranks
from foldwise.runtime.job import Job

T = TypeVar("T")


def in_parts(work: Callable[[Job], T], job: Job, cores: int, *, trains: bool) -> T:
    """Do `work` with the batch cut as the run last cut it, and again in more parts while it is too large.

    `cores` share each part.
    """
    if launched_ranks() > 1:  # One rank cannot start the others again.
        return work(job)
    splitter = Splitter(job, cores, trains=trains)
    while True:
        try:
            return work(splitter.job)
        except OutOfMemory as error:
            splitter.cut(error)


class Splitter:
    """A job, with its batch in as many parts as have proved necessary."""

    def __init__(self, job: Job, cores: int, *, trains: bool) -> None:
        self._whole, self._trains, size = job, trains, job.recipe.train.batch_size
        self._choices = [parts for parts in range(1, size + 1) if size % (parts * cores) == 0]
        self.job = self._at_least(_earlier_parts(job))
        if self.job.parts > 1 and trains:
            console.say(
                f"As earlier in this run, each batch of {size} is split. {_effect(job, self.job.parts)}"
            )

    def cut(self, error: OutOfMemory) -> None:
        """Halve the parts after `error`, or give up."""
        if self.job.parts == self._choices[-1]:
            raise OutOfMemory(
                f"{error.problem} That is with one row a core.",
                "Lower train.image_size, take a smaller model, or stop whatever else uses the device.",
            ) from None
        rows, self.job = self.job.recipe.train.batch_size, self._at_least(2 * self.job.parts)
        effect = f"Predicting {self.job.recipe.train.batch_size} at a time."
        if self._trains:
            effect = _effect(self._whole, self.job.parts)
        console.warn(f"{rows} rows do not fit in the device's memory, so the batch is split. {effect}")

    def _at_least(self, parts: int) -> Job:
        return _split(self._whole, next((n for n in self._choices if n >= parts), self._choices[-1]))


def _split(job: Job, parts: int) -> Job:
    """Rows, their augmentation and the rate of each update stay as they were: none depends on the cut."""
    train = job.recipe.train
    smaller = {"batch_size": train.batch_size // parts, "accumulate": train.accumulate * parts}
    return replace(job, recipe=job.recipe.changed(train=smaller), parts=parts)


def _earlier_parts(job: Job) -> int:
    records = [SplitRecord.load(path) for path in job.run.splits()]
    return max((r.parts for r in records if r.batch_size == job.recipe.train.batch_size), default=1)


def _effect(job: Job, parts: int) -> str:
    size = job.recipe.train.batch_size
    return (
        f"Gradients are summed over {parts} parts of {size // parts}. BatchNorm and mixup see one part "
        f"at a time, so BatchNorm has the statistics of {size // parts} rows; "
        "train.freeze_batchnorm=true avoids that."
    )
