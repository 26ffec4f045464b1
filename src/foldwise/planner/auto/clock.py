"""The time, and a limit that holds even where the work never looks at it."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_AGAIN_SECONDS = 5.0
"""The first interruption may land in a destructor, which swallows it."""


class Overrun(BaseException):
    """Like Ctrl-C, it passes every handler of errors. All writes are atomic, so nothing is left half done."""


class Clock:
    def now(self) -> float:
        return time.time()

    @contextmanager
    def limit(self, until: float, grace: float = 0.0) -> Iterator[float | None]:
        """Yield the `time.time()` at which workers should save and stop. After `grace`, raise Overrun.

        Only the main thread can be interrupted. In another, the workers' own look at the time must do.
        """
        if threading.current_thread() is not threading.main_thread():
            yield until
            return

        def interrupt(*_: object) -> None:
            raise Overrun

        handler = signal.signal(signal.SIGALRM, interrupt)
        timer = signal.setitimer(signal.ITIMER_REAL, max(until + grace - self.now(), 1e-3), _AGAIN_SECONDS)
        try:
            yield until
        finally:
            signal.setitimer(signal.ITIMER_REAL, *timer)
            signal.signal(signal.SIGALRM, handler)
