"""Whether two images are one picture: lay one over the other, and compare their fine detail.

Look-alikes share their layout and colours. Only copies share their grain.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import cv2
import numpy as np

from foldwise.data.readers import as_picture

SIDE = 144
"""Images are compared with at most this many pixels squared."""

_THUMBNAIL = 16
_ALIKE = 0.85
"""The correlation of two thumbnails from which the whole images are laid over each other."""
_KEYPOINTS, _FEWEST_MATCHES = 300, 5
_CLEAR_MATCH = 0.8
_MOST_ZOOM, _MOST_STRETCH = 4.0, 2.5

_CELL = 8
_FAINT = 0.6
"""In grey levels. A cell with less detail than this is blank."""
_LEAST_OVERLAP = 0.5
_TOLERANCE, _ENOUGH_CELLS = 0.15, 64

# Each flip and quarter turn of a square around its centre.
_SYMMETRIES = [np.diag([x, y])[::swap] for swap in (1, -1) for y in (1.0, -1.0) for x in (1.0, -1.0)]


class Sketch:
    """What is compared of an image. A row of several images is seen as their mean, which flips with them."""

    def __init__(self, image: np.ndarray) -> None:
        if image.ndim == 4:
            image = image.mean(axis=0, dtype=np.float32)
        grey = cv2.cvtColor(as_picture(image), cv2.COLOR_RGB2GRAY)
        height, width = grey.shape
        if (scale := SIDE / math.sqrt(height * width)) < 1:
            size = max(round(width * scale), 1), max(round(height * scale), 1)
            grey = cv2.resize(grey, size, interpolation=cv2.INTER_AREA)
        self.grey = grey
        self.size = np.array(grey.shape[::-1])

    @cached_property
    def has_detail(self) -> bool:
        return bool(_cells(_detail(self.grey, 1) ** 2).max() > _FAINT**2)

    @cached_property
    def thumbnail(self) -> np.ndarray:
        """With a mean of 0 and a length of 1, or all 0 for a blank image."""
        small = cv2.resize(self.grey.astype(np.float32), (_THUMBNAIL,) * 2, interpolation=cv2.INTER_AREA)
        return (small - small.mean()) / (_THUMBNAIL * small.std() + 1e-3)

    @property
    def signature(self) -> np.ndarray:
        """The same for every flip and quarter turn: the sizes of the thumbnail's cosine coefficients."""
        sizes = np.sqrt(np.abs(cv2.dct(self.thumbnail)[:10, :10]))
        return np.concatenate([f(sizes, sizes.T)[np.triu_indices(10)] for f in (np.minimum, np.maximum)])

    @cached_property
    def keypoints(self) -> tuple[np.ndarray, np.ndarray]:
        """SIFT's places and descriptors."""
        finder = cv2.SIFT.create(_KEYPOINTS, contrastThreshold=0.01, enable_precise_upscale=True)
        found, descriptors = finder.detectAndCompute(self.grey, None)
        places = np.array([point.pt for point in found], np.float32).reshape(-1, 2)
        return places, np.empty((0, 128), np.float32) if descriptors is None else descriptors


class Match(NamedTuple):
    matrix: np.ndarray
    """(2, 3), from the first image's pixels to the second's."""
    overlap: float
    """The share of the wider view that the other shows."""

    def __str__(self) -> str:
        (a, b), (c, d) = self.matrix[:, :2]
        flipped = a * d < b * c
        # A mirror image is only flipped if its axis is level or upright.
        turned = abs(b) + abs(c) > 0.05 * (abs(a) + abs(d)) or (a < 0 and not flipped)
        words = {"flipped": flipped, "turned": turned, "cropped": self.overlap < 0.95}
        return " and ".join(word for word, holds in words.items() if holds) or "the same view"


def match(first: Sketch, second: Sketch) -> Match | None:
    for matrix in _guesses(first, second):
        if overlap := _confirmed_overlap(first, second, matrix):
            return Match(matrix, overlap)
    return None


