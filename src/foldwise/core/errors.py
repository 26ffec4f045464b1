"""Failures that are shown as a message and a remedy, never as a traceback."""

import difflib
from collections.abc import Iterable


class FoldwiseError(Exception):
    """A failure that foldwise can explain: `problem` names the place and cause, `remedy` the way out."""

    exit_code = 1

    def __init__(self, problem: str, remedy: str = "") -> None:
        super().__init__(problem, remedy)
        self.problem = problem
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.problem}\n{self.remedy}".strip()


class InputError(FoldwiseError):
    """A mistake in the config, the command line or the data."""

    exit_code = 2


class ModelError(InputError):
    """The network cannot be built or run. Which key would cure that is found by trying them."""


class OutOfMemory(FoldwiseError):
    """A step did not fit in the device's memory."""


class Diverged(FoldwiseError):
    """Training turned NaN, as it would again."""


class OutOfTime(FoldwiseError):
    """The run stopped before its time limit, or when asked to, with everything saved."""


class TransientError(FoldwiseError):
    """A failure that may pass by itself. The request may or may not have taken effect."""

    def __init__(self, problem: str, *, pause: float | None = None, progressed: bool = False) -> None:
        super().__init__(problem, "Check the connection and any proxy, then run the same command again.")
        self.pause = pause
        self.progressed = progressed


class Damaged(TransientError):
    """The bytes that arrived are not the file."""


def brief(error: BaseException) -> str:
    """A library's exception, to stand in brackets in a message."""
    return f"{type(error).__name__}: {' '.join(str(error).split())[:240]}"


def suggest(word: str, choices: Iterable[str]) -> str:
    """A remedy for a name that is not among `choices`: the nearest one, or else some of them."""
    known = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(word.lower(), known, n=1):
        return f'Did you mean "{known[nearest[0]]}"?'
    return f"Choose from: {some(known.values(), 20)}."


def shortened(text: str, limit: int = 100) -> str:
    return text if len(text) <= limit else f"{text[:limit]}... ({len(text):,} characters)"


def some(items: Iterable[object], limit: int = 5) -> str:
    """The first few items, and how many more there are."""
    names = [shortened(str(item), 500) for item in items]
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more
