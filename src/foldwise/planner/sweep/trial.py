"""One trial: an ordinary run, cut into calls that any free core can take."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from foldwise.artifacts.runs import Fit, Look, TrialRecord
from foldwise.config import Config
from foldwise.core import console
from foldwise.core.errors import Diverged, FoldwiseError, OutOfMemory, OutOfTime
from foldwise.device.plan import DevicePlan
from foldwise.inference.stored import Request, outdated
from foldwise.runtime.job import Job
from foldwise.runtime.pool import Call
from foldwise.session import Session
from foldwise.training.schedule import wanted_fits
from foldwise.training.split import Splitter

_EARLY_SHARE = 3
"""The first look comes after a third of the epochs."""


@dataclass(frozen=True)
class Setting:
    """What the trials of a sweep share."""

    session: Session
    plan: DevicePlan
    processes: int
    fold: int | None
    prunes: bool
    announce: Callable[[str, int], None]
    """Takes the precision and the cores that the device turned out to have."""


def remedy_for_sweep(error: FoldwiseError, trial: str, sweep: str) -> str:
    """A trial is named after its sweep, so that is what a user can rename."""
    return error.remedy.replace(f"name={trial}-2", f"name={sweep}-2")


class Trial:
    """Its progress is whatever its folder holds, so a kill loses only the work since the last checkpoint."""

    def __init__(self, config: Config, record: TrialRecord, setting: Setting) -> None:
        """Takes the run's folder, and goes on with `record` unless that ended for good."""
        self.config, self.name, self._setting = config, config.name, setting
        self._session = session = Session(config, parent=setting.session)
        self.run = session.run
        session.claim()
        self._fits = wanted_fits(config.train, session.folds.count, setting.fold)
        self._pending = [fit for fit in self._fits if not self.run.fit(fit).result.is_file()]
        self._busy: set[Fit | None] = set()
        """The fits that a core is working on. None stands for the preflight."""
        self._splitters: dict[tuple[Fit, bool], Splitter] = {}
        self._cores: int | None = None
        """Known once the preflight has passed."""
        self.record = record
        would_diverge = record.state == "diverged" and record.precision == config.device.precision
        if self._pending and (would_diverge or (record.state == "stopped" and setting.prunes)):
            self._update(fits=self._fits)
        elif self._pending or record.state != "finished" or self._to_predict:
            self._update(fits=self._fits, state="unfinished", reason="")
        else:
            self._update(fits=self._fits)

    @property
    def is_active(self) -> bool:
        return self.record.state == "unfinished"

    @property
    def progress(self) -> tuple[int, bool]:
        return len(self.record.passed), not self.next_look

    @property
    def next_look(self) -> Look | None:
        """Where it is next compared with the others, or where it was stopped."""
        first, passed = self._fits[0], self.record.passed
        if not (self._setting.prunes and self._pending):
            return None
        epochs = 1 if self.config.model.probe else self.config.train.epochs
        if not passed and epochs >= _EARLY_SHARE and first in self._pending:
            return "epoch"
        return "fold" if "fold" not in passed and len(self._fits) > 1 else None

    def predictions_at(self, look: Look) -> Path | None:
        """Of the first fold's rows. None until it has got that far."""
        first = self._fits[0]
        if first in self._busy and look == self.next_look:
            return None
        if look == "fold":
            return None if first in self._pending else self.run.fit(first).oof
        return path if (path := self.run.fit(first).early_oof).is_file() else None

    def where(self, look: Look) -> str:
        epochs = f"epoch {self._pause} of {self.config.train.epochs} in " * (look == "epoch")
        return f"after {epochs}{self._fits[0]}"

    def go_on(self, look: Look) -> None:
        self._update(passed=[*self.record.passed, look])

    def stop(self, reason: str) -> None:
        self._update(state="stopped", reason=reason)
        console.say(f"{self.name}: {self.record.note}.")

    def revive(self) -> None:
        self._update(state="unfinished", reason="")
        console.say(f"{self.name} goes on after all, since no trial is clearly ahead of it now.")

    def take(self) -> Call | None:
        """Its next piece of work, if it has one that does not wait for another."""
        if self._busy and self.config.model.probe:  # Two cores would embed the same rows.
            return None
        try:
            return self._train() if self._pending else self._predict()
        except OutOfTime:
            raise
        except FoldwiseError as error:
            self._fail(error)
            return None

    def _train(self) -> Call | None:
        look = self.next_look
        if None in self._busy or (look and self.predictions_at(look)):
            return None
        if self._cores is None:
            self._session.folder_claim.require_same_data()
            arguments = self._session.preflight_arguments(len(self._pending))
            return self._call(
                "foldwise.training.preflight:preflight", arguments, None, self._passed_preflight
            )
        for fit in self._fits[:1] if look else self._pending:
            if fit not in self._busy:
                job, pause = self._splitter(fit, trains=True).job, self._pause if look == "epoch" else None
                then = partial(self._trained, fit)
                if self.config.model.probe:
                    return self._call("foldwise.training.probe:fit_probes", (job, [fit]), fit, then)
                return self._call("foldwise.training.trainer:train_fit", (job, fit, pause), fit, then)
        return None

    def _predict(self) -> Call | None:
        """The run's own TTA, so that its score is the one that `make run` gives."""
        for fit, requests in self._to_predict.items():
            if fit not in self._busy:
                arguments = self._splitter(fit, trains=False).job, fit, requests
                then = partial(self._predicted, fit)
                return self._call("foldwise.inference.fits:predict_fit", arguments, fit, then)
        if not self._to_predict:
            console.say(f"{self.name} is finished.")
            self._session.predict(self.run.results())
            self._update(state="finished")
        return None

    def _call(self, target: str, arguments: tuple, fit: Fit | None, then: Callable[[Any], object]) -> Call:
        self._busy.add(fit)
        return Call(target, arguments, partial(self._hear, fit, then), f"{self.name}: ")

    def _hear(self, fit: Fit | None, then: Callable[[Any], object], outcome: Any) -> None:
        self._busy.remove(fit)
        if isinstance(outcome, OutOfMemory) and fit and self.is_active:
            try:
                self._splitter(fit, trains=fit in self._pending).cut(outcome)
            except OutOfMemory as error:
                self._fail(error)
        elif not isinstance(outcome, FoldwiseError):
            then(outcome)
        elif not isinstance(outcome, OutOfTime):
            self._fail(outcome)

    def _passed_preflight(self, device: tuple[str, int]) -> None:
        self._cores = device[1]
        self._setting.announce(*device)

    def _trained(self, fit: Fit, result: object) -> None:
        if result:
            self._pending.remove(fit)

    def _predicted(self, fit: Fit, _: None) -> None:
        del self._to_predict[fit]
        if not self._to_predict:  # It finishes now, even if the time is up.
            self.take()

    def _fail(self, error: FoldwiseError) -> None:
        if self.is_active:
            state = "diverged" if isinstance(error, Diverged) else "failed"
            reason = error.problem.splitlines()[-1].rstrip(".")
            self._update(state=state, reason=reason, precision=self.config.device.precision)
            remedy = remedy_for_sweep(error, self.name, self.record.sweep)
            console.warn(f"{self.name} failed, and the sweep goes on.\n{error.problem}\n{remedy}".strip())

    def _update(self, **fields: Any) -> None:
        self.record = self.record.model_copy(update=fields)
        self.record.save(self.run.trial)

    def _splitter(self, fit: Fit, *, trains: bool) -> Splitter:
        if (fit, trains) not in self._splitters:
            plan = self._setting.plan
            job = self._training_job if trains else self._session.job(plan, self._setting.processes)
            cores = self._cores or plan.sharing
            self._splitters[fit, trains] = Splitter(job, cores, trains=trains and not self.config.model.probe)
        return self._splitters[fit, trains]

    @property
    def _pause(self) -> int:
        return math.ceil(self.config.train.epochs / _EARLY_SHARE)

    @cached_property
    def _training_job(self) -> Job:
        return self._session.training_job(self._pending, self._setting.plan, self._setting.processes)

    @cached_property
    def _to_predict(self) -> dict[Fit, list[Request]]:
        return outdated(self._session.models(self.run.results()).requests(self.config.predict))
