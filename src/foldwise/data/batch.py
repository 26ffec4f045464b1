"""What the feed reads, and what it hands to the engine."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np


class Images(Protocol):
    """What the feed needs of a ShardSet. It is pickled once for each worker."""

    @property
    def usable(self) -> np.ndarray: ...

    def image(self, row: int) -> np.ndarray:
        """uint8, (height, width, 3): RGB."""


@dataclass(frozen=True)
class Batch:
    """One global batch, always of the same shape. Core k's share is the k-th equal slice of each array."""

    images: np.ndarray
    """uint8, (batch, size, size, 3): RGB."""
    rows: np.ndarray
    """int64, (batch,): each image's row in the Competition. Padding repeats a real row."""
    mask: np.ndarray
    """bool, (batch,): False for padding."""
    effects: np.ndarray | None = None
    """float32, (batch, k): colour and dropout that are still to be applied, on the device."""


class Crop(NamedTuple):
    """A square part of an image, to predict from. The default is the largest centred square."""

    scale: float = 1.0
    """Its side, as a share of the image's shorter side."""
    x: float = 0.5
    """Its place in the room that is left: 0 touches the left edge and 1 the right."""
    y: float = 0.5
