"""How long a step will take: from timings of this machine, corrected by the steps that have run."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from foldwise.planner.auto.backbones import Backbone
from foldwise.planner.auto.facts import DataProfile, Machine
from foldwise.planner.auto.plan import Family, Kind, Lap
from foldwise.planner.auto.recipes import Input, Recipes

_SECONDS_A_GMAC = {"cuda": 3e-4, "tpu": 5e-5}
_TRAINING_OVER_PREDICTING = 3.3
_SAME_SPEED = 1.7
"""A timing holds for inputs with up to this many times more or fewer pixels."""
_STEPS_REMEMBERED = 3
_DOUBT_SECONDS = 5.0
"""A step much shorter than this says little about the pace."""


class Timing(NamedTuple):
    family: Family
    pixels: int
    predict: float
    train: float
    """Seconds for a GMAC of the forward pass."""
    build: float
    compile: float


class Cost(NamedTuple):
    """In seconds."""

    once: float
    fold: float
    epoch: float
    view: float
    """Of a fold or, for a frozen backbone, of all."""


@dataclass
class Forecaster:
    timings: list[Timing] = field(default_factory=list)
    history: list[Lap] = field(default_factory=list)

    def observe(self, kind: Kind, forecast: float, seconds: float) -> None:
        """`forecast` is what was expected at the present pace."""
        self.history.append(Lap(kind, forecast / self.pace(kind), seconds))

    def has_seen(self, kind: Kind) -> bool:
        return any(lap.kind == kind for lap in self.history)

    def pace(self, kind: Kind) -> float:
        """How many times longer than forecast the last steps of this kind took."""
        last = [lap for lap in self.history if lap.kind == kind][-_STEPS_REMEMBERED:]
        took, forecast = sum(lap.seconds for lap in last), sum(lap.forecast for lap in last)
        return (_DOUBT_SECONDS + took) / (_DOUBT_SECONDS + forecast)

    def timing_of(self, family: Family, seen: Input) -> Timing | None:
        own = [each for each in self.timings if each.family == family]
        nearest = min(own, key=lambda each: _apart(each, seen), default=None)
        return nearest if nearest and _apart(nearest, seen) <= math.log(_SAME_SPEED) else None

    def cost(self, recipes: Recipes, backbone: Backbone, frozen: bool, seen: Input) -> Cost:
        data, machine = recipes.data, recipes.machine
        timing = self._likeliest((backbone.label, frozen), seen, machine)
        gmacs, tiles = recipes.gmacs(backbone, seen), seen.tiles or 1
        # A row's items share one draw of the augmentation, so only their pixels add up.
        feed = (3e-4 + 6e-9 * data.items * seen.height * seen.width) / max(machine.cpus - 1, 1)
        train, predict = (
            tiles * (max(rate * gmacs, feed) if machine.is_accelerator else rate * gmacs + feed / 2)
            for rate in (timing.train, timing.predict * (1.5 if seen.tiles else 1))
        )
        trained, answered = data.rows - data.fold_rows, data.fold_rows + data.test_rows
        fold = 1 + 2 * timing.build + answered * _row_seconds(data)
        if frozen:
            head = 2 + trained * (1e-3 + 4e-6 * data.outputs * (not data.has_gallery))
            once = 2 * timing.build + timing.compile
            cost = Cost(once, fold + head, 0, predict * (data.rows + data.test_rows) / machine.lanes)
        else:
            validated = predict * (data.rows if data.has_gallery else data.fold_rows)
            epoch = train * trained + validated + data.fold_rows * _row_seconds(data) + timing.build / 4
            fold += 2 * timing.build + timing.compile
            cost = Cost(0, fold, epoch, predict * answered * recipes.stated.crops)
        pace = self.pace("frozen" if frozen else "tuned")
        paced = Cost(*(pace * part for part in cost))
        # Screening is short, so what it saves is mostly overhead. A view costs no less than it was timed at.
        return paced._replace(view=max(paced.view, cost.view)) if frozen else paced

    def blending(self, data: DataProfile, members: int, folds: int, *, stacked: bool = False) -> float:
        tries = (4 if data.has_masks else 1 + 6 * stacked) * folds * data.fold_rows
        return self.pace("blend") * (1 + members * (0.5 + (tries + data.test_rows) * _row_seconds(data)))

    def _likeliest(self, family: Family, seen: Input, machine: Machine) -> Timing:
        """The family's nearest timing, or else the backbone's, or any, or what such a device tends to do."""
        if not self.timings:
            rate = _SECONDS_A_GMAC.get(machine.kind, 0) / machine.cores or 0.03 / math.sqrt(machine.cpus)
            compiling = 45.0 * (machine.kind == "tpu")
            return Timing(family, 0, rate, _TRAINING_OVER_PREDICTING * rate, 0.5, compiling)
        found = min(
            self.timings, key=lambda t: (t.family[0] != family[0], t.family != family, _apart(t, seen))
        )
        return found._replace(train=found.train or _TRAINING_OVER_PREDICTING * found.predict)


def _apart(timing: Timing, seen: Input) -> float:
    return abs(math.log(timing.pixels / (seen.height * seen.width)))


def _row_seconds(data: DataProfile) -> float:
    """To store or score a row's predictions."""
    if data.has_masks:
        return data.outputs * (1e-3 + 3e-8 * data.height * data.width)
    return 4e-5 * math.sqrt(min(data.outputs, 400))
