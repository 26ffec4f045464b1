"""OpenCV's bilinear `warpAffine`, bit for bit, from a quicker kernel where the machine can build one."""

import ctypes
import os
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import cv2
import numpy as np

_FEWEST_PIXELS = 128 * 128
"""Smaller warps would not win back the moment that the build takes."""
_LONGEST_SIDE = 1 << 14
"""Up to here the kernel's positions fit its integers, and a row its stack."""
_FLAGS = ("-O2", "-march=native", "-fwrapv", "-ffp-contract=off", "-Werror=implicit", "-shared", "-fPIC")


def warp_affine(
    pixels: np.ndarray, matrix: np.ndarray, out: np.ndarray, border: int, fill: Sequence[float]
) -> None:
    """Both arrays are (height, width, channels), with at most four channels."""
    quick = _suits_kernel(pixels, out) and has_kernel(pixels.shape[2], border)
    (_by_kernel if quick else _by_opencv)(pixels, matrix, out, border, fill)


@cache
def has_kernel(channels: int, border: int) -> bool:
    """Only if it agrees with this OpenCV, so that no sample depends on whether there is a compiler."""
    if _kernel(channels) is None:
        return False
    pixels = np.random.default_rng(0).integers(0, 256, (40, 50, channels), np.uint8)
    matrix, results = np.array([[1.13, 0.41, 3.3], [-0.37, 0.93, 21.7]]), []
    for way in (_by_kernel, _by_opencv):
        results.append(np.empty((64, 80, channels), np.uint8))
        way(pixels, matrix, results[-1], border, (9.5, 99, 300))
    return np.array_equal(*results)


def _suits_kernel(pixels: np.ndarray, out: np.ndarray) -> bool:
    channels = pixels.shape[2]
    return (
        pixels.dtype == out.dtype == np.uint8
        and 0 < pixels.shape[0] * pixels.strides[0] < 2**31
        and 0 < pixels.shape[1] <= _LONGEST_SIDE
        and max(pixels.shape[0], *out.shape) <= _LONGEST_SIDE
        and pixels.strides[1:] == out.strides[1:] == (channels, 1)
        and out.shape[2] == channels
        and out.flags.c_contiguous
        and out.size >= _FEWEST_PIXELS * channels
    )


def _by_opencv(
    pixels: np.ndarray, matrix: np.ndarray, out: np.ndarray, border: int, fill: Sequence[float]
) -> None:
    cv2.warpAffine(pixels, matrix, out.shape[1::-1], out, borderMode=border, borderValue=fill)


def _by_kernel(
    pixels: np.ndarray, matrix: np.ndarray, out: np.ndarray, border: int, fill: Sequence[float]
) -> None:
    height, width, channels = pixels.shape
    kernel = _kernel(channels)
    assert kernel
    levels = bytes(min(max(round(level), 0), 255) for level in fill).ljust(4, b"\0")
    source = pixels.ctypes, pixels.strides[0], width, height
    kernel(*source, border, levels, matrix.astype(np.float64).tobytes(), out.ctypes, *out.shape[1::-1])


@cache
def _kernel(channels: int) -> Callable[..., None] | None:
    """Each process builds its own in a fraction of a second, so there is no cache to go stale."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            library, compiler = str(Path(folder, "warp.so")), shlex.split(os.environ.get("CC", "cc"))
            source = Path(__file__).with_suffix(".c")
            command = [*compiler, *_FLAGS, f"-DCHANNELS={channels}", str(source), "-o", library]
            subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True)
            return ctypes.CDLL(library).warp
    except (OSError, subprocess.CalledProcessError):  # No compiler, or no AVX2.
        return None
