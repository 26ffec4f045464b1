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
    size = job.recipe.train.batch_size
    choices = [parts for parts in range(1, size + 1) if size % (parts * cores) == 0]
    earlier = min(_earlier_parts(job), choices[-1])
    parts = next(choice for choice in choices if choice >= earlier)
    if parts > 1 and trains:
        console.say(f"As earlier in this run, each batch of {size} is split. {_effect(job, parts)}")
    while True:
        try:
            return work(_split(job, parts))
        except OutOfMemory as error:
            if parts == choices[-1]:
                raise OutOfMemory(
                    f"{error.problem} That is with one row a core.",
                    "Lower train.image_size, take a smaller model, or stop whatever else uses the device.",
                ) from None
            rows = size // parts
            parts = next((choice for choice in choices if choice >= 2 * parts), choices[-1])
            effect = _effect(job, parts) if trains else f"Predicting {size // parts} at a time."
            console.warn(f"{rows} rows do not fit in the device's memory, so the batch is split. {effect}")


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
