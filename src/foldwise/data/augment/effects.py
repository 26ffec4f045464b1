"""Colour and dropout. Each is a few drawn numbers, which the host or the device can then apply."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from random import Random
from typing import Annotated, ClassVar, Literal

import cv2
import numpy as np
from pydantic import Field, PositiveFloat

from foldwise.data.augment.frame import Frame
from foldwise.data.augment.step import Colour, FastStep, Limit, Range

# The columns of Batch.effects, in the order that they are applied. Zeros change nothing.
HUE, SATURATION, VALUE, CONTRAST, BRIGHTNESS, FILL = range(6)
HOLES = FILL + 3
"""From here on, the left, top, right and bottom of each hole."""

_LEVELS = np.arange(256, dtype=np.float32)


class Effect(FastStep):
    column: ClassVar[int]
    """Where its numbers start in Batch.effects."""

    @property
    def columns_needed(self) -> int:
        return HOLES

    @abstractmethod
    def draw(self, width: int, height: int, random: Random) -> Sequence[float]: ...

    @abstractmethod
    def paint(self, pixels: np.ndarray, numbers: Sequence[float]) -> None:
        """Apply what `draw` gave, in place."""

    def apply(self, frame: Frame, random: Random) -> Frame:
        pixels = frame.render_copy()
        self.paint(pixels, self.draw(frame.width, frame.height, random))
        return Frame.of(pixels)


class HueSaturationValue(Effect):
    """In OpenCV's 8-bit units: hue goes round in 180 steps, and the others run to 255."""

    column = HUE
    hue_shift_limit: Limit[float] = (-20, 20)
    sat_shift_limit: Limit[float] = (-30, 30)
    val_shift_limit: Limit[float] = (-20, 20)

    def draw(self, width: int, height: int, random: Random) -> Sequence[float]:
        return (
            math.floor(random.uniform(*self.hue_shift_limit)) % 180,
            round(random.uniform(*self.sat_shift_limit)),
            round(random.uniform(*self.val_shift_limit)),
        )

    def paint(self, pixels: np.ndarray, numbers: Sequence[float]) -> None:
        table = _LEVELS[:, None] + np.array(numbers, np.float32)
        table[:, HUE] %= 180
        table[0, SATURATION] = 0  # Grey has no hue to make stronger.
        hsv = cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV)
        cv2.cvtColor(cv2.LUT(hsv, _bytes(table)[None], hsv), cv2.COLOR_HSV2RGB, pixels)


class RandomBrightnessContrast(Effect):
    column = CONTRAST
    brightness_limit: Limit[float] = (-0.2, 0.2)
    contrast_limit: Limit[float] = (-0.2, 0.2)
    brightness_by_max: Literal[True] = True

    def draw(self, width: int, height: int, random: Random) -> Sequence[float]:
        return random.uniform(*self.contrast_limit), 255 * random.uniform(*self.brightness_limit)

    def paint(self, pixels: np.ndarray, numbers: Sequence[float]) -> None:
        contrast, brightness = numbers
        cv2.LUT(pixels, _bytes(_LEVELS * (1 + contrast) + brightness), pixels)


class CoarseDropout(Effect):
    """Hole sizes are shares of the side, or pixels when the height's range reaches 1."""

    column = FILL
    num_holes_range: Range[Annotated[int, Field(ge=1)]] = (1, 2)
    hole_height_range: Range[PositiveFloat] = (0.1, 0.2)
    hole_width_range: Range[PositiveFloat] = (0.1, 0.2)
    fill: Colour = (0, 0, 0)

    @property
    def columns_needed(self) -> int:
        return HOLES + 4 * self.num_holes_range[1]

    def draw(self, width: int, height: int, random: Random) -> Sequence[float]:
        numbers = [min(max(level, 0), 255) for level in self.fill]
        for _ in range(random.randint(*self.num_holes_range)):
            left, right = self._span(width, self.hole_width_range, random)
            top, bottom = self._span(height, self.hole_height_range, random)
            numbers += [left, top, right, bottom]
        return numbers

    def paint(self, pixels: np.ndarray, numbers: Sequence[float]) -> None:
        for left, top, right, bottom in np.array(numbers[3:], int).reshape(-1, 4).tolist():
            pixels[top:bottom, left:right] = numbers[:3]

    def _span(self, side: int, sizes: tuple[float, float], random: Random) -> tuple[int, int]:
        if self.hole_height_range[1] >= 1:
            length = random.randint(*(min(int(size), side) for size in sizes))
        else:
            length = min(int(side * random.uniform(*sizes)), side)
        start = random.randint(0, side - length)
        return start, start + length


def _bytes(levels: np.ndarray) -> np.ndarray:
    return levels.clip(0, 255).astype(np.uint8)
