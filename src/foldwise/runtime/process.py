"""The parent's handle on one child process, with the watchdog's view of it."""

import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

import psutil

from foldwise.config.training import DeviceConfig
from foldwise.core import console
from foldwise.core.errors import FoldwiseError
from foldwise.core.files import explained_disk_errors
from foldwise.device.plan import DevicePlan
from foldwise.runtime.heartbeat import Status

_DUMP_SECONDS = 2.0
_EXIT_SECONDS = 10.0


class WorkerProcess:
    def __init__(
        self, plan: DevicePlan, environment: dict[str, str], log: Path, limits: DeviceConfig
    ) -> None:
        self.log, self._limits = log, limits
        self.connection, theirs = Pipe()
        # The parent may have found foldwise, or a plug-in, through a path that it added at run time.
        found = {"PYTHONPATH": os.pathsep.join(path or "." for path in sys.path), "FOLDWISE_LOG": str(log)}
        with explained_disk_errors(log):
            log.parent.mkdir(parents=True, exist_ok=True)
            with log.open("ab") as output, theirs:
                self.process = subprocess.Popen(
                    [
                        sys.executable,
                        "-u",
                        "-m",
                        "foldwise.runtime.worker",
                        str(theirs.fileno()),
                        str(os.getpid()),
                    ],
                    env=environment | found,
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    pass_fds=[theirs.fileno()],
                )
        self.connection.send(plan)
        self.is_busy = self._was_asked = False
        self.hear(Status("starting", "compile"))

    def ask(self, target: str, *arguments: Any) -> None:
        """Have it call `package.module:function` with its WorkerContext and `arguments`."""
        self.is_busy = self._was_asked = True
        self.hear(Status("starting", "compile"))
        with suppress(ConnectionError):  # If it has died, the next `receive` says how.
            self.connection.send((target, arguments))

    def receive(self) -> tuple[str, Any]:
        """The next message: a "beat", a line to "say", or the call's "result" or "error"."""
        with _ctrl_c_put_off():  # Half a message would garble all that follow, and the child has yet to save.
            try:
                kind, content = self.connection.recv()
            except (EOFError, ConnectionError):
                kind, content = "error", self._death()
            self.is_busy = kind in ("beat", "say")
        return kind, content

    def hear(self, status: Status) -> None:
        self.status, self._heard_at = status, time.monotonic()

    @property
    def is_hung(self) -> bool:
        limit = getattr(self._limits, f"{self.status.timeout}_timeout")
        return time.monotonic() - self._heard_at > limit and not self.connection.poll()

    def hang(self, others: list["WorkerProcess"]) -> FoldwiseError:
        """Describe the hang, with the stack of this child, of `others` and of all their loader workers."""
        status, silence = self.status, console.duration(time.monotonic() - self._heard_at)
        stacks = "\n".join(child._stacks() for child in (self, *others))
        return FoldwiseError(
            f"{stacks}\nThe run hung: no sign of life for {silence} while {status.phase}. It was stopped.",
            f"The stacks above show where. If it was only slow, raise device.{status.timeout}_timeout. "
            "Training that is started again goes on from the last checkpoint.",
        )

    def close(self, *, politely: bool) -> None:
        """End it and everything that it started."""
        family = self._family()
        if politely and self._was_asked:
            with suppress(ConnectionError, subprocess.TimeoutExpired):
                self.connection.send(None)
                self.process.wait(_EXIT_SECONDS)
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
        self.connection.close()

    def _family(self) -> list[psutil.Process]:
        if self.process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                own = psutil.Process(self.process.pid)
                return [own, *own.children(recursive=True)]
        return []

    def _stacks(self) -> str:
        parts = []
        for process in self._family():
            start = self.log.stat().st_size
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signal.SIGUSR1)
                process.resume()  # A stopped process could not answer.
            deadline = time.monotonic() + _DUMP_SECONDS
            while self.log.stat().st_size == start and time.monotonic() < deadline:
                time.sleep(0.01)
            time.sleep(0.05)
            role = f"last seen {self.status.phase}" if process.pid == self.process.pid else "loader worker"
            stack = self.log.read_bytes()[start:].decode(errors="replace").strip()
            parts.append(f"--- process {process.pid}, {role} ---\n{stack or '(no answer)'}")
        return "\n".join(parts)

    def _death(self) -> FoldwiseError:
        code = self.process.wait()
        if code == -signal.SIGKILL:
            return FoldwiseError(
                f"The training process was killed (SIGKILL) while {self.status.phase}. "
                "That is how the system ends a process when the host is out of memory.",
                "Lower loader.workers, loader.prefetch, train.batch_size or train.image_size. "
                "The same command goes on from the last checkpoint.",
            )
        how = f"of {signal.Signals(-code).name}" if code < 0 else f"with exit code {code}"
        last = "\n".join(self.log.read_text(errors="replace").splitlines()[-12:])
        return FoldwiseError(
            f"{last}\nThe training process died {how} while {self.status.phase}.".strip(),
            f"Its last lines are above, and the rest is in {self.log}. `make doctor` checks the set-up.",
        )


@contextmanager
def _ctrl_c_put_off() -> Iterator[None]:
    """One press takes effect when the block ends, and a second at once."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before, pressed = signal.getsignal(signal.SIGINT), False

    def note(*_: object) -> None:
        nonlocal pressed
        pressed = True
        signal.signal(signal.SIGINT, before)

    signal.signal(signal.SIGINT, note)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
    if pressed:
        signal.raise_signal(signal.SIGINT)
