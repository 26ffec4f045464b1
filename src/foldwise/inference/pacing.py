"""How much work each image can still be given, so that the last one is done before the deadline."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from foldwise.inference.tta import Views


@dataclass(frozen=True)
class Effort:
    """What one member does for each image."""

    models: int
    views: Views

    @property
    def passes(self) -> int:
        return self.models * len(self.views.names)


Efforts = dict[str, Effort]
"""By member, the strongest first."""


@dataclass(frozen=True)
class Timing:
    """Seconds an image."""

    passes: Mapping[str, float]
    """For one view through one model, by member."""
    other: float

    def of(self, efforts: Efforts) -> float:
        return self.other + sum(effort.passes * self.passes[name] for name, effort in efforts.items())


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


def affordable(efforts: Efforts, timing: Timing, images: int, seconds: float) -> Efforts:
    """The most that fits, or else the least that there is."""
    while images * timing.of(efforts) > seconds and (lighter := _lighter(efforts, timing)):
        efforts = lighter
    return efforts


def losses(before: Efforts, after: Efforts) -> list[str]:
    found = []
    for name, old in before.items():
        if (new := after.get(name)) is None:
            found.append(f"the member {name}")
            continue
        if (kept := len(new.views.names)) < (had := len(old.views.names)):
            found.append(f"{had - kept} of the {had} TTA views of {name}")
        if new.models < old.models:
            found.append(f"{old.models - new.models} of the {old.models} models of {name}")
    return found


def _lighter(efforts: Efforts, timing: Timing) -> Efforts | None:
    """Views go first, where they cost most; then the weakest member; then the last member's models."""
    if with_views := [name for name, effort in efforts.items() if len(effort.views.names) > 1]:
        name = max(with_views, key=lambda name: efforts[name].passes * timing.passes[name])
        crops, flips = efforts[name].views
        if len(crops) > 1:
            return efforts | {name: replace(efforts[name], views=Views(crops[: len(crops) // 2], flips))}
        return efforts | {name: replace(efforts[name], views=Views(crops, flips[: len(flips) // 2]))}
    if len(efforts) > 1:
        return dict(list(efforts.items())[:-1])
    ((name, effort),) = efforts.items()
    return {name: replace(effort, models=effort.models - 1)} if effort.models > 1 else None
