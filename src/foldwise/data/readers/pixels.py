"""Arithmetic on decoded pixels: shrinking, and bringing deep values down to 8 bits."""

import math
from collections.abc import Sequence

import cv2
import numpy as np

from foldwise.config.input import shrunk_shape

_GRID = 3

Window = tuple[float, float]
"""The centre and the width of the values that span black to white."""


def shrink(image: np.ndarray, size: int) -> np.ndarray:
    """Bring the shorter side down to `size`. A smaller image is returned as it is."""
    return resize(image, shrunk_shape(*plane_of(image), size))


def downscaled(image: np.ndarray, times: int) -> np.ndarray:
    height, width = plane_of(image)
    return resize(image, (-(-height // times), -(-width // times)))


def plane_of(image: np.ndarray) -> tuple[int, int]:
    """The height and the width, which follow the items if there are any."""
    return image.shape[image.ndim == 4], image.shape[1 + (image.ndim == 4)]


def resize(image: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    if plane_of(image) == shape:
        return image
    if image.ndim == 4:
        return np.stack([resize(item, shape) for item in image])
    if image.dtype == np.float16:
        return resize(image.astype(np.float32), shape).clip(image.min(), image.max()).astype(np.float16)
    if image.shape[2:] not in ((), (3,)):  # OpenCV drops an axis of one channel, and stops at four.
        return np.dstack([resize(np.ascontiguousarray(plane), shape) for plane in np.moveaxis(image, 2, 0)])
    height, width = shape
    if image.shape[0] < height:
        return cv2.resize(image, (width, height), interpolation=cv2.INTER_CUBIC)
    if image.shape[0] < 2 * height:
        # Averaging by area is four times as fast at a ratio of exactly two, and this step drops no pixel.
        image = cv2.resize(image, (2 * width, 2 * height), interpolation=cv2.INTER_LINEAR)
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)


def as_rgb(image: np.ndarray) -> np.ndarray:
    """Raises ValueError for an array that is neither 8-bit grey nor 8-bit RGB."""
    if image.dtype != np.uint8 or image.shape[2:] not in ((), (1,), (3,)):
        raise ValueError(f"its pixels are {image.dtype} {image.shape}, and not 8-bit grey or RGB")
    return np.ascontiguousarray(image) if image.shape[2:] == (3,) else cv2.cvtColor(image, cv2.COLOR_GRAY2RGB)


def as_picture(image: np.ndarray) -> np.ndarray:
    """Any row as one 8-bit RGB picture, to look at or to hash: a grid of up to nine of its items."""
    if image.ndim == 4:
        side = min(math.isqrt(len(image) - 1) + 1, _GRID)
        chosen = image[np.linspace(0, len(image) - 1, min(len(image), side * side)).round().astype(int)]
        cells = [*chosen, *[np.full_like(image[0], image.min())] * (-len(chosen) % side)]
        image = np.vstack([np.hstack(cells[start : start + side]) for start in range(0, len(cells), side)])
    if image.dtype == np.uint8 and image.shape[2] in (1, 3):
        return as_rgb(image)
    # Each colour shows the mean of a third of the channels.
    thirds = np.array_split(image.repeat(3, axis=2) if image.shape[2] < 3 else image, 3, axis=2)
    planes = [third.mean(2, np.float32) for third in thirds]
    return np.dstack([windowed(plane, [between(*np.percentile(plane, [0.1, 99.9]))]) for plane in planes])


def windowed(values: np.ndarray, windows: Sequence[Window]) -> np.ndarray:
    """uint8. One window serves all channels. Three serve one each, and so make grey into colour."""
    values = values.astype(np.float32, copy=False)
    if not np.isfinite(values).all():
        values = np.nan_to_num(values, nan=-np.inf)
    channels = []
    for channel, (centre, width) in enumerate(windows):
        plane = values[..., channel] if values.ndim == 3 and len(windows) > 1 else values
        low = centre - width / 2
        scaled = (plane.clip(low, low + width) - low) * np.float32(255 / width)
        channels.append(np.rint(scaled).astype(np.uint8))
    return channels[0] if len(channels) == 1 else cv2.merge(channels)


def between(low: float, high: float) -> Window:
    return (low + high) / 2, (high - low) or 1.0


def extent(values: np.ndarray) -> Window:
    """The window from the lowest value to the highest."""
    finite = values[np.isfinite(values)]
    return between(float(finite.min()), float(finite.max())) if finite.size else between(0, 1)
