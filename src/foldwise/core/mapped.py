"""Arrays that lie in a file, and take memory only where they are being read."""

import mmap
import tempfile
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from foldwise.core import console
from foldwise.core.errors import FoldwiseError
from foldwise.core.files import free_bytes

_MOST_HELD = 1 << 28


def stacked(bands: Iterable[np.ndarray], shape: tuple[int, ...], dtype: str) -> np.ndarray:
    """The bands, one below another. A large whole is mapped from a temporary file that goes when it does."""
    if (size := int(np.prod(shape)) * np.dtype(dtype).itemsize) <= _MOST_HELD:
        return np.concatenate(list(bands), dtype=dtype).reshape(shape)
    if (free := free_bytes(folder := Path(tempfile.gettempdir()))) < size:
        raise FoldwiseError(
            f"{folder}: {console.size(size)} is needed for a slide, and {console.size(free)} is free.",
            "Point TMPDIR at a larger disk, or raise task.images.downscale.",
        )
    with tempfile.TemporaryFile() as file:
        file.writelines(np.ascontiguousarray(band, dtype).data for band in bands)
        file.flush()
        return np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), dtype).reshape(shape)


def release(array: np.ndarray) -> None:
    """Give back the pages that have been read, if it is a read-only map. They return when they are needed."""
    owner: object = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if isinstance(owner, memoryview) and owner.readonly and isinstance(owner.obj, mmap.mmap):
        owner.obj.madvise(mmap.MADV_DONTNEED)
