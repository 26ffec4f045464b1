"""What the Loader reads, and what it hands to training and prediction."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np


class Images(Protocol):
    """What the Loader needs of a ShardSet. It is pickled once for each worker."""

    @property
    def usable(self) -> np.ndarray: ...

    def image(self, row: int) -> np.ndarray:
        """(height, width, channels), with the InputSpec's channels and type."""


@dataclass(frozen=True)
class Batch:
    """One global batch, always of the same shape. Core k's share is the k-th equal slice of each array."""

    images: np.ndarray
    """(batch, height, width, channels), as the InputSpec says."""
    rows: np.ndarray
    """int64, (batch,): each image's row in the Competition. Padding repeats a real row."""
    mask: np.ndarray
    """bool, (batch,): False for padding."""
    effects: np.ndarray | None = None
    """float32, (batch, k): colour and dropout that are still to be applied, on the device."""


class Crop(NamedTuple):
    """A part of an image, in the input's proportions, to predict from. By default the largest, centred."""

    scale: float = 1.0
    """Its sides, as a share of the largest one's."""
    x: float = 0.5
    """Its place in the room that is left: 0 touches the left edge and 1 the right."""
    y: float = 0.5
