"""Take the next step, put it on record, blend, and so on until the time is spent."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Protocol

from foldwise.core import console
from foldwise.core.errors import FoldwiseError, OutOfTime
from foldwise.planner.auto import rules
from foldwise.planner.auto.clock import Clock, Overrun
from foldwise.planner.auto.costs import Forecaster, Timing
from foldwise.planner.auto.plan import Choice, Family, Flip, Plan, Trial
from foldwise.planner.auto.prospects import Situation

_BLEND_MARGIN = 1.5
_STOPPED_AT = 0.7
"""How far a step that overran is taken to have come."""


class Standings(NamedTuple):
    merits: dict[str, float]
    """Each member's score alone, turned so that more is better."""
    constant: float
    """That of a constant answer."""
    noise: float


class Stages(Protocol):
    """All that touches data or a device. A step raises OutOfTime at the time that `stop_at` last gave."""

    def stop_at(self, deadline: float | None) -> None: ...
    def abort(self) -> None: ...
    def name_for(self, choice: Choice, taken: Sequence[str]) -> str: ...
    def measure(self, now: Situation, choice: Choice) -> Timing: ...
    def safe_flips(self, step: rules.CheckFlips) -> tuple[Flip, ...]: ...
    def pack(self, trial: Trial) -> None: ...
    def train(self, trial: Trial, folds: int) -> None: ...
    def blend(self, trials: Sequence[Trial]) -> Standings: ...


