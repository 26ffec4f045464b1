"""Which models a run trains, at what rate and size, and for how long: pure functions of position and scores.

`merits` holds one number for each finished epoch, where higher is better.
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from foldwise.artifacts.runs import Fit
from foldwise.config.input import InputSpec
from foldwise.config.recipe import Recipe
from foldwise.config.training import TrainConfig
from foldwise.data.folds.table import check_fold


def rate_factor(train: TrainConfig, update: int, updates_per_epoch: int, merits: Sequence[float]) -> float:
    """The share of the full rate for the optimizer's `update`-th step, counted from 0."""
    total = train.epochs * updates_per_epoch
    warmup = min(round(train.warmup_epochs * updates_per_epoch), total // 2)
    if update < warmup:
        return (update + 1) / (warmup + 1)
    if train.schedule == "cosine":
        return (1 + math.cos(math.pi * (update - warmup) / (total - warmup))) / 2
    if train.schedule == "plateau":
        return train.plateau_factor ** _plateaus(merits, train.plateau_patience)
    return 1.0


def input_at(recipe: Recipe, epoch: int) -> InputSpec:
    """What that epoch trains on. The last is always at the full size, which also gets any spare epoch."""
    spec, shares, epochs = recipe.input, recipe.train.progressive, recipe.train.epochs
    if not (before_last := (epochs - 1 - epoch) * (len(shares) + 1) // epochs):
        return spec
    height, width = (max(round(side * shares[-before_last] / 8), 1) * 8 for side in (spec.height, spec.width))
    return replace(spec, height=min(height, spec.height), width=min(width, spec.width))


def smaller_inputs(recipe: Recipe) -> list[InputSpec]:
    """Those that train.progressive goes through, each once."""
    specs = (input_at(recipe, epoch) for epoch in range(recipe.train.epochs))
    return list({spec.shape: spec for spec in specs if spec != recipe.input}.values())


def epochs_since_best(merits: Sequence[float]) -> int:
    """0 if the last epoch is the best. Of equal epochs the first counts."""
    return len(merits) - 1 - merits.index(max(merits)) if merits else 0


def _plateaus(merits: Sequence[float], patience: int) -> int:
    best, waited, count = -math.inf, 0, 0
    for merit in merits:
        best, waited = (merit, 0) if merit > best else (best, waited + 1)
        if waited > patience:
            count, waited = count + 1, 0
    return count


def wanted_fits(train: TrainConfig, folds: int, fold: int | None) -> list[Fit]:
    for each in train.folds:
        check_fold(each, folds)
    listed = dict.fromkeys(train.folds or range(folds))
    chosen = [fold] if fold is not None else [*listed, *[None] * train.refit]
    return [Fit(fold=each, seed=seed) for seed in dict.fromkeys(train.seeds) for each in chosen]


def with_extra_seeds(fits: list[Fit], finished: list[Fit], cores: Callable[[], int]) -> list[Fit]:
    """Add the extra seeds that are done and, while there is training to do, enough to fill its last round."""
    chosen = list(dict.fromkeys(fit.fold for fit in fits))
    wanted = fits + [fit for fit in finished if fit.fold in chosen and fit not in fits]
    if set(fits) <= set(finished):
        return wanted
    extras = (Fit(fold=f, seed=s) for s in itertools.count(max(fit.seed for fit in fits) + 1) for f in chosen)
    return list(dict.fromkeys([*wanted, *itertools.islice(extras, -len(fits) % cores())]))
