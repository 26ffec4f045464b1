"""What an image is to a run: how it is read, how it is stored, and what the network sees."""

from dataclasses import dataclass

import numpy as np

from foldwise.config.images import ImageOptions


@dataclass(frozen=True)
class InputSpec:
    """It sizes every shard, buffer and probe, and travels with the weights."""

    height: int
    width: int
    """Of what the network sees."""
    stored_size: int
    """The longest that a stored image's shorter side may be."""
    options: ImageOptions
    """How a file's values become pixels."""
    channels: int = 3
    dtype: type[np.integer] = np.uint8
    """Of the pixels in shards and batches."""
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    """For each channel, as a share of `peak`. The device normalises with them."""

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of one image in a batch."""
        return self.height, self.width, self.channels

    @property
    def nbytes(self) -> int:
        return self.height * self.width * self.channels * np.dtype(self.dtype).itemsize

    @property
    def peak(self) -> int:
        """The value of a white pixel."""
        return int(np.iinfo(self.dtype).max)

    def blank(self, count: int) -> np.ndarray:
        """A batch of black images."""
        return np.zeros((count, *self.shape), self.dtype)
