"""An image with geometry that is still to be done, so that many steps cost one resampling."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from foldwise.config.input import Resize
from foldwise.data.augment import resample
from foldwise.data.batch import Crop

CV_CHANNELS = 4
"""The most that all of OpenCV's geometry takes at once."""
_ALIASING_SHRINK = 2.0
"""Beyond this, bilinear sampling steps over source pixels altogether."""


class Border(NamedTuple):
    """What a warp shows beyond the image's edge."""

    mode: int
    fill: tuple[float, float, float] = (0, 0, 0)
    """In 8-bit levels."""


class Warp(NamedTuple):
    """A Frame as plain numbers, for a device that holds the stored image. All zeros mean none."""

    start: int
    stride: int
    height: int
    width: int
    """Of the window of the stored image that is sampled. `start` and `stride` count pixels."""
    border: int
    xx: float
    xy: float
    x: float
    yx: float
    yy: float
    y: float
    """From a pixel of the canvas to its place in the window, with whole coordinates at the centres."""
    red: float
    green: float
    blue: float


class Frame(NamedTuple):
    """`pixels` as `matrix` places them on a canvas. Whole coordinates are the corners of pixels."""

    pixels: np.ndarray
    """(height, width, channels), after an axis of items if there are several. They share the matrix."""
    matrix: np.ndarray
    width: int
    height: int
    border: Border | None = None
    """None until a warp. Before one, the pixels cover the canvas exactly, perhaps mirrored or transposed."""

    @classmethod
    def of(cls, pixels: np.ndarray) -> "Frame":
        return cls(pixels, _IDENTITY, pixels.shape[-2], pixels.shape[-3])

    def cropped(self, left: int, top: int, width: int, height: int) -> "Frame":
        if (width, height) == (self.width, self.height):
            return self
        if self.border is None:
            return Frame.of(self.render()[..., top : top + height, left : left + width, :])
        return self._then(affine(1, 0, -left, 0, 1, -top), width, height)

    def resized(self, width: int, height: int) -> "Frame":
        if (width, height) == (self.width, self.height):
            return self
        return self._then(affine(width / self.width, 0, 0, 0, height / self.height, 0), width, height)

    def whole(self, resize: Resize, width: int, height: int) -> "Frame":
        """Squashed or padded to this size, so that `fitted` has nothing to cut off."""
        if resize == "crop" or (width, height) == (self.width, self.height):
            return self
        # With a border, a later crop edits the matrix, and so still samples the stored pixels.
        frame = self if self.border is None else Frame.of(self.render())
        if resize == "squash":
            return frame.resized(width, height)._replace(border=Border(cv2.BORDER_REPLICATE))
        zoom = min(width / self.width, height / self.height)
        left, top = (width - zoom * self.width) // 2, (height - zoom * self.height) // 2
        padded = frame._then(affine(zoom, 0, max(left, 0), 0, zoom, max(top, 0)), width, height)
        return padded._replace(border=Border(cv2.BORDER_CONSTANT))

    def fitted(self, crop: Crop, width: int, height: int) -> "Frame":
        """`crop` of the largest part that has these proportions, at this size."""
        largest = min(self.width, self.height * width / height), min(self.height, self.width * height / width)
        across, down = (max(round(side * min(crop.scale, 1)), 1) for side in largest)
        left, top = int((self.width - across) * crop.x), int((self.height - down) * crop.y)
        return self.cropped(left, top, across, down).resized(width, height)

    def mirrored(self) -> "Frame":
        return self._then(affine(-1, 0, self.width, 0, 1, 0), self.width, self.height)

    def upside_down(self) -> "Frame":
        return self._then(affine(1, 0, 0, 0, -1, self.height), self.width, self.height)

    def transposed(self) -> "Frame":
        return self._then(affine(0, 1, 0, 1, 0, 0), self.height, self.width)

    def warped(self, matrix: np.ndarray, border: Border) -> "Frame":
        # What an earlier warp moved off the canvas is lost, and must not come back into view.
        frame = self if self.border is None else Frame.of(self.render())
        return frame._then(matrix, self.width, self.height)._replace(border=border)

    def render(self, out: np.ndarray | None = None) -> np.ndarray:
        """The canvas, written into `out`. Without `out` the result may be `pixels` itself."""
        if out is None:
            return self.pixels if self.matrix is _IDENTITY else self.render_copy()
        if self.matrix is _IDENTITY:
            out[...] = self.pixels
            return out
        if self.pixels.ndim == 4:
            for pixels, into in zip(self.pixels, out, strict=True):
                self._replace(pixels=pixels).render(into)
        elif self.pixels.shape[2] > CV_CHANNELS:
            for start in range(0, self.pixels.shape[2], CV_CHANNELS):
                some = np.s_[..., start : start + CV_CHANNELS]
                out[some] = self._replace(pixels=np.ascontiguousarray(self.pixels[some])).render_copy()
        elif self.border is None:
            self._low_passed()._resize_into(out)
        else:
            self._low_passed()._warp_into(out, self.border)
        return out

    def render_copy(self) -> np.ndarray:
        """The canvas in a new array, which may be changed in place, as a shard may not."""
        *items, _, _, channels = self.pixels.shape
        return self.render(np.empty((*items, self.height, self.width, channels), self.pixels.dtype))

    def as_warp(self, stored: np.ndarray) -> Warp | None:
        """None unless one bilinear resampling of `stored` gives the canvas."""
        pixels, border = self.pixels, self.border or Border(cv2.BORDER_REPLICATE)
        if pixels.strides != stored.strides or not np.may_share_memory(pixels, stored) or self._aliases():
            return None
        start = (pixels.ctypes.data - stored.ctypes.data) // stored.strides[1]
        matrix = cv2.invertAffineTransform((_CORNER_TO_CENTRE @ self.matrix @ _CENTRE_TO_CORNER)[:2])
        fill = [min(max(round(level), 0), 255) for level in border.fill]
        window = start, stored.shape[1], *pixels.shape[:2]
        return Warp._make([*window, border.mode, *matrix.ravel().tolist(), *fill])

    def _aliases(self) -> bool:
        return bool(np.hypot(*self.matrix[:2, :2]).min() * _ALIASING_SHRINK < 1)

    def _then(self, matrix: np.ndarray, width: int, height: int) -> "Frame":
        return Frame(self.pixels, matrix @ self.matrix, width, height, self.border)

    def _low_passed(self) -> "Frame":
        """The same picture from pixels averaged down to the canvas's resolution, if it would alias."""
        if not self._aliases():
            return self
        zoom, (height, width) = np.hypot(*self.matrix[:2, :2]), self.pixels.shape[:2]
        size = max(round(width * min(zoom[0], 1)), 1), max(round(height * min(zoom[1], 1)), 1)
        pixels = cv2.resize(self.pixels, size, interpolation=cv2.INTER_AREA).reshape(*size[::-1], -1)
        matrix = self.matrix @ affine(width / size[0], 0, 0, 0, height / size[1], 0)
        return self._replace(pixels=pixels, matrix=matrix)

    def _resize_into(self, out: np.ndarray) -> None:
        """With no rotation, a separable resize does the job in less time than a warp."""
        (xx, xy, _), (yx, yy, _), _ = self.matrix.tolist()
        pixels = self.pixels
        if xx == 0:  # OpenCV drops the axis of a single channel.
            pixels = cv2.transpose(pixels).reshape(pixels.shape[1], len(pixels), -1)
        resample.resize(pixels, out, xx + xy < 0, yx + yy < 0)

    def _warp_into(self, out: np.ndarray, border: Border) -> None:
        matrix = (_CORNER_TO_CENTRE @ self.matrix @ _CENTRE_TO_CORNER)[:2]
        fill = fill_for(out, border.fill).tolist() if any(border.fill) else border.fill
        resample.warp(self.pixels, out, matrix, border.mode, fill)


def fill_for(pixels: np.ndarray, colour: Sequence[float]) -> np.ndarray:
    """An 8-bit colour in the units of `pixels`. Channels that are not RGB all take its first level."""
    levels = np.array(colour if pixels.shape[-1] == 3 else [colour[0]] * pixels.shape[-1])
    return levels if pixels.dtype == np.uint8 else levels / 255


def affine(xx: float, xy: float, x: float, yx: float, yy: float, y: float) -> np.ndarray:
    return np.array([[xx, xy, x], [yx, yy, y], [0, 0, 1]], np.float64)


_IDENTITY = affine(1, 0, 0, 0, 1, 0)
# OpenCV's whole coordinates are the centres of pixels.
_CENTRE_TO_CORNER = affine(1, 0, 0.5, 0, 1, 0.5)
_CORNER_TO_CENTRE = affine(1, 0, -0.5, 0, 1, -0.5)
