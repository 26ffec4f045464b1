"""OpenCV's bilinear resampling, bit for bit, from quicker kernels where the machine can build them.

Arrays are (height, width, channels), with at most four channels.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from foldwise.core import c_library

_FEWEST_PIXELS = 128 * 128
"""Smaller results would not win back the moment that the build takes."""
_LONGEST_SIDE = 1 << 14
"""Up to here the kernels' positions fit their integers, and a row their stack."""
_FLAGS = ("-fwrapv", "-ffp-contract=off")


def warp(pixels: np.ndarray, out: np.ndarray, matrix: np.ndarray, border: int, fill: Sequence[float]) -> None:
    if kernels := _kernels_for(pixels, out):
        _warp_by(kernels, pixels, out, matrix, border, fill)
    else:
        _warp_by_opencv(pixels, out, matrix, border, fill)


def resize(pixels: np.ndarray, out: np.ndarray, mirrored: bool, upside_down: bool) -> None:
    halves = pixels.shape[:2] == (2 * out.shape[0], 2 * out.shape[1])  # OpenCV has another way for that.
    if not halves and (kernels := _kernels_for(pixels, out)):
        _call(kernels.resize, pixels, out, mirrored, upside_down)
    else:
        _resize_by_opencv(pixels, out, mirrored, upside_down)


def _warp_by_opencv(
    pixels: np.ndarray, out: np.ndarray, matrix: np.ndarray, border: int, fill: Sequence[float]
) -> None:
    cv2.warpAffine(pixels, matrix, out.shape[1::-1], out, borderMode=border, borderValue=fill)


def _resize_by_opencv(pixels: np.ndarray, out: np.ndarray, mirrored: bool, upside_down: bool) -> None:
    cv2.resize(pixels, out.shape[1::-1], out)
    if mirrored or upside_down:
        cv2.flip(out, -1 if mirrored and upside_down else int(mirrored), out)


def _warp_by(
    kernels: ctypes.CDLL,
    pixels: np.ndarray,
    out: np.ndarray,
    matrix: np.ndarray,
    border: int,
    fill: Sequence[float],
) -> None:
    levels = bytes(min(max(round(level), 0), 255) for level in fill).ljust(4, b"\0")
    _call(kernels.warp, pixels, out, matrix.astype(np.float64).tobytes(), border, levels)


def _call(kernel: Callable[..., None], pixels: np.ndarray, out: np.ndarray, *more: int | bytes) -> None:
    kernel(pixels.ctypes, pixels.strides[0], *pixels.shape[1::-1], out.ctypes, *out.shape[1::-1], *more)


def _kernels_for(pixels: np.ndarray, out: np.ndarray) -> ctypes.CDLL | None:
    height, width, channels = pixels.shape
    suits = (
        pixels.dtype == out.dtype == np.uint8
        and out.size >= _FEWEST_PIXELS * channels
        and out.shape[2] == channels
        and out.flags.carray
        and pixels.strides[1:] == (channels, 1)
        and 0 < width <= _LONGEST_SIDE
        and 0 < height * pixels.strides[0] < 2**31
        and max(height, *out.shape) <= _LONGEST_SIDE
    )
    return _checked(channels) if suits else None


@cache
def _checked(channels: int) -> ctypes.CDLL | None:
    """Only if they agree with this OpenCV, so that no sample depends on whether there is a compiler."""
    if not (kernels := _built(channels)):
        return None
    pixels = np.random.default_rng(0).integers(0, 256, (90, 50, channels), np.uint8)
    matrix, fill = np.array([[1.13, 0.41, 3.3], [-0.37, 0.93, 21.7]]), (9.5, 99, 300)
    borders = range(cv2.BORDER_REFLECT_101 + 1)
    ours, theirs = np.empty((2, len(borders) + 1, 64, 83, channels), np.uint8)
    for border in borders:
        _warp_by(kernels, pixels, ours[border], matrix, border, fill)
        _warp_by_opencv(pixels, theirs[border], matrix, border, fill)
    _call(kernels.resize, pixels, ours[-1], True, False)
    _resize_by_opencv(pixels, theirs[-1], True, False)
    return kernels if np.array_equal(ours, theirs) else None


def _built(channels: int) -> ctypes.CDLL | None:
    return c_library.build(Path(__file__).with_suffix(".c"), *_FLAGS, f"-DCHANNELS={channels}")
