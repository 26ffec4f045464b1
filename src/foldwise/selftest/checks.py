"""The checks. Each trains a tiny ResNet through the real stages, and compares the weights that come out."""

import io
import math
import time
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
from safetensors.numpy import load_file

from foldwise.artifacts.runs import FitResult
from foldwise.config.training import DeviceConfig
from foldwise.core import console
from foldwise.core.errors import FoldwiseError, OutOfTime, some
from foldwise.device.plan import DevicePlan, choose
from foldwise.session import Session

ROWS = 128
_BUDGET_SECONDS = 270.0
_MOST_COMPILES = 8
_MOST_FOLDS = 8
_FP32_TOLERANCE = 2e-3
_BIAS = 1 / ROWS
"""XLA's BatchNorm stores the biased variance, which is lower than torch's by up to this share."""

Weights = dict[str, np.ndarray]


@dataclass(frozen=True)
class Check:
    check: str
    level: Literal["ok", "fail", "skip"]
    message: str
    seconds: float = 0.0


class _Skip(Exception):
    """The check does not apply here. Its argument says why."""


class SelfTest:
    """A check returns what it saw, or raises FoldwiseError. `rates` holds what was measured on the way."""

    def __init__(self, session_for: Callable[..., Session], device: DeviceConfig) -> None:
        """`session_for` takes overrides, and gives a run on the test's images and workers."""
        self._session_for, self._device = session_for, device.model_copy(update={"mode": "data"})
        self._said = io.StringIO()
        self.rates: dict[str, float] = {}

    def checks(self) -> Iterator[Check]:
        """In an order that starts few workers."""
        started, obstacle = time.monotonic(), ""
        for check in (self.cores, self.step, self.compiles, self.speed, self.resume, self.replay, self.folds):
            if time.monotonic() - started > _BUDGET_SECONDS:
                obstacle = "The five minutes are up."
            result = Check(check.__name__, "skip", obstacle) if obstacle else self._outcome(check)
            if (result.check, result.level) == ("cores", "fail"):
                obstacle = "The device did not start."
            yield result

    def cores(self) -> str:
        answers = self._probe(self._one_step("device"), "roll_call")
        count = max(len(answers), self._plan.cores)
        if answers != list(range(0, 2 * count, 2)):
            raise FoldwiseError(f"{count} cores were each to double their number, and gave {answers}.")
        return f"Every core answers: {replace(self._plan, cores=count).label} ({self._plan.reason})."

    def step(self) -> str:
        (found,) = self._train(self._one_step("device"), 0)
        gap = _require_close(found, self._cpu_steps[0], _FP32_TOLERANCE, "A step differs from the CPU's")
        return f"In fp32, gradients and BatchNorm's statistics are within {gap:.1e} of the CPU's."

    def compiles(self) -> str:
        first, second = self._whole
        if first.compiles is None:
            raise _Skip("Nothing is compiled on this device.")
        if first.compiles > _MOST_COMPILES or second.compiles:
            raise FoldwiseError(
                f"Compiles do not stop: {first.compiles} in one fold, {second.compiles} in the next."
            )
        if first.fallbacks:
            raise FoldwiseError(f"{some(first.fallbacks)} ran on the host.")
        return f"{first.compiles} in the first fold, and none in the second."

    def speed(self) -> str:
        first, second = self._whole
        flops, transfer = self._probe(self._epochs("whole"), "raw_rates")
        epochs = second.history[1:]
        waiting, stepping = sum(e.data_seconds for e in epochs), sum(e.step_seconds for e in epochs)
        self.rates = rates = {
            "images_per_second": sum(epoch.images for epoch in epochs) / (waiting + stepping),
            "waiting_share": waiting / (waiting + stepping),
            "compile_seconds": sum(epoch.compile_seconds for epoch in first.history),
            "matmul_flops_per_second": flops,
            "transfer_bytes_per_second": transfer,
        }
        return (
            f"On {first.device}: {rates['images_per_second']:,.0f} images/s through the tiny network, "
            f"{rates['waiting_share']:.0%} of it waiting for data; "
            f"{rates['compile_seconds']:.1f} s of compiling; {flops / 1e12:.3g} TFLOP/s in matrix products; "
            f"{console.size(transfer)}/s from the host."
        )

    def resume(self) -> str:
        expected = self._train(self._epochs("whole"), 0)[0]
        session = self._epochs("killed", "train.checkpoint_minutes=1e-9")
        self._probe(session, "die_at_step", 5)
        try:
            session.train(0)
        except FoldwiseError as error:
            if "SIGKILL" not in error.problem:
                raise
        heard = self._said.tell()
        (found,) = self._train(session, 0)
        if "Resuming" not in self._said.getvalue()[heard:]:
            raise FoldwiseError("The killed run did not go on from a checkpoint.")
        gap = _require_close(found, expected, self._rerun_tolerance, "The killed run ended elsewhere")
        return f"A run that was killed went on, and ended within {gap:.1e} of one that was not."

    def replay(self) -> str:
        if not (self._plan.is_xla and self._plan.replay):
            raise _Skip("Only torch_xla chooses between replaying and tracing.")
        expected = self._train(self._epochs("traced", "device.replay=false"), 0)[0]
        found = self._train(self._epochs("whole"), 0)[0]
        gap = _require_close(found, expected, self._rerun_tolerance, "Replaying differs from tracing")
        return f"Replaying the step ends within {gap:.1e} of tracing it every time."

    def folds(self) -> str:
        expected, cores = self._cpu_steps, min(self._by_core.cores, self._fold_count)
        session = self._one_step(
            "by-core", f"device={{mode: folds, kind: {self._plan.kind}, cores: {cores}}}"
        )
        gap = max(
            _require_close(found, expected[fold], _FP32_TOLERANCE, f"Fold {fold} differs from the CPU's")
            for fold, found in enumerate(self._train(session, None))
        )
        return f"{len(expected)} folds, {cores} at a time, are within {gap:.1e} of the CPU's."

    def _outcome(self, check: Callable[[], str]) -> Check:
        started = time.monotonic()
        try:
            with redirect_stdout(self._said):
                result = Check(check.__name__, "ok", check())
        except _Skip as reason:
            result = Check(check.__name__, "skip", str(reason))
        except OutOfTime:
            raise
        except FoldwiseError as error:
            result = Check(check.__name__, "fail", str(error))
        return replace(result, seconds=round(time.monotonic() - started, 1))

    @cached_property
    def _plan(self) -> DevicePlan:
        return choose(self._device)

    @cached_property
    def _by_core(self) -> DevicePlan:
        return choose(self._device.model_copy(update={"kind": self._plan.kind, "mode": "folds"}))

    @property
    def _fold_count(self) -> int:
        """One for every chip or GPU. CPUs are all alike."""
        return 2 if self._plan.kind in ("cpu", "xla-cpu") else min(max(self._plan.cores, 2), _MOST_FOLDS)

    @property
    def _rerun_tolerance(self) -> float:
        """An accelerator may sum in another order from one process to the next."""
        return 1e-5 if self._plan.kind in ("cpu", "xla-cpu") else 5e-3

    @cached_property
    def _cpu_steps(self) -> list[Weights]:
        return self._train(self._one_step("cpu", "device={kind: cpu, cores: 1}"), None)

    @cached_property
    def _whole(self) -> list[FitResult]:
        return [self._epochs("whole").train(fold)[0] for fold in (0, 1)]

    def _one_step(self, name: str, *overrides: str) -> Session:
        # With an epsilon as large as the rate, Adam moves each weight by its gradient.
        step = "epochs: 1, schedule: constant, warmup_epochs: 0, weight_decay: 0, lr: 1000"
        train = f"train={{{step}, optimizer: {{name: adamw, args: {{eps: 1000}}}}}}"
        return self._session(name, ROWS, train, "device.precision=fp32", *overrides)

    def _epochs(self, name: str, *overrides: str) -> Session:
        train = "train={epochs: 4, lr: 0.02, optimizer: {name: adamw, args: {eps: 0.01}}}"
        return self._session(name, ROWS // 4, train, "model.dropout=0.2", *overrides)

    def _session(self, name: str, rows: int, *overrides: str) -> Session:
        batch = math.ceil(rows / self._plan.cores) * self._plan.cores
        sizes = f"train.batch_size={batch}", f"folds.count={self._fold_count}"
        return self._session_for(f"name=selftest-{name}", "device.mode=data", *sizes, *overrides)

    def _train(self, session: Session, fold: int | None) -> list[Weights]:
        return [load_file(session.run.fit(result.fit).checkpoint) for result in session.train(fold)]

    def _probe(self, session: Session, probe: str, *arguments: Any) -> Any:
        pool = session.pool(choose(session.config.device), 1)
        return pool.call(f"foldwise.selftest.probes:{probe}", *arguments)


def _require_close(found: Weights, expected: Weights, tolerance: float, problem: str) -> float:
    """The largest gap, as a share of the value where that is above 1."""
    gaps = {
        key: float(np.nan_to_num(np.max(abs(found[key] - value) / np.maximum(abs(value), 1)), nan=np.inf))
        for key, value in expected.items()
    }
    if beyond := [key for key, gap in gaps.items() if gap > tolerance + _BIAS * key.endswith("running_var")]:
        worst = max(beyond, key=gaps.__getitem__)
        raise FoldwiseError(f"{problem}: by {gaps[worst]:.1e} in {worst}, where {tolerance:.0e} is allowed.")
    return max(gaps.values())
