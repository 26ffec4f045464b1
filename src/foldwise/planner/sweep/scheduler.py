"""Hands the trials' work to the cores as they come free, and makes a new trial when none has any."""

import time
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import NoReturn

import numpy as np

from foldwise.artifacts.runs import Look, TrialRecord
from foldwise.config.unused import unused_keys
from foldwise.core import console
from foldwise.core.errors import InputError, ModelError
from foldwise.core.records import DamagedRecord
from foldwise.data.folds.table import check_fold
from foldwise.device.plan import announce, choose
from foldwise.kaggle import mounts
from foldwise.planner.derived import write_config
from foldwise.planner.sweep.pruning import LOOKS, Pruner
from foldwise.planner.sweep.search import Outcome, Search
from foldwise.planner.sweep.space import Point, Space, describe
from foldwise.planner.sweep.trial import Setting, Trial, remedy_for_sweep
from foldwise.runtime.job import deadline
from foldwise.runtime.pool import Call
from foldwise.session import Session
from foldwise.training.earlier_output import earlier_trials
from foldwise.training.schedule import wanted_fits

_FIELD = 4
"""A trial waits at a look until this many, or one a core, have reached it, or none would stop the first."""
_PATIENT_SHARE = 0.25
"""Of the time. After that none waits, or the time might end with no trial finished."""


