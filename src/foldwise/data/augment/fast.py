"""The transforms that need no albumentations, with its names, defaults and way of writing arguments.

Crops, flips and warps only edit a Frame's matrix. Effects (colour and dropout) are a few drawn numbers, which
the host or the device can then apply.
"""

import math
from abc import abstractmethod
from collections.abc import Sequence
from random import Random
from typing import Annotated, Any, ClassVar, Literal, TypeVar

import cv2
import numpy as np
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PositiveFloat, PositiveInt

from foldwise.config.section import Probability
from foldwise.data.augment.frame import Border, Frame, affine, fill_for

T = TypeVar("T")

# The columns of Batch.effects, in the order that they are applied. Zeros change nothing.
HUE, SATURATION, VALUE, CONTRAST, BRIGHTNESS, FILL = range(6)
HOLES = FILL + 3
"""From here on, the left, top, right and bottom of each hole."""

_LEVELS = np.arange(256, dtype=np.float32)


def _ordered(pair: tuple[float, float]) -> tuple[float, float]:
    if pair[0] > pair[1]:
        raise ValueError("the lower end comes first")
    return pair


def _around_zero(value: Any) -> Any:
    return (-abs(value), abs(value)) if isinstance(value, int | float) else value


def _as_rgb(value: Any) -> Any:
    return (value,) * 3 if isinstance(value, int | float) else value


Range = Annotated[tuple[T, T], AfterValidator(_ordered)]
Limit = Annotated[Range[T], BeforeValidator(_around_zero)]
"""A range, where one number x stands for -x to x."""
Colour = Annotated[tuple[float, float, float], BeforeValidator(_as_rgb)]
Pair = tuple[float, float]
Bilinear = Literal[1]


class FastStep(BaseModel):
    """The albumentations transform of the same name and defaults.

    Its fields are the arguments that it can honour. With any other, albumentations itself does the work.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)
    p: Probability = 0.5

    def __call__(self, frame: Frame, random: Random) -> Frame:
        return self.apply(frame, random) if random.random() < self.p else frame

    @abstractmethod
    def apply(self, frame: Frame, random: Random) -> Frame: ...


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


class ItemFlip(FastStep):
    """Reverses the order of a row's slices: a volume's third flip. albumentations has none like it."""

    def apply(self, frame: Frame, random: Random) -> Frame:
        return frame._replace(pixels=frame.pixels[::-1]) if frame.pixels.ndim == 4 else frame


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
        """Apply what `draw` gave to every item, in place."""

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
        pixels = _one_picture(pixels)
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
        if pixels.dtype == np.uint8:
            pixels = _one_picture(pixels)
            cv2.LUT(pixels, _bytes(_LEVELS * (1 + contrast) + brightness), pixels)
        else:  # Not clipped: standardised values have no black or white.
            pixels *= 1 + contrast
            pixels += brightness / 255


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
        fill = fill_for(pixels, numbers[:3])
        for left, top, right, bottom in np.array(numbers[3:], int).reshape(-1, 4).tolist():
            pixels[..., top:bottom, left:right, :] = fill

    def _span(self, side: int, sizes: tuple[float, float], random: Random) -> tuple[int, int]:
        if self.hole_height_range[1] >= 1:
            length = random.randint(*(min(int(size), side) for size in sizes))
        else:
            length = min(int(side * random.uniform(*sizes)), side)
        start = random.randint(0, side - length)
        return start, start + length


def _bytes(levels: np.ndarray) -> np.ndarray:
    return levels.clip(0, 255).astype(np.uint8)


def _one_picture(pixels: np.ndarray) -> np.ndarray:
    """A view with the items one below another, and any channels but RGB side by side."""
    return (
        pixels.reshape(-1, pixels.shape[-2], 3) if pixels.shape[-1] == 3 else pixels.reshape(len(pixels), -1)
    )
