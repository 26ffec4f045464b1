"""Every run that the time allows, and how much each promises. These are pure functions of a Situation.

A promise is in points, of which one is about the step from a ResNet-18 to a ResNet-50. The figures are
rules of thumb. They only order the choices, and a result that contradicts them beyond noise overrules them.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from foldwise.planner.auto.backbones import FROM_SCRATCH, Backbone
from foldwise.planner.auto.costs import Cost, Forecaster
from foldwise.planner.auto.facts import DataProfile, Machine, Stated
from foldwise.planner.auto.plan import Choice, Family, Flip, Trial
from foldwise.planner.auto.recipes import Input, Recipes

_ENOUGH_ROWS = 1000
"""To judge and blend a run by."""
_TTA_SHARE = 0.25
_CLEAR_LEAD = 0.5


class Prospect(NamedTuple):
    choice: Choice
    folds: int
    seconds: float
    promise: float
    trial: Trial | None = None
    """The run that it would give more folds."""


@dataclass(frozen=True)
class Situation:
    data: DataProfile
    machine: Machine
    backbones: Mapping[str, Backbone]
    """By label, with any that were skipped."""
    budget: float
    left: float
    """In seconds, less what the last blend needs."""
    stated: Stated = field(default_factory=Stated)
    trials: tuple[Trial, ...] = ()
    flips: tuple[Flip, ...] | None = None
    forecaster: Forecaster = field(default_factory=Forecaster)
    skipped: frozenset[Family] = frozenset()

    @cached_property
    def recipes(self) -> Recipes:
        return Recipes(self.data, self.machine, self.stated, self.flips or ())

    @property
    def folds(self) -> int:
        return len(self.stated.folds) or self.data.folds

    @cached_property
    def families(self) -> list[Family]:
        """Those that may be tried, the cheapest first."""
        can_freeze = not self.data.has_masks and self.stated.frozen is not False
        found = [
            (label, frozen)
            for label, backbone in self.backbones.items()
            for frozen in [True] * (can_freeze and backbone.can_freeze) + [False] * (not self.stated.frozen)
            if (label, frozen) not in self.skipped
        ]
        return [family for family in found if family[0] != FROM_SCRATCH.label] or found

    @cached_property
    def known(self) -> list[Trial]:
        """The runs with a result, less those whose backbone this machine does not try."""
        return [trial for trial in self.trials if trial.done and trial.choice.backbone in self.backbones]

    def input(self, choice: Choice) -> Input:
        return self.recipes.input(self.backbones[choice.backbone], choice.size)

    def cost(self, choice: Choice) -> Cost:
        """With the packing, unless an earlier run has done it."""
        backbone, seen = self.backbones[choice.backbone], self.input(choice)
        cost = self.forecaster.cost(self.recipes, backbone, choice.frozen, seen)
        return cost._replace(once=cost.once + self.packing(choice))

    def packing(self, choice: Choice) -> float:
        is_packed = self.input(choice).stored_size in self._packed
        return 0 if is_packed else 1.3 * self.data.read_seconds * (self.data.rows + self.data.test_rows)

    def seconds(self, choice: Choice, folds: int, done: int = 0, cost: Cost | None = None) -> float:
        """To bring a run from `done` folds to `folds`."""
        cost = cost or self.cost(choice)
        if choice.frozen:
            alike = (t.choice for t in self.known if t.choice.family == choice.family)
            cached = max((other.views for other in alike if other.size == choice.size), default=0)
            views = max(choice.views - cached, 0) * self.stated.crops
            return cost.once + views * cost.view + self._rounds(folds, done) * cost.fold
        epochs = self.recipes.full_epochs(self.backbones[choice.backbone], choice.size, choice.epochs)
        each = cost.fold + epochs * cost.epoch + choice.views * cost.view
        return cost.once + self._rounds(folds, done) * each

    def promise(self, choice: Choice, folds: int) -> float:
        backbone, mode = self._corrections
        return self._expected(choice, folds) + backbone.get(choice.backbone, 0) + mode[choice.frozen]

    def is_enough(self, folds: int) -> bool:
        """Whether a run of so few folds may join the blend, which is scored on the rows that all hold."""
        return self.data.has_masks or folds * self.data.fold_rows >= _ENOUGH_ROWS or folds == self.folds

    def prospects(self, seconds: float, a_fold: float = math.inf) -> Iterator[Prospect]:
        """For each backbone, size and number of folds, the best run within both limits."""
        most = max((trial.done for trial in self.trials), default=0)
        counts = [count for count in range(1, self.folds + 1) if self.is_enough(count) or count >= most]
        for trial in self.trials:
            for folds in counts if trial.choice.family in self.families else ():
                if folds > trial.done and (needed := self.rest_of(trial, folds)) <= seconds:
                    yield Prospect(trial.choice, folds, needed, self.promise(trial.choice, folds), trial)
        for label, frozen in self.families:
            for size in self.recipes.sizes(self.backbones[label]):
                plain = Choice(backbone=label, frozen=frozen, size=size)
                yield from (
                    self._frozen(plain, seconds) if frozen else self._tuned(plain, counts, seconds, a_fold)
                )

    def rest_of(self, trial: Trial, folds: int) -> float:
        whole = self.seconds(trial.choice, folds, trial.done)
        return max(whole - trial.spent, whole / 4)

    def _frozen(self, plain: Choice, seconds: float) -> Iterator[Prospect]:
        cost = self.cost(plain)
        for views in self.recipes.view_counts(self.input(plain)):
            choice = plain.model_copy(update={"views": views})
            if (needed := self.seconds(choice, self.folds, 0, cost)) <= seconds:
                yield Prospect(choice, self.folds, needed, self.promise(choice, self.folds))

    def _tuned(self, plain: Choice, counts: list[int], seconds: float, a_fold: float) -> Iterator[Prospect]:
        cost, allowed = self.cost(plain), self.recipes.view_counts(self.input(plain))
        best = self.recipes.best_epochs(backbone := self.backbones[plain.backbone])
        kin = [trial for trial in self.trials if trial.choice.family == plain.family]
        smaller = [t.name for t in kin if t.done == self.folds and t.choice.size < plain.size]
        inherited = {"seed": len(kin), "start": smaller[-1] if smaller and self._can_inherit else None}
        for folds in counts:
            each = min((seconds - cost.once) / self._rounds(folds, 0), a_fold) - cost.fold
            training = min(each, best * cost.epoch)
            views = max(v for v in allowed if v == allowed[0] or v * cost.view <= _TTA_SHARE * training)
            affordable = (each - views * cost.view) / cost.epoch
            epochs = min(self.recipes.epochs_within(backbone, plain.size, affordable), best)
            if epochs >= (self.stated.epochs or 1):
                choice = plain.model_copy(update={"epochs": epochs, "views": views} | inherited)
                yield Prospect(
                    choice, folds, self.seconds(choice, folds, 0, cost), self.promise(choice, folds)
                )

    @property
    def _can_inherit(self) -> bool:
        """A mask's network changes with the size."""
        return not (self.data.has_masks or self.stated.has("train.init_from"))

    def _rounds(self, folds: int, done: int) -> int:
        fits = (folds - done + (self.stated.refit and not done)) * self.stated.seeds
        return math.ceil(fits / self.machine.lanes)

    @cached_property
    def _packed(self) -> set[int]:
        return {self.input(trial.choice).stored_size for trial in self.known}

    def _expected(self, choice: Choice, folds: int) -> float:
        data, backbone = self.data, self.backbones[choice.backbone]
        # Outlines need pixels more than they need a strong backbone.
        points = backbone.strength * (0.4 if data.has_masks else 1)
        points += 0.25 * math.log2(choice.views) - 0.35 * math.log2(self.folds / folds)
        points -= _shortfall(self.recipes.best_size(backbone), choice.size) + (not self.is_enough(folds))
        if not choice.frozen:
            return points - _shortfall(self.recipes.best_epochs(backbone), choice.epochs)
        # Fine-tuning gains with the rows, and with the distance from what the backbone was pretrained on.
        is_far = not data.is_photo or data.items > 1 or data.has_gallery
        return points - 0.5 - 0.6 * math.log2(max(data.rows / 500, 1)) - 1.5 * is_far

    @cached_property
    def _corrections(self) -> tuple[dict[str, float], dict[bool, float]]:
        """What puts each beaten run clearly behind its better: for its backbone, or for freezing or not."""
        expected = {t.name: self._expected(t.choice, self.folds) for t in self.known}
        choices = {trial.name: trial.choice for trial in self.known}
        backbone: dict[str, float] = {}
        mode = {True: 0.0, False: 0.0}
        for trial in self.known:
            own = trial.choice
            for name in filter(choices.__contains__, trial.beaten_by):
                change = expected[name] - _CLEAR_LEAD - expected[trial.name]
                if choices[name].frozen != own.frozen:
                    mode[own.frozen] = min(mode[own.frozen], change)
                elif choices[name].backbone != own.backbone:
                    backbone[own.backbone] = min(backbone.get(own.backbone, 0), change)
        if (frozen := [t for t in self.known if t.choice.frozen]) and not any(t.has_skill for t in frozen):
            mode[True] -= 6
        return backbone, mode


def _shortfall(best: float, given: float) -> float:
    """The points that are lost with less of the size or the epochs. Each halving loses more."""
    halvings = max(math.log2(best / given), 0)
    return 0.75 * halvings + 0.5 * halvings**2
