"""What an image looks like, in 48 bytes."""

import hashlib
from pathlib import Path

import cv2
import numpy as np

from foldwise.core import console
from foldwise.core.files import atomic
from foldwise.core.records import key_of
from foldwise.data.readers.files import ImageFiles
from foldwise.data.readers.reader import UnreadableImage

HASH = np.dtype([("exact", "<u8"), ("coarse", "<u8"), ("fine", "<u8", 4)])
"""A digest of the pixels, the usual 64-bit perceptual hash, and 256 more bits from finer detail.

All are 0 for an image that cannot be read, and the last two for a blank one.
"""

_FORMAT = 1
_SIDE = 64
_DECODED_SIZE = 128
_BLANK_CONTRAST = 1.5
_LEAST_NOISE = 4.0
# Cosine coefficients from the coarsest to the finest, in squares: the first 64 are the usual 8 x 8.
_COARSE_TO_FINE = np.argsort(np.maximum(*np.indices((_SIDE, _SIDE))).ravel(), kind="stable")


def hash_image(image: np.ndarray) -> np.ndarray:
    result = np.zeros((), HASH)
    result["exact"] = int.from_bytes(hashlib.blake2b(image.tobytes(), digest_size=8).digest())
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.float32)
    thumbnail = cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    if (contrast := float(thumbnail.std())) >= _BLANK_CONTRAST:
        # A smooth or symmetric picture has many coefficients near zero, whose signs are only noise.
        noise = max(_LEAST_NOISE, contrast / 5)
        coefficients = cv2.dct(thumbnail).ravel()[_COARSE_TO_FINE]
        result["coarse"] = _bits(coefficients[:64], noise)[0]
        result["fine"] = _bits(coefficients[64:320], noise)
    return result


def hash_files(files: ImageFiles, cache: Path) -> np.ndarray:
    """One HASH a row, kept in `cache` for as long as the files stay as they are."""
    path = cache / f"hashes-{key_of(_FORMAT, files.version(range(len(files))))}.npy"
    try:
        return np.load(path)
    except (OSError, ValueError, EOFError):  # Not made yet, or damaged.
        hashes = _hash_all(files)
    with atomic(path) as temporary, temporary.open("wb") as file:
        np.save(file, hashes)
    return hashes


def _hash_all(files: ImageFiles) -> np.ndarray:
    hashes = np.zeros(len(files), HASH)
    with files.workers() as workers, console.progress("Hashing", len(files)) as advance:

        def hash_row(row: int) -> np.ndarray:
            try:
                return hash_image(files.read(row, _DECODED_SIZE, workers))
            except UnreadableImage:
                return np.zeros((), HASH)

        for row, result in enumerate(workers.map(hash_row, range(len(files)))):
            hashes[row] = result
            advance(1)
    return hashes


def _bits(coefficients: np.ndarray, noise: float) -> np.ndarray:
    return np.packbits(coefficients > np.median(coefficients) + noise).view("<u8")