def _guesses(first: Sketch, second: Sketch) -> Iterator[np.ndarray]:
    """First the whole of one on the whole of the other, which also serves images too small for keypoints."""
    for symmetry in _SYMMETRIES:
        turned = first.thumbnail.T if symmetry[0, 1] else first.thumbnail
        x, y = symmetry.sum(axis=1).astype(int)
        if np.vdot(turned[::y, ::x], second.thumbnail) > _ALIKE:
            linear = second.size[:, None] * symmetry / first.size
            yield np.column_stack([linear, (second.size - 1 - linear @ (first.size - 1)) / 2])
    (ours, descriptors), (theirs, others) = first.keypoints, second.keypoints
    if min(len(ours), len(theirs)) < _FEWEST_MATCHES:
        return
    for seen in (descriptors, _mirrored(descriptors)):
        left, right = _clear_matches(seen, others)
        if len(left) >= _FEWEST_MATCHES:
            matrix, inliers = cv2.estimateAffine2D(
                ours[left], theirs[right], ransacReprojThreshold=1.5, maxIters=300
            )
            if matrix is not None and inliers.sum() >= _FEWEST_MATCHES and _is_plausible(matrix):
                yield matrix


def _mirrored(descriptors: np.ndarray) -> np.ndarray:
    """What SIFT would find in the mirror image: its 4 x 4 cells upside down, and its 8 angles negated."""
    return descriptors.reshape(-1, 4, 4, 8)[:, ::-1][..., -np.arange(8)].reshape(-1, 128)


def _clear_matches(ours: np.ndarray, theirs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Lowe's ratio test: the nearest descriptor must be well nearer than the next."""
    distances = (ours**2).sum(axis=1)[:, None] + (theirs**2).sum(axis=1) - 2 * ours @ theirs.T
    rows, nearest = np.arange(len(ours)), distances.argmin(axis=1)
    best = distances[rows, nearest]
    distances[rows, nearest] = np.inf
    clear = best < _CLEAR_MATCH**2 * distances.min(axis=1)
    return rows[clear], nearest[clear]


def _is_plausible(matrix: np.ndarray) -> bool:
    if not np.isfinite(matrix).all():
        return False
    most, least = np.linalg.svd(matrix[:, :2], compute_uv=False)
    return bool(least > 1 / _MOST_ZOOM and most < min(_MOST_ZOOM, _MOST_STRETCH * least))


def _confirmed_overlap(first: Sketch, second: Sketch, matrix: np.ndarray) -> float:
    """0 unless they agree, cell by cell, so that a shared watermark or frame proves nothing."""
    if (area := abs(np.linalg.det(matrix[:, :2]))) > 1:  # The coarser of the two sets the scale.
        first, second, matrix, area = second, first, cv2.invertAffineTransform(matrix), 1 / area
    size = tuple(second.size)
    laid = cv2.warpAffine(
        _detail(first.grey, area**-0.5), matrix, size, flags=cv2.INTER_CUBIC, borderMode=cv2.BORDER_REPLICATE
    )
    covered = cv2.warpAffine(np.ones_like(first.grey), matrix, size, flags=cv2.INTER_NEAREST)
    shares = covered.sum() / np.array([first.grey.size * area, second.grey.size])
    if shares.max() < _LEAST_OVERLAP:
        return 0.0
    under = _detail(second.grey, 1)
    ours, theirs, both, inside = map(_cells, (laid * laid, under * under, laid * under, covered))
    detailed = (inside > 0.99) & (np.maximum(ours, theirs) > _FAINT**2)
    if not detailed.any():
        return 0.0
    correlations = (both / np.sqrt(ours * theirs + 1e-9))[detailed]
    # A few strokes, as in two handwritten ones, agree by chance. They must then agree all but exactly.
    tolerance = _TOLERANCE * min(len(correlations) / _ENOUGH_CELLS, 1)
    return float(shares.min()) if np.quantile(correlations, 0.25) >= 1 - tolerance else 0.0


def _detail(grey: np.ndarray, zoom: float) -> np.ndarray:
    """What is left without shapes and shading, and without the finest noise, which resampling changes."""
    fine, coarse = (cv2.GaussianBlur(grey.astype(np.float32), (0, 0), zoom * sigma) for sigma in (0.7, 1.4))
    return fine - coarse


def _cells(values: np.ndarray) -> np.ndarray:
    height, width = (max(side // _CELL, 1) for side in values.shape)
    return cv2.resize(values.astype(np.float32), (width, height), interpolation=cv2.INTER_AREA)
