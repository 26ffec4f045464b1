"""What an image is to a run: how it is read, how it is stored, and what the network sees."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from foldwise.config.images import ImageOptions

Resize = Literal["crop", "squash", "pad", "tile"]


@dataclass(frozen=True)
class InputSpec:
    """It sizes every shard, buffer and probe, and travels with the weights."""

    height: int
    width: int
    """Of what the network sees."""
    stored_size: int
    """The longest that a stored image's shorter side may be."""
    options: ImageOptions
    """How a row's files become pixels."""
    resize: Resize = "crop"
    """How an image of other proportions comes to fit."""
    mean: tuple[float, ...] = (0.485, 0.456, 0.406)
    std: tuple[float, ...] = (0.229, 0.224, 0.225)
    """For each channel, with white as 1. The device normalises with them."""

    @property
    def items(self) -> int:
        """The slices, tiles or images of a row."""
        return self.options.stored.items

    @property
    def channels(self) -> int:
        return self.options.channels or 3

    @property
    def scale(self) -> Literal["image", "train"] | tuple[float, float]:
        return self.options.scale or ((0, 255) if self.options.dtype in (None, "uint8") else "train")

    @property
    def dtype(self) -> type[np.number]:
        """Of a batch. Deep values travel as float32, which OpenCV, albumentations and every device take."""
        stays_bytes = self.options.dtype in (None, "uint8") and self.scale in ((0, 255), "train")
        return np.uint8 if stays_bytes else np.float32

    @property
    def is_rgb(self) -> bool:
        return self.channels == 3 and self.dtype is np.uint8

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one row in a batch: (height, width, channels), after the items if there are several."""
        return self.options.stored.shape(self.height, self.width)

    @property
    def network_shape(self) -> tuple[int, ...]:
        """Of one row as the network gets it, with the channels before the height."""
        return *self.shape[:-3], self.channels, self.height, self.width

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize

    @property
    def size_text(self) -> str:
        return size_text(self.height, self.width)

    def rows_at_once(self, batch_size: int) -> int:
        """How many rows to decode together, where there are no shards. One slide fills many batches."""
        return 1 if self.resize == "tile" else batch_size

    def blank(self, count: int) -> np.ndarray:
        """A batch of black images."""
        return np.zeros((count, *self.shape), self.dtype)


def sides(size: int | tuple[int, int]) -> tuple[int, int]:
    """The height and the width."""
    return (size, size) if isinstance(size, int) else size


def size_text(height: int, width: int) -> str:
    return f"{height} px" if height == width else f"{height} x {width} px"


def shrunk_shape(height: int, width: int, size: int) -> tuple[int, int]:
    """The shape in which an image is stored, when its shorter side may be at most `size`."""
    scale = min(1.0, size / min(height, width))
    return round(height * scale), round(width * scale)
