"""The most confidently wrong photos, and what augmentation makes of a few others."""

import base64
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice

import cv2
import numpy as np

from foldwise.blending.members import Truth
from foldwise.core.probabilities import as_numbers
from foldwise.data.augment import Pipeline
from foldwise.data.readers import as_picture, shrink
from foldwise.metrics.formulas import Thresholds
from foldwise.targets.base import Target
from foldwise.targets.matrix import dense

ReadImage = Callable[[str], np.ndarray | None]
"""A training image by its id; None if it is missing or unreadable."""

_SIDE = 176
_WRONG, _ORIGINALS, _DRAWS = 16, 4, 7
_MOST_TRIED = 2000


@dataclass(frozen=True)
class Photo:
    source: str
    """A data URL; empty when the image is not at hand."""
    id: str
    true: str = ""
    predicted: str = ""


def wrong_rows(target: Target, labels: np.ndarray, values: np.ndarray, thresholds: Thresholds) -> np.ndarray:
    """The rows that were got wrong, surest first."""
    error = target.errors(labels, values, thresholds).max(axis=1)
    return np.argsort(-error, kind="stable")[: np.count_nonzero(error)]


def best_rows(target: Target, labels: np.ndarray, values: np.ndarray, thresholds: Thresholds) -> np.ndarray:
    """The closest first, of the rows that have a mask."""
    rows = np.argsort(target.errors(labels, values, thresholds).max(axis=1), kind="stable")
    return rows[as_numbers(labels[rows]).any(axis=1)]


def shown(
    target: Target,
    truth: Truth,
    values: np.ndarray,
    rows: np.ndarray,
    read: ReadImage,
    thresholds: Thresholds,
) -> list[Photo]:
    """The first of `rows` that have an image. With no images at all, their ids are still worth listing."""
    sources = {
        row: data_url(target.overlay(small(image), truth.labels[row], values[row], thresholds))
        for row, image in islice(_readable(truth, rows, read), _WRONG)
    }
    return [
        Photo(
            source,
            truth.ids[row],
            *target.captions(*(dense(one[[row]])[0] for one in (truth.labels, values))),
        )
        for row, source in (sources or dict.fromkeys(rows[:_WRONG], "")).items()
    ]


def augmented(pipeline: Pipeline, truth: Truth, read: ReadImage) -> list[list[Photo]]:
    """A few images, each followed by draws of the training augmentation."""
    rows = np.random.default_rng(0).permutation(len(truth.ids))
    found = list(islice(_readable(truth, rows, read), _ORIGINALS))
    draws = pipeline.preview([image for _, image in found for _ in range(_DRAWS)])
    return [
        [Photo(data_url(one), truth.ids[row]) for one in (image, *draws[k * _DRAWS : (k + 1) * _DRAWS])]
        for k, (row, image) in enumerate(found)
    ]


def _readable(truth: Truth, rows: np.ndarray, read: ReadImage) -> Iterator[tuple[int, np.ndarray]]:
    return ((row, image) for row in rows[:_MOST_TRIED] if (image := read(truth.ids[row])) is not None)


def small(image: np.ndarray) -> np.ndarray:
    return shrink(as_picture(image), _SIDE)


def data_url(image: np.ndarray) -> str:
    pixels = cv2.cvtColor(small(image), cv2.COLOR_RGB2BGR)
    _, encoded = cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 82])
    return f"data:image/jpeg;base64,{base64.b64encode(encoded.tobytes()).decode()}"
