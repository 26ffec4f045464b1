"""Which flips keep the labels: a mirrored leaf has the same disease, and a mirrored digit is none."""

from collections.abc import Callable, Iterable, Mapping
from typing import Literal

import cv2
import numpy as np
from scipy import sparse

from foldwise.core.masks import Mask
from foldwise.planner.auto.plan import Flip
from foldwise.targets.matrix import Cells

Verdicts = dict[Flip, Literal["keeps", "changes", "unknown"]]

MOVES: dict[Flip, Callable[[np.ndarray], np.ndarray]] = {
    "HorizontalFlip": lambda images: images[..., ::-1, :],
    "VerticalFlip": lambda images: images[..., ::-1, :, :],
    "Transpose": lambda images: images.swapaxes(-3, -2),
    "ItemFlip": lambda images: images[..., ::-1, :, :, :],
}
"""On (..., items, height, width, channels)."""
_SIDE, _DEPTH = 32, 4
_SURE = 3.0
"""Standard errors."""
_FEWEST_ROWS, _MOST_STRATA = 20, 30
_MASK_GRID, _ONE_SIDED, _GRAIN = 4, 0.3, 0.15
_EVENLY = np.arange(1000) * 0.6180339887 % 1
"""By the golden ratio, which falls in step with no length of run."""


def balanced_rows(strata: Cells, count: int) -> np.ndarray:
    """About equally many of each of the commonest strata, so that a rare label shows and each has company."""
    columns, random = sparse.csc_array(strata), np.random.default_rng(0)
    turns = np.full(columns.shape[0], np.inf)
    for column in np.argsort(-np.diff(columns.indptr), kind="stable")[:_MOST_STRATA]:
        rows = columns.indices[columns.indptr[column] : columns.indptr[column + 1]]
        turns[rows] = np.minimum(turns[rows], random.permutation(len(rows)))
    return np.sort(np.argsort(turns, kind="stable")[:count])


def thumbnail(image: np.ndarray) -> np.ndarray:
    """(items, side, side, channels) of any row."""
    items = np.array_split(image, min(len(image), _DEPTH)) if image.ndim == 4 else [image[None]]
    planes = [each.mean(0, np.float32)[..., :4] for each in items]
    return np.stack(
        [np.atleast_3d(cv2.resize(p, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)) for p in planes]
    )


def outlines(thumbnails: np.ndarray) -> np.ndarray:
    """Features that need no network: where an image is bright, and where it has edges of each direction."""

    def cells(values: np.ndarray, grid: int) -> np.ndarray:
        rows, items, *_, channels = values.shape
        blocks = values.reshape(rows, items, grid, _SIDE // grid, grid, _SIDE // grid, channels)
        found = blocks.mean((3, 5)).reshape(rows, -1)
        return found / (found.std(0).mean() + 1e-9)

    down, across = np.gradient(thumbnails.mean(-1, keepdims=True), axis=(2, 3))
    edges = np.concatenate([down, across, down + across, down - across], -1)
    return np.hstack([cells(thumbnails, 8), cells(np.abs(edges), 4)])


def verdicts(
    plain: np.ndarray, flipped: Mapping[Flip, np.ndarray], labels: np.ndarray, folds: np.ndarray, least: float
) -> Verdicts:
    """A linear model learns from plain rows and predicts flipped ones that it has not seen.

    A flip changes the labels if it surely leaves the model less than the share `least` of its skill.
    """
    labels = np.nan_to_num(labels - np.nanmean(labels, 0))
    labels = labels[:, labels.any(0)]
    labels = labels / np.maximum(np.ptp(labels, axis=0), 1)
    if len(plain) < _FEWEST_ROWS or not labels.size or len(np.unique(folds)) < 2:
        return dict.fromkeys(flipped, "unknown")
    views = np.stack([plain, *flipped.values()]).astype(np.float64)
    views -= views.mean(1, keepdims=True)
    kernels = views @ views[0].T
    ridge, skill = 0.5 * kernels[0].diagonal().mean() + 1e-9, np.zeros(views.shape[:2])
    for fold in np.unique(folds):
        held, seen = folds == fold, folds != fold
        weights = np.linalg.solve(kernels[0][seen][:, seen] + ridge * np.eye(seen.sum()), labels[seen])
        skill[:, held] = (kernels[:, held][:, :, seen] @ weights * labels[held]).sum(-1)
    if not _is_surely_positive(skill[0]):
        return dict.fromkeys(flipped, "unknown")
    return {
        flip: "changes"
        if (least * skill[0] - own).mean() > 0 and _is_surely_positive(skill[0] - own)
        else "keeps"
        for flip, own in zip(flipped, skill[1:], strict=True)
    }


def _is_surely_positive(values: np.ndarray) -> bool:
    return bool(values.mean() * np.sqrt(len(values)) > _SURE * values.std())


def have_a_grain(thumbnails: np.ndarray) -> bool:
    """Whether edges run mostly one way, as in a street or in layers of rock, and not as seen from above."""
    down, across = (np.abs(np.diff(thumbnails, axis=axis)).mean((1, 2, 3, 4)) + 1e-6 for axis in (2, 3))
    leaning = np.log(down / across)
    return abs(leaning.mean()) > _GRAIN and _is_surely_positive(leaning * np.sign(leaning.mean()))


def mask_verdicts(masks: np.ndarray, flips: Iterable[Flip]) -> Verdicts:
    """A mask moves with its image, so a flip does harm only where a class keeps to one side."""
    grids = np.array([[_coarse(mask) for mask in row] for row in masks]).transpose(1, 0, 2, 3)[..., None]

    def is_sided(own: np.ndarray, flip: Flip) -> bool:
        """Whether a flip moves most masks the same way, and not as many one way as the other."""
        moves = (own - MOVES[flip](own)).reshape(len(own), -1)
        sides = np.sign((moves * (moves.sum(0) - moves)).sum(1))[
            np.abs(moves).sum(1) > 0.2 * own.sum((1, 2, 3))
        ]
        return len(sides) > 0 and sides.mean() > _ONE_SIDED and _is_surely_positive(sides)

    return {flip: "changes" if any(is_sided(own, flip) for own in grids) else "keeps" for flip in flips}


def _coarse(mask: Mask) -> np.ndarray:
    """Its share of each cell of a grid, from the runs alone: a slide's pixels would not fit in memory."""
    length, lines = mask.shape if mask.order == "columns" else mask.shape[::-1]
    grid = np.zeros((_MASK_GRID, _MASK_GRID))
    if mask.area:
        passed = (mask.edges[1::2] - mask.edges[::2]).cumsum()
        numbers = (_EVENLY * mask.area).astype(np.int64)
        runs = np.searchsorted(passed, numbers, "right")
        line, place = np.divmod(mask.edges[2 * runs + 1] - (passed[runs] - numbers), length)
        cells = ((2 * place + 1) * _MASK_GRID // (2 * length), (2 * line + 1) * _MASK_GRID // (2 * lines))
        np.add.at(grid, cells, float(mask))
    return grid if mask.order == "columns" else grid.T
