"""A worker says what it is doing and learns when to stop; its parent shows that as a bar or a line."""

import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from foldwise.core import console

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


_PLAIN_SECONDS = 120.0


class Display:
    def __init__(self) -> None:
        self._bars: Any = None
        self._tasks: dict[Hashable, tuple[str, int]] = {}
        self._said_at = time.monotonic()

    def say(self, line: str) -> None:
        self._said_at = time.monotonic()
        console.say(line)

    def show(self, who: Hashable, status: Status) -> None:
        if not status.total:
            return
        if console.is_terminal():
            self._draw(who, status)
        elif time.monotonic() - self._said_at > _PLAIN_SECONDS:
            self.say(f"{status.title}: step {status.done:,} of {status.total:,}")

    def _draw(self, who: Hashable, status: Status) -> None:
        if self._bars is None:
            self._bars = console.progress_bars()
            self._bars.start()
        if who not in self._tasks:
            self._tasks[who] = ("", self._bars.add_task(""))
        shown, task = self._tasks[who]
        if shown != status.title or not status.done:
            self._bars.reset(task, total=status.total, description=status.title)
            self._tasks[who] = (status.title, task)
        self._bars.update(task, completed=status.done)

    def clear(self) -> None:
        if self._bars:
            self._bars.stop()
        self._bars, self._tasks = None, {}
