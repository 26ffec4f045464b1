"""The child's side of the watchdog: it says what it is doing, and learns when to stop."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from foldwise.device.peers import Peers


@dataclass(frozen=True)
class Status:
    phase: str
    timeout: Literal["step", "compile"] = "step"
    """Which of the two timeouts applies until the next beat."""
    done: int = 0
    total: int = 0
    title: str = ""
    """With a `total`, the name of the progress bar."""


class Stopped(Exception):
    """Raised at a point where the work can be saved. Its argument is the reason."""


class Heartbeat:
    def __init__(self, send: Callable[[Status], None] = lambda status: None) -> None:
        self._send = send
        self.asked_to_stop = False

    def beat(self, phase: str, *, slow: bool = False, done: int = 0, total: int = 0, title: str = "") -> None:
        self._send(Status(phase, "compile" if slow else "step", done, total, title))

    def check(self, deadline: float | None, peers: "Peers") -> None:
        """Raise Stopped, in every process at once, if any was signalled or is out of time."""
        late = deadline is not None and time.time() >= deadline
        if reason := peers.all_reduce_max(2 if self.asked_to_stop else int(late)):
            raise Stopped("as asked" if reason == 2 else "before the time limit")
