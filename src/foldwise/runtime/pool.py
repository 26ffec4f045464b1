"""The children that drive a device, and the watchdog that follows them. The parent never imports torch."""

import os
import signal
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, NamedTuple, Self

from foldwise.config.training import DeviceConfig
from foldwise.core import console
from foldwise.core.errors import FoldwiseError, OutOfTime
from foldwise.device.plan import DevicePlan, environment, launched_ranks
from foldwise.runtime.heartbeat import Display
from foldwise.runtime.process import WorkerProcess

_SAVE_SECONDS = 30.0
"""How long the children get to save after Ctrl-C."""


class Call(NamedTuple):
    """`target` is `package.module:function`, which a worker calls as `function(context, *arguments)`."""

    target: str
    arguments: tuple[Any, ...]
    then: Callable[[Any], object]
    """Called in the parent, with the result or with the FoldwiseError."""
    label: str = ""
    """Stands before whatever it says."""


class WorkerPool:
    """A team trains one model: one child, or one a GPU. With device.mode=folds, each core is a team."""

    def __init__(self, plan: DevicePlan, limits: DeviceConfig, log: Path, *, tasks: int = 1) -> None:
        self._plan, self._limits, self._log = plan, limits, log
        self._by_core = plan.mode == "folds"
        self._teams: list[list[WorkerProcess]] = [
            [] for _ in range(min(plan.cores, tasks) if self._by_core else 1)
        ]
        self._ranks = 1 if self._by_core or plan.is_xla or launched_ranks() > 1 else plan.cores
        self._display, self._cleanup, self._stopping = Display(), ExitStack(), False

    @property
    def teams(self) -> int:
        return len(self._teams)

    @property
    def processes(self) -> int:
        """How many children, ours or torchrun's, share this machine."""
        return len(self._teams) * self._ranks * int(os.environ.get("LOCAL_WORLD_SIZE", 1))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        for team in self._teams:
            self._dismiss(team, politely=kind is None)
        self._cleanup.close()

    def start(self) -> None:
        """Let the children do their imports now, and not at the first call. None opens its device yet."""
        for slot in range(len(self._teams)):
            self._team(slot)

    def call(self, target: str, *arguments: Any) -> Any:
        """Run `package.module:function(context, *arguments)` on one team, and return its result."""
        return self.map(target, [arguments])[0]

    def map(self, target: str, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
        """Run `target` for each of `calls`, queueing them for the teams.

        With several teams a failure loses no other call: it is raised when they have all ended.
        """
        outcomes: dict[int, Any] = {}

        def note(number: int, outcome: Any) -> None:
            outcomes[number] = outcome
            if not isinstance(outcome, FoldwiseError):
                return
            if isinstance(outcome, OutOfTime) or not self._by_core:
                queue.clear()
            elif len(outcomes) < len(calls):
                console.warn(f"one core failed, and the others go on: {outcome.problem.splitlines()[-1]}")

        queue = deque(Call(target, arguments, partial(note, n)) for n, arguments in enumerate(calls))
        self.serve(lambda: queue.popleft() if queue else None)
        if failures := [outcome for outcome in outcomes.values() if isinstance(outcome, FoldwiseError)]:
            raise _summary(failures, len(outcomes) - len(failures))
        self.raise_if_stopped()
        return [outcomes[number] for number in range(len(calls))]

    def serve(self, take: Callable[[], Call | None]) -> None:
        """Give each free team what `take` returns, until that is None and every call has ended.

        It is asked again after each call, so one call's outcome can decide what comes next.
        """
        with self._stopping_on_sigterm():
            try:
                self._work(take)
            except KeyboardInterrupt:
                self._save_and_stop()
                raise
            finally:
                self._display.clear()

    def raise_if_stopped(self) -> None:
        if self._stopping:
            raise OutOfTime("Stopped as asked. Everything is saved.")

    def _work(self, take: Callable[[], Call | None]) -> None:
        running: dict[int, tuple[Call, dict[WorkerProcess, Any]]] = {}
        while True:
            self._display.clear()  # `take` may draw a bar of its own.
            for slot in (slot for slot in range(len(self._teams)) if slot not in running):
                call = None if self._stopping else take()
                if not call or self._stopping:  # The signal may have come during `take`.
                    break
                running[slot] = (call, {})
                for child in self._team(slot):
                    child.ask(call.target, *call.arguments)
            if not running:
                return
            under_way = len(running)
            while len(running) == under_way:
                self._follow(running)

    def _follow(self, running: dict[int, tuple[Call, dict[WorkerProcess, Any]]]) -> None:
        """Wait for news, and take the calls that have ended out of `running`."""
        silent = [c for slot, (_, got) in running.items() for c in self._teams[slot] if c not in got]
        wait([child.connection for child in silent], 0.5)
        for slot, (call, answers) in list(running.items()):
            team = self._teams[slot]
            if failure := self._listen(team, answers, call.label):
                self._dismiss(team, politely=False)  # Its device may be in any state.
            if failure or len(answers) == len(team):
                del running[slot]
                call.then(failure or answers[team[0]])

    def _listen(
        self, team: list[WorkerProcess], answers: dict[WorkerProcess, Any], label: str
    ) -> FoldwiseError | None:
        """Take in what the team has sent. Only its first child is heard by the user."""
        for child in team:
            while child not in answers and child.connection.poll():
                kind, content = child.receive()
                if kind == "beat":
                    child.hear(content)
                    if child is team[0]:
                        self._display.show(child, replace(content, title=label + content.title))
                elif kind == "say":
                    if child is team[0]:
                        self._display.say(label + content)
                elif kind == "result" or (isinstance(content, OutOfTime) and child is not team[0]):
                    answers[child] = content  # The first child may still be saving.
                else:
                    return content
            if child not in answers and child.is_hung:
                return child.hang([other for other in team if other is not child])
        return None

    def _team(self, slot: int) -> list[WorkerProcess]:
        team = self._teams[slot]
        if not team:
            plan = self._plan.one_core() if self._by_core else self._plan
            variables = environment(plan, core=slot if self._by_core else None, sharing=self.processes)
            log = self._log.with_stem(f"{self._log.stem}-core{slot}") if self._by_core else self._log
            for ranked in self._rank_variables():
                team.append(WorkerProcess(plan, variables | ranked, log, self._limits))
        return team

    def _rank_variables(self) -> list[dict[str, str]]:
        if self._ranks == 1:
            return [{}]
        meeting = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()), "rendezvous").as_uri()
        shared = {"WORLD_SIZE": str(self._ranks), "FOLDWISE_RENDEZVOUS": meeting}
        return [shared | {"RANK": str(rank), "LOCAL_RANK": str(rank)} for rank in range(self._ranks)]

    def _dismiss(self, team: list[WorkerProcess], *, politely: bool) -> None:
        while team:
            team.pop().close(politely=politely)

    def _ask_to_stop(self, *_: object) -> None:
        self._stopping = True
        for team in self._teams:
            for child in team:
                child.process.send_signal(signal.SIGTERM)

    def _save_and_stop(self) -> None:
        self._display.clear()
        console.say("Saving. Press Ctrl-C again to stop at once.")
        self._ask_to_stop()
        deadline = time.monotonic() + _SAVE_SECONDS
        for leader in (team[0] for team in self._teams if team):
            while leader.is_busy and leader.connection.poll(max(deadline - time.monotonic(), 0)):
                leader.receive()

    @contextmanager
    def _stopping_on_sigterm(self) -> Iterator[None]:
        if threading.current_thread() is not threading.main_thread():
            yield
            return
        before = signal.signal(signal.SIGTERM, self._ask_to_stop)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, before)


class Workers(ExitStack):
    """The one pool of a command. A device has one owner, so a pool of another shape replaces the last."""

    _shape: tuple[object, ...] = ()

    def pool(self, plan: DevicePlan, limits: DeviceConfig, log: Path, tasks: int) -> WorkerPool:
        wanted = WorkerPool(plan, limits, log, tasks=tasks)
        if (shape := (plan, limits, wanted.processes)) != self._shape:
            self.close()
            self._shape, self._pool = shape, self.enter_context(wanted)
            self.callback(setattr, self, "_shape", ())
        return self._pool


def _summary(failures: list[FoldwiseError], finished: int) -> FoldwiseError:
    worst = next((failure for failure in failures if not isinstance(failure, OutOfTime)), failures[0])
    problems = dict.fromkeys(failure.problem for failure in failures)
    kept = [f"{finished} of the models finished, and are kept."] if finished else []
    return type(worst)("\n".join([*problems, *kept]), worst.remedy)