@dataclass
class Planner:
    plan: Plan
    path: Path
    """Where the plan is kept."""
    start: Situation
    """What holds for the whole command."""
    stages: Stages
    clock: Clock
    end: float
    stacks: bool = False
    forecaster: Forecaster = field(default_factory=Forecaster)
    failures: dict[Family, FoldwiseError] = field(default_factory=dict)
    _blended: list[tuple[str, int]] = field(default_factory=list)

    def run(self) -> None:
        self.forecaster.history += self.plan.laps
        self._blend()
        while step := rules.next_step(self.now()):
            match step:
                case rules.Measure():
                    self._measure(step)
                case rules.CheckFlips():
                    self._check_flips(step)
                case rules.Train():
                    self._train(step)
            self._blend()
        if self.failures and not any(trial.done for trial in self.plan.trials):
            errors = [error for error in self.failures.values() if not isinstance(error, OutOfTime)]
            if errors and not self.now().families:
                raise errors[-1]

    def now(self) -> Situation:
        plan = self.plan
        members = 1 + sum(bool(trial.done) for trial in plan.trials)
        reserve = _BLEND_MARGIN * self._blend_seconds(members, self._widest) + self._grace
        return replace(
            self.start,
            left=self.end - self.clock.now() - reserve,
            trials=plan.trials,
            flips=plan.flips,
            forecaster=self.forecaster,
            skipped=self.start.skipped | self.failures.keys(),
        )

    def _measure(self, step: rules.Measure) -> None:
        now, choice = self.now(), step.choice
        with self._skipping(choice):
            if not self._within(
                step.limit, lambda: self.forecaster.timings.append(self.stages.measure(now, choice))
            ):
                late = f"It was not loaded and timed within {console.duration(step.limit)}."
                self._skip(choice, OutOfTime(late))

    def _check_flips(self, step: rules.CheckFlips) -> None:
        found: list[Flip] = []
        if not self._within(step.limit, lambda: found.extend(self.stages.safe_flips(step))):
            self._say("No flips: there was no time to see whether they keep the labels.")
        self._keep(self.plan.model_copy(update={"flips": tuple(found)}))

    def _train(self, step: rules.Train) -> None:
        now, (choice, folds, seconds, _, earlier) = self.now(), step.prospect
        trial = earlier or Trial(
            name=self.stages.name_for(choice, [trial.name for trial in self.plan.trials]),
            choice=choice,
            reason=step.reason,
            settings=now.recipes.settings(now.backbones[choice.backbone], choice),
            wanted=folds,
        )
        if step.reason:
            self._say(f"{trial.name}: {describe(now, choice, folds)}, in about {console.duration(seconds)}.")
            console.say(f"  Why: {step.reason}.")
        self._keep(self.plan.with_trial(trial := trial.model_copy(update={"wanted": folds})))
        until, packing = self.clock.now() + step.limit, now.packing(choice)
        # A bad image is the data's fault, and would be every other backbone's too.
        if not self._within(step.limit, lambda: self.stages.pack(trial)):
            self._say(f"{trial.name} is stopped while its images are packed. What is done is kept.")
            return
        with self._skipping(choice):
            started, forecast = self.clock.now(), max(step.seconds - packing, step.seconds / 10)
            is_done = self._within(until - started, lambda: self.stages.train(trial, step.folds))
            spent = self.clock.now() - started
            took = spent if is_done else max(spent / _STOPPED_AT, forecast)
            if not trial.spent:
                self.forecaster.observe("frozen" if choice.frozen else "tuned", forecast, took)
            change = {"done": step.folds, "spent": 0.0} if is_done else {"spent": trial.spent + spent}
            self._keep(self.plan.with_trial(trial.model_copy(update=change)))
            if not is_done:
                self._say(f"{trial.name} overran its {console.duration(step.seconds)}, and is stopped.")
            if not is_done and trial.spent and any(each.done for each in self.plan.trials):
                self._skip(choice, OutOfTime("It has overrun twice."))

    def _blend(self) -> None:
        members = rules.members(self.now())
        if not members or (state := [(trial.name, trial.done) for trial in members]) == self._blended:
            return
        self._blended, started, found = state, self.clock.now(), list[Standings]()
        forecast = self._blend_seconds(len(members), min(trial.done for trial in members))
        if not self._within(
            self.end - self._grace - started, lambda: found.append(self.stages.blend(members))
        ):
            self._say("There is no time for another blend, so the submission stays as it is.")
            return
        self.forecaster.observe("blend", forecast, self.clock.now() - started)
        (merits, constant, noise), plan = found[0], self.plan
        for trial in members:
            own = merits[trial.name]
            betters = {name for name, merit in merits.items() if merit > own + noise}
            betters |= set(trial.beaten_by) - merits.keys()
            change = {"beaten_by": tuple(sorted(betters)), "has_skill": own > constant + noise}
            plan = plan.with_trial(trial.model_copy(update=change))
        self._keep(plan)
        self._blend()  # One that is now beaten may have held the others to its few folds.

    def _within(self, seconds: float, work: Callable[[], object]) -> bool:
        """False if it was stopped."""
        until = self.clock.now() + seconds
        try:
            with self.clock.limit(until, self._grace) as deadline:
                self.stages.stop_at(deadline)
                work()
        except Overrun:
            self.stages.abort()
            return False
        except OutOfTime:
            if self.clock.now() < until:  # By a signal, or by the notebook's limit.
                raise
            return False
        return True

    @contextmanager
    def _skipping(self, choice: Choice) -> Iterator[None]:
        try:
            yield
        except OutOfTime:
            raise
        except FoldwiseError as error:
            self._skip(choice, error)

    def _skip(self, choice: Choice, error: FoldwiseError) -> None:
        self.failures[choice.family] = error
        what = f"{choice.backbone}, {'frozen' if choice.frozen else 'trained'}"
        self._say(f"Skipping {what}: {error.problem.splitlines()[-1]}")

    def _blend_seconds(self, members: int, folds: int) -> float:
        return self.forecaster.blending(self.plan.data, members, folds, stacked=self.stacks)

    @property
    def _widest(self) -> int:
        """The folds of the next blend, at most. A run of masks gains them one by one."""
        most = max((trial.done for trial in self.plan.trials), default=0) + self.start.machine.lanes
        return min(most, self.start.folds) if self.plan.data.has_masks else self.start.folds

    @property
    def _grace(self) -> float:
        """For a worker to end its step and save."""
        return min(max(self.start.budget / 200, 1), 60)

    def _keep(self, plan: Plan) -> None:
        self.plan = plan.model_copy(update={"laps": tuple(self.forecaster.history)})
        self.plan.save(self.path)

    def _say(self, line: str) -> None:
        console.say(f"[{console.duration(max(self.end - self.clock.now(), 0))} left] {line}")


def describe(now: Situation, choice: Choice, folds: int) -> str:
    backbone, seen = now.backbones[choice.backbone], now.input(choice)
    how = "frozen" if choice.frozen else "fine-tuned" if backbone.pretrained else "from scratch"
    size = f"{'tiles of ' * bool(seen.tiles)}{seen.height} x {seen.width} px"
    epochs = [f"{choice.epochs} epoch{'s' * (choice.epochs > 1)}"] * (not choice.frozen)
    views = [f"{choice.views} views"] * (choice.views > 1)
    start = [f"from {choice.start}"] * bool(choice.start)
    return ", ".join(
        [f"{backbone.name} {how}", size, *epochs, *views, *start, f"{folds} of {now.data.folds} folds"]
    )
