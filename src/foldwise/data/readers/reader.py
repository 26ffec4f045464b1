"""What a file format has to say for itself. A subclass in any file of this folder is found and used."""

from abc import ABC, abstractmethod
from functools import cache
from typing import ClassVar

import numpy as np

from foldwise.config.images import ImageOptions
from foldwise.core.errors import FoldwiseError, InputError
from foldwise.core.plugins import implementations
from foldwise.data.readers import pixels


class UnreadableImage(InputError):
    """One image is missing or cannot be decoded. The others may be fine."""

    def __init__(self, problem: str, remedy: str = "") -> None:
        super().__init__(problem, remedy or "Replace the file, or set task.on_missing=skip.")


class Reader(ABC):
    suffixes: ClassVar[tuple[str, ...]]
    """In lower case, with the dot. They match ids to files; only the bytes choose a file's reader."""
    isolated: ClassVar[bool] = False
    """Whether to decode in a separate process, because the library holds the GIL or can crash."""
    asked_last: ClassVar[bool] = False
    """For the reader that takes whatever the others leave."""

    @abstractmethod
    def recognises(self, data: bytes) -> bool: ...

    @abstractmethod
    def decode(self, data: bytes, size: int, options: ImageOptions) -> np.ndarray:
        """Upright 8-bit pixels, grey or RGB. The shorter side will be shrunk to `size`, if this does not."""

    def explain(self, error: Exception, data: bytes) -> str:
        """What is wrong with a file for which `decode` raised `error`."""
        return "the file is truncated" if "truncated" in str(error).lower() else f"it is corrupt ({error})"

    def read(self, data: bytes, size: int, options: ImageOptions) -> np.ndarray:
        """(height, width, channels), with the shorter side at most `size`. Raises UnreadableImage."""
        if not data:
            raise UnreadableImage("the file is empty")
        try:
            return pixels.as_rgb(pixels.shrink(self.decode(data, size, options), size))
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
