"""One progress bar for each working child, on a terminal. Elsewhere, a line now and then in a long epoch."""

import time
from collections.abc import Hashable
from typing import Any

from foldwise.core import console
from foldwise.runtime.heartbeat import Status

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
