"""How much work each image can still be given, so that the last one is done before the deadline."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from foldwise.data.batch import Crop
from foldwise.inference import tta
from foldwise.kaggle.offline.records import BundleRecord


@dataclass(frozen=True)
class Effort:
    """What one member does for each image."""

    models: int
    windows: tuple[Crop, ...]
    flips: tuple[int, ...]

    @property
    def views(self) -> int:
        return len(self.windows) * len(self.flips)

    @property
    def passes(self) -> int:
        return self.models * self.views


Efforts = dict[str, Effort]
"""By member, the strongest first."""


@dataclass(frozen=True)
class Timing:
    """Seconds an image."""

    passes: Mapping[str, float]
    """For one view through one model, by member."""
    other: float

    def of(self, plan: Efforts) -> float:
        return self.other + sum(effort.passes * self.passes[name] for name, effort in plan.items())


class Stopwatch:
    def __init__(self) -> None:
        self._totals: dict[str | None, tuple[float, int]] = {}

    def add(self, member: str | None, seconds: float, passes: int) -> None:
        """With no member, the time went on something else, and `passes` counts images."""
        spent, done = self._totals.get(member, (0.0, 0))
        self._totals[member] = spent + seconds, done + passes

    def timing(self, earlier: Timing) -> Timing:
        """`earlier` speaks for the members that this watch has not timed."""
        each = {member: spent / done for member, (spent, done) in self._totals.items()}
        passes = {member: cost for member, cost in each.items() if member is not None}
        return Timing({**earlier.passes, **passes}, other=each[None])


def full_plan(bundle: BundleRecord) -> Efforts:
    return {
        member.name: Effort(
            models=len(member.checkpoints),
            windows=tuple(Crop(*window) for window in tta.windows(member.predict)),
            flips=tuple(tta.flips(member.predict)),
        )
        for member in bundle.members
    }


def affordable(plan: Efforts, timing: Timing, images: int, seconds: float) -> Efforts:
    """The fullest plan that fits, or else the lightest that there is."""
    while images * timing.of(plan) > seconds and (lighter := _lighter(plan, timing)):
        plan = lighter
    return plan


def losses(before: Efforts, after: Efforts) -> list[str]:
    found = []
    for name, old in before.items():
        if (new := after.get(name)) is None:
            found.append(f"the member {name}")
            continue
        if new.views < old.views:
            found.append(f"{old.views - new.views} of the {old.views} TTA views of {name}")
        if new.models < old.models:
            found.append(f"{old.models - new.models} of the {old.models} models of {name}")
    return found


def _lighter(plan: Efforts, timing: Timing) -> Efforts | None:
    """Views go first, where they cost most; then the weakest member; then the last member's models."""
    if with_views := [name for name, effort in plan.items() if effort.views > 1]:
        name = max(with_views, key=lambda name: plan[name].passes * timing.passes[name])
        effort = plan[name]
        if len(effort.windows) > 1:
            return plan | {name: replace(effort, windows=effort.windows[: len(effort.windows) // 2])}
        return plan | {name: replace(effort, flips=effort.flips[: len(effort.flips) // 2])}
    if len(plan) > 1:
        return dict(list(plan.items())[:-1])
    ((name, effort),) = plan.items()
    return {name: replace(effort, models=effort.models - 1)} if effort.models > 1 else None