class Scheduler:
    def __init__(self, space: Space, session: Session, fold: int | None, hours: float | None) -> None:
        self._space, self._session, self._search = space, session, Search(space) if space.trials else None
        config, started = space.base, time.time()
        plan = choose(config.device)
        session.stop_at = until = deadline(hours, plan, started)
        check_fold(fold, session.folds.count)
        self._fits = wanted_fits(config.train, session.folds.count, fold)
        folds = [fit.fold for fit in self._fits if fit.fold is not None]
        self.truth = session.truth.where(np.isin(session.truth.folds, folds))
        # Asked for at each use, since a teacher's predictions may have replaced it with a smaller one.
        self._pool = partial(session.pool, plan, (space.trials or len(space.grid)) * len(self._fits))
        processes, once = self._pool().processes, cache(partial(announce, plan))
        self._setting = Setting(session, plan, processes, fold, config.sweep.prune, once)
        self._full_field = max(_FIELD, self._pool().teams)
        self._patient_until = until and started + (until - started) * _PATIENT_SHARE
        self._pruner = Pruner(session.metric, self.truth)
        self._is_exhausted = False
        self.trials: list[Trial] = []

    def run(self) -> None:
        self._reopen()
        if self.not_begun or any(trial.is_active for trial in self.trials):
            self._try_examples()
        self._pool().serve(self._take)
        self._pool().raise_if_stopped()

    @property
    def not_begun(self) -> int:
        wanted = self._space.trials or len({name for name, _ in self._space.grid if name})
        return 0 if self._is_exhausted else max(wanted - len(self.trials), 0)

    def config_file(self, name: str) -> Path:
        return self._session.paths.sweep(self._space.base.name) / f"{name}.yaml"

    def _reopen(self) -> None:
        """Take up the trials of earlier commands, here or in a notebook's earlier output."""
        base, found = self._space.base, {}
        elsewhere = earlier_trials(base.train.resume_from or mounts.inputs())
        for run in (*elsewhere, *self._session.run.all_trials()):
            with suppress(DamagedRecord):  # A grid finds the run again by its name.
                if (record := TrialRecord.find(run.trial)) and record.sweep == base.name:
                    found[run.name] = record
        for name, record in sorted(found.items(), key=lambda each: each[1].number):
            if (point := self._space.place_of(name, record.values)) is not None:
                self._open(point, record, resumes=name in {run.name for run in elsewhere})
        if self.trials:
            console.say(f"Going on with {_trials(len(self.trials))} from before.")
        if others := len(found) - len(self.trials):
            console.say(
                f"Leaving out {_trials(others)} of another recipe or other values. `make runs` lists all."
            )

    def _open(self, point: Point, record: TrialRecord, *, resumes: bool = False) -> None:
        base = self._space.base
        forgotten = {"train.resume_from": None} if base.train.resume_from and not resumes else {}
        config = self._space.config_at(point, **forgotten)
        try:
            self.trials.append(Trial(config, record.model_copy(update={"values": point}), self._setting))
        except InputError as error:
            raise InputError(error.problem, remedy_for_sweep(error, config.name, base.name)) from error
        write_config(
            config, self.config_file(config.name), f"A trial of the sweep {base.name}: {describe(point)}"
        )

    def _try_examples(self) -> None:
        """Refuse now what only the data or torch can show to be wrong, such as a model's name."""
        space, known = self._space, {trial.name for trial in self.trials}
        configs = [(space.config_at(point), point) for point in space.examples.values()]
        for sentence in set.intersection(*(set(unused_keys(c)) for c, _ in configs)) - set(
            unused_keys(space.base)
        ):
            console.warn(sentence)
        calls, unbuilt = [], []

        def hear(point: Point, outcome: object) -> None:
            """A model that does not run, say for lack of memory, fails only its trials, unless none runs."""
            if isinstance(outcome, ModelError):
                unbuilt.append((point, outcome))
            elif isinstance(outcome, InputError):
                _refuse(point, outcome)

        for config, point in configs:
            try:
                self._check_data(session := Session(config, parent=self._session))
            except InputError as error:
                _refuse(point, error)
            if config.name not in known:
                arguments = config.recipe, session.competition
                calls.append(
                    Call("foldwise.training.preflight:check_recipe", arguments, partial(hear, point))
                )
        self._pool().serve(lambda: calls.pop(0) if calls and not self._is_late else None)
        if len(unbuilt) == len(configs):
            _refuse(*unbuilt[0])
        if not self._is_late:  # A bad image is refused once, and not by one trial after another.
            Session(configs[0][0], parent=self._session).shard_store.ensure()

    def _check_data(self, session: Session) -> None:
        if not np.array_equal(session.folds.folds, self._session.folds.folds):
            raise InputError(
                "the folds differ, so the trials could not be compared.", "Fix the folds with folds.file."
            )
        for fit in self._fits:  # Teachers predict here, while the cores are still free.
            session.lineage.sources(fit)

    @property
    def _is_late(self) -> bool:
        return self._session.stop_at is not None and time.time() >= self._session.stop_at

    def _take(self) -> Call | None:
        """What is furthest along comes first, and then what is best."""
        while not self._is_late:
            self._judge()
            active = [trial for trial in self.trials if trial.is_active]
            active.sort(key=lambda trial: (trial.progress, self._pruner.merits(trial)[-1:]), reverse=True)
            if call := next(filter(None, (trial.take() for trial in active)), None):
                return call
            if all(trial.is_active for trial in active) and not (self._add_trial() or self._revive()):
                return None
        return None

    def _judge(self) -> None:
        for look in LOOKS:
            field = self._field_at(look)
            for trial in field:
                if not trial.is_active or trial.next_look != look or self._waits(trial, look, field):
                    continue
                if reason := self._pruner.objection(trial, look, field):
                    trial.stop(reason)
                else:
                    trial.go_on(look)

    def _revive(self) -> bool:
        """Let on a stopped trial that none outdoes now: its leader may have failed, or the metric changed."""
        for look in LOOKS:
            field = self._field_at(look)
            stopped = (t for t in field if t.record.state == "stopped" and t.next_look == look)
            if trial := next((t for t in stopped if not self._pruner.is_outdone(t, look, field)), None):
                trial.revive()
                return True
        return False

    def _field_at(self, look: Look) -> list[Trial]:
        sound = (trial for trial in self.trials if trial.record.state not in ("failed", "diverged"))
        return [trial for trial in sound if trial.predictions_at(look)]

    def _waits(self, trial: Trial, look: Look, field: list[Trial]) -> bool:
        if len(field) >= self._full_field or (self._patient_until and time.time() > self._patient_until):
            return False
        on_their_way = (t.next_look in ("epoch", look) for t in self.trials if t.is_active and t not in field)
        return any(on_their_way) or (not trial.record.passed and not self._is_exhausted)

    def _add_trial(self) -> bool:
        """Whether anything has changed. Finding that there is none to add does end the wait for more."""
        if self._is_exhausted:
            return False
        if (point := self._propose()) is None:
            self._is_exhausted = True
            return True
        number = 1 + max((trial.record.number for trial in self.trials), default=0)
        self._open(point, TrialRecord(sweep=self._space.base.name, number=number, values=point))
        total = len(self.trials) + self.not_begun
        console.say(f"Trial {len(self.trials)} of {total}, {self.trials[-1].name}: {describe(point)}")
        return True

    def _propose(self) -> Point | None:
        if not self.not_begun:
            return None
        if self._search:
            merits = self._pruner.merits
            return self._search.propose(
                [Outcome(t.name, t.record.values, t.record.state, merits(t)) for t in self.trials]
            )
        known = {None, *(trial.name for trial in self.trials)}
        return next((point for name, point in self._space.grid if name not in known), None)


def _refuse(point: Point, error: InputError) -> NoReturn:
    raise InputError(f"sweep.values: with {describe(point)}, {error.problem}", error.remedy)


def _trials(count: int) -> str:
    return f"{count} trial{'s' * (count != 1)}"
