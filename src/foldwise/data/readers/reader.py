"""What a file format has to say for itself. A subclass in any file of this folder is found and used."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from typing import ClassVar

import numpy as np

from foldwise.config.images import ImageOptions
from foldwise.core.errors import FoldwiseError
from foldwise.core.plugins import implementations
from foldwise.data.readers.values import Stack, UnreadableImage, Values, conform


class Reader(ABC):
    suffixes: ClassVar[tuple[str, ...]]
    """In lower case, with the dot. They match ids to files; only the bytes choose a file's reader."""
    isolated: ClassVar[bool] = False
    """Whether to decode in a separate process, because the library holds the GIL or can crash."""
    holds_pictures: ClassVar[bool] = True
    """False for a format of arrays. Such a file never stands in for a picture of the same name."""
    asked_last: ClassVar[bool] = False
    """For the reader that takes whatever the others leave."""

    @abstractmethod
    def recognises(self, data: bytes) -> bool: ...

    @abstractmethod
    def decode(self, data: bytes, size: int, options: ImageOptions) -> np.ndarray | Values:
        """An upright 8-bit picture, grey or RGB, or else the file's own Values.

        The shorter side will be shrunk to `size`, if this does not.
        """

    def libraries(self, name: str | None) -> tuple[str, ...]:
        """What must travel to Kaggle to read a file of this name, or of any. As pip names them."""
        return ()

    def explain(self, error: Exception, data: bytes) -> str:
        """What is wrong with a file for which `decode` raised `error`."""
        return "the file is truncated" if "truncated" in str(error).lower() else f"it is corrupt ({error})"

    def read(self, data: bytes, size: int, options: ImageOptions) -> np.ndarray:
        """(height, width, channels), of a file that holds one image."""
        return self.stack(data, size, options).pixels[0]

    def stack(self, data: bytes, size: int, options: ImageOptions) -> Stack:
        """The file's items as `options` ask, with the shorter side at most `size`. Raises UnreadableImage."""
        if not data:
            raise UnreadableImage("the file is empty")
        try:
            return conform(self.decode(data, math.ceil(size / options.middle), options), size, options)
        except (FoldwiseError, MemoryError):
            raise
        except Exception as error:  # A damaged file can make a decoder raise nearly anything.
            raise UnreadableImage(self.explain(error, data)) from error


@cache
def readers() -> list[Reader]:
    found = [kind() for kind in implementations(Reader, __package__)]
    return sorted(found, key=lambda reader: reader.asked_last)


def reader_for(data: bytes) -> Reader:
    return next(reader for reader in readers() if reader.recognises(data))


def max_bytes(options: ImageOptions) -> int:
    """A file is decoded whole, in memory. Eight bytes hold a pixel of any photo, uncompressed."""
    return max(10**9, 8 * options.max_pixels)


def check_pixels(width: int, height: int, limit: int) -> None:
    if width * height > limit:
        raise UnreadableImage(f"{width:,} x {height:,} pixels is over task.images.max_pixels ({limit:,})")


def check_bytes(shape: Sequence[int], dtype: np.dtype, options: ImageOptions) -> None:
    if math.prod(shape) * dtype.itemsize > max_bytes(options):
        raise UnreadableImage(
            f"its {' x '.join(map(str, shape))} values of {dtype} are too many to hold at once "
            "(task.images.max_pixels moves the limit, and task.images.tile takes tiles of a slide)"
        )
