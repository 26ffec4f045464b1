"""Trying again, and waiting for Kaggle, without hammering it."""

from collections.abc import Callable, Iterator
from time import monotonic, sleep
from typing import TypeVar

from foldwise.core import console
from foldwise.core.errors import FoldwiseError

T = TypeVar("T")

_ATTEMPTS = 6
_LONGEST_PAUSE = 600.0


class TransientError(FoldwiseError):
    """A failure that may pass by itself. The request may or may not have taken effect."""

    def __init__(self, problem: str, *, pause: float | None = None, progressed: bool = False) -> None:
        super().__init__(problem, "Check the connection and any proxy, then run the same command again.")
        self.pause = pause
        self.progressed = progressed


class RateLimited(TransientError):
    """Kaggle turned the request away unread, so it is always safe to repeat."""

    def __init__(self, pause: float | None) -> None:
        super().__init__("Kaggle is getting too many requests from this account (429).", pause=pause)
        self.remedy = "Wait some minutes, then run the same command again."


class Damaged(TransientError):
    """The bytes that arrived are not the file."""


def retry(action: Callable[[], T], through: type[TransientError] = TransientError) -> T:
    """Repeat `action` with growing pauses. Only failures that brought no progress count towards giving up."""
    failures = 0
    while True:
        try:
            return action()
        except through as failure:
            failures = 1 if failure.progressed else failures + 1
            pause = max(failure.pause or 0.0, 2.0 ** (failures - 1))
            if failures == _ATTEMPTS or pause > _LONGEST_PAUSE:
                raise
            console.say(f"{failure.problem} Trying again in {console.duration(pause)}.")
            sleep(pause)


def polls(minutes: float) -> Iterator[None]:
    """Yield at once, then ever more slowly, until the time is up."""
    end, pause = monotonic() + 60 * minutes, 1.0
    yield
    while (left := end - monotonic()) > 0:
        sleep(min(pause, left))
        pause = min(1.5 * pause, 60.0)
        yield
