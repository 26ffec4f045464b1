"""The search for each class's threshold and least areas. It works on counts, and not on pixels."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import product

import numpy as np

from foldwise.core.decisions import Decision, Parts
from foldwise.core.probabilities import LEVELS
from foldwise.metrics.formulas import Tally
from foldwise.metrics.masks import Overlaps, volumes_of

_TRIED_LEVELS = sorted(range(2, LEVELS - 1), key=lambda level: abs(level - LEVELS // 2))
_TRIED_AREAS = 12
_MEASURED_MASKS = 100


def tuned(formula: Callable[[Overlaps], Tally], labels: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Each class's probability, then their least areas, then their least parts. A tie keeps the default."""
    counts = [each.counts(mask) for each, mask in zip(values.flat, labels.flat, strict=True)]
    counted = np.array(counts, np.float64).reshape(*labels.shape, 2, -1)
    true, volumes = np.vectorize(lambda mask: float(mask.area))(labels), volumes_of(labels)
    said, both = (counted[..., k, LEVELS // 2].copy() for k in (0, 1))
    cuts = np.tile([[0.5], [0], [0]], labels.shape[1])

    def merit(column: int, choices: dict[float, np.ndarray], cut: tuple[float, float]) -> float:
        area, found = cut[0], choices[cut[1]]
        said[:, column], both[:, column] = (found * (found[:, :1] >= area)).T
        return float(np.nan_to_num(formula(Overlaps(true, said, both, volumes))(None), nan=-np.inf))

    def settle(column: int, choices: dict[float, np.ndarray]) -> tuple[float, float]:
        """The best least area and choice, which the other classes then see. Each has (rows, 2) counts."""
        best = max(product(_tried(true[:, column]), choices), key=partial(merit, column, choices))
        merit(column, choices, best)
        return best

    for column in np.flatnonzero(true.any(axis=0)).tolist():
        _, level = settle(column, {level: counted[:, column, :, level] for level in _TRIED_LEVELS})
        decisions = [Decision(each, int(level)) for each in values[:, column]]
        cuts[:, column] = level / LEVELS, *settle(column, _by_least_part(labels[:, column], decisions))
    return cuts.ravel()


def _by_least_part(masks: np.ndarray, decisions: Sequence[Decision]) -> dict[float, np.ndarray]:
    counts = [decision.part_counts(mask) for decision, mask in zip(decisions, masks, strict=True)]
    row_of = np.repeat(np.arange(len(masks)), [each.shape[1] for each in counts])
    found = [mask for mask, each in zip(masks, counts, strict=True) if each[1].any()]
    true = [Parts(mask).areas for mask in found[:: 1 + len(found) // _MEASURED_MASKS]]
    parts = np.hstack(counts)
    return {
        least: np.column_stack([np.bincount(row_of, n * (parts[0] >= least), len(masks)) for n in parts])
        for least in (_tried(np.concatenate(true)) if true else [0])
    }


def _tried(areas: np.ndarray) -> list[float]:
    """From none up to the truth's median."""
    return [0, *np.unique(np.geomspace(1, np.median(areas[areas > 0]), _TRIED_AREAS).round()).tolist()]
