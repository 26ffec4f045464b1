"""The learning rate and early stopping, as pure functions of the position and the scores so far.

`merits` holds one number for each finished epoch, where higher is better.
"""

import math
from collections.abc import Sequence

from foldwise.config.training import TrainConfig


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
