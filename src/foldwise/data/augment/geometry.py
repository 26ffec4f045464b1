"""Crops, flips and warps. They only edit a Frame's matrix."""

import math
from random import Random
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, PositiveInt

from foldwise.config.section import Probability
from foldwise.data.augment.frame import Border, Frame, affine
from foldwise.data.augment.step import Colour, FastStep, Limit, Range

Pair = tuple[float, float]
Bilinear = Literal[1]


class RandomResizedCrop(FastStep):
    size: tuple[PositiveInt, PositiveInt]
    scale: Range[Probability] = (0.08, 1.0)
    ratio: Range[PositiveFloat] = (3 / 4, 4 / 3)
    interpolation: Bilinear = 1
    p: Probability = 1.0

    def apply(self, frame: Frame, random: Random) -> Frame:
        return frame.cropped(*self.box(frame.width, frame.height, random)).resized(*self.size[::-1])

    def box(self, width: int, height: int, random: Random) -> tuple[int, int, int, int]:
        """Left, top, width and height: the first of ten draws that fits, or else the middle."""
        narrowest, widest = self.ratio
        for _ in range(10):
            area = width * height * random.uniform(*self.scale)
            ratio = math.exp(random.uniform(math.log(narrowest), math.log(widest)))
            across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
            if 0 < across <= width and 0 < down <= height:
                return random.randint(0, width - across), random.randint(0, height - down), across, down
        across = min(width, max(round(height * widest), 1))
        down = min(height, max(round(width / narrowest), 1))
        return (width - across) // 2, (height - down) // 2, across, down


class HorizontalFlip(FastStep):
    def apply(self, frame: Frame, random: Random) -> Frame:
        return frame.mirrored()


class VerticalFlip(FastStep):
    def apply(self, frame: Frame, random: Random) -> Frame:
        return frame.upside_down()


class Transpose(FastStep):
    def apply(self, frame: Frame, random: Random) -> Frame:
        return frame.transposed()


class RandomRotate90(FastStep):
    p: Probability = 1.0

    def apply(self, frame: Frame, random: Random) -> Frame:
        for _ in range(random.randrange(4)):
            frame = frame.transposed().upside_down()
        return frame


class _Warp(FastStep):
    border_mode: Literal[0, 1, 2, 3, 4] = 0
    fill: Colour = (0, 0, 0)
    interpolation: Bilinear = 1

    def warp(self, frame: Frame, degrees: float, zoom: Pair = (1, 1), shift: Pair = (0, 0)) -> Frame:
        """Zoom and turn anticlockwise about the middle, then shift by a share of each side."""
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        x, y = frame.width / 2, frame.height / 2
        to_x, to_y = x + int(shift[0] * frame.width), y + int(shift[1] * frame.height)
        turn = affine(cos * zoom[0], sin * zoom[1], to_x, -sin * zoom[0], cos * zoom[1], to_y)
        return frame.warped(turn @ affine(1, 0, -x, 0, 1, -y), Border(self.border_mode, self.fill))


class Rotate(_Warp):
    limit: Limit[float] = (-90, 90)

    def apply(self, frame: Frame, random: Random) -> Frame:
        return self.warp(frame, random.uniform(*self.limit))


class ShiftScaleRotate(_Warp):
    shift_limit: Limit[Annotated[float, Field(ge=-1, le=1)]] = (-0.0625, 0.0625)
    scale_limit: Limit[Annotated[float, Field(gt=-1)]] = (-0.1, 0.1)
    rotate_limit: Limit[float] = (-45, 45)

    def apply(self, frame: Frame, random: Random) -> Frame:
        x, y = _twice(self.scale_limit, random)
        return self.warp(
            frame, random.uniform(*self.rotate_limit), (1 + x, 1 + y), _twice(self.shift_limit, random)
        )


class Affine(_Warp):
    scale: Range[PositiveFloat] = (1, 1)
    translate_percent: Range[float] = (0, 0)
    rotate: Range[float] = (0, 0)
    keep_ratio: bool = False

    def apply(self, frame: Frame, random: Random) -> Frame:
        x, y = _twice(self.scale, random)
        zoom = (x, x if self.keep_ratio else y)
        return self.warp(frame, random.uniform(*self.rotate), zoom, _twice(self.translate_percent, random))


def _twice(limits: Pair, random: Random) -> Pair:
    return random.uniform(*limits), random.uniform(*limits)
