"""Masks that move with their image: the same steps and draws, and so the same matrix.

A row's targets are planes of uint8: one for each class, and a last one that is 0 on padding.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

import cv2
import numpy as np

from foldwise.config.input import InputSpec, shrunk_shape
from foldwise.core.masks import Mask, Shape
from foldwise.core.probabilities import Box
from foldwise.data.augment.fast import Effect, FastStep
from foldwise.data.augment.frame import Frame
from foldwise.data.augment.host import HostStep
from foldwise.data.augment.pipeline import Pipeline
from foldwise.data.augment.scaling import scaled
from foldwise.data.batch import Crop, Images

_FOREGROUND_SHARE = 0.5
"""Of the tiles, which are placed on a mask. The others fall anywhere."""


@dataclass(frozen=True)
class MaskedImages:
    images: Images
    masks: np.ndarray
    """(rows, classes). A row without labels has empty ones, of its image's size."""

    @property
    def usable(self) -> np.ndarray:
        return self.images.usable

    def image(self, row: int) -> np.ndarray:
        return self.images.image(row)

    def own_size(self, row: int) -> Shape:
        return self.masks[row, 0].shape


class MaskPipeline:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._steps = [(step, _for_masks(step)) for step in pipeline.steps]

    def augment(
        self,
        image: np.ndarray,
        masks: Sequence[Mask],
        seed: int,
        out: np.ndarray,
        targets: np.ndarray,
        effects: np.ndarray | None = None,
    ) -> None:
        """Like `Pipeline.augment`. `targets` is (classes + 1, height, width)."""
        pipeline, spec, random, twin = self._pipeline, self._pipeline.spec, Random(seed), Random(seed)
        stored = image.shape[0], image.shape[1]
        if spec.resize == "tile":
            box = _tile(stored, masks, spec, random)
            frame = Frame.of(window(image, box, spec))
            planes = Frame.of(_padded(planes_of(masks, stored, box), spec))
        else:
            frame = pipeline.first_frame(image)
            planes = frame._replace(pixels=planes_of(masks, stored, (0, 0, *stored)))
        for step, mask_step in self._steps:
            if isinstance(step, HostStep):
                frame, planes = step.with_masks(frame, planes, random)
                continue
            if mask_step:
                twin.setstate(random.getstate())
                planes = mask_step(planes, twin)
            frame = step(frame, random)
        pipeline.fitted(frame, Crop()).render(out)
        targets[...] = np.moveaxis(pipeline.fitted(planes, Crop()).render(), 2, 0)
        pipeline.add_effects(out, random, effects)


def window(image: np.ndarray, box: Box, spec: InputSpec) -> np.ndarray:
    """A part of a stored image as a batch holds it, padded if the image is smaller than the input."""
    top, left, height, width = box
    return _padded(scaled(image[top : top + height, left : left + width], spec), spec)


def planes_of(masks: Sequence[Mask], stored: Shape, box: Box) -> np.ndarray:
    """(height, width, classes + 1), for a part of the image as it is `stored`."""
    zoom = np.divide(masks[0].shape, stored)
    low, high = np.rint(zoom * box[:2]).astype(int), np.rint(zoom * np.add(box[:2], box[2:])).astype(int)
    planes = np.full((*box[2:], len(masks) + 1), 255, np.uint8)
    for number, mask in enumerate(masks):
        pixels = mask.region(*low.tolist(), *(high - low).tolist()) * np.uint8(255)
        planes[..., number] = cv2.resize(pixels, (box[3], box[2]), interpolation=cv2.INTER_AREA)
    return planes


def by_tile(rows: np.ndarray, masks: np.ndarray | None, spec: InputSpec) -> np.ndarray:
    """Each row as often as an epoch draws it: once, or once for each of the tiles that would cover it."""
    if masks is None or spec.resize != "tile":
        return rows

    def tiles(shape: Shape) -> int:
        height, width = (max(math.ceil(side / (spec.options.downscale or 1)), 1) for side in shape)
        height, width = shrunk_shape(height, width, spec.stored_size)
        return math.ceil(height / spec.height) * math.ceil(width / spec.width)

    return rows.repeat(np.array([tiles(mask.shape) for mask in masks[rows, 0]], np.int64))


def made_up_targets(rows: int, classes: int, size: Sequence[int]) -> np.ndarray:
    """Every class covers the lower half."""
    planes = np.full((rows, classes + 1, *size), 255, np.uint8)
    planes[:, :-1, : size[0] // 2] = 0
    return planes


def _tile(stored: Shape, masks: Sequence[Mask], spec: InputSpec, random: Random) -> Box:
    sides = min(spec.height, stored[0]), min(spec.width, stored[1])
    present = [mask for mask in masks if len(mask.edges)]
    if present and random.random() < _FOREGROUND_SHARE:
        mask = random.choice(present)
        point = np.multiply(mask.place(random.randrange(mask.area)), stored) // mask.shape
    else:
        point = np.array([random.randrange(side) for side in stored])
    corner = np.clip(point - [random.randrange(side) for side in sides], 0, np.subtract(stored, sides))
    return int(corner[0]), int(corner[1]), *sides


def _padded(pixels: np.ndarray, spec: InputSpec) -> np.ndarray:
    lacking = (0, spec.height - pixels.shape[0]), (0, spec.width - pixels.shape[1]), (0, 0)
    return np.pad(pixels, lacking) if np.any(lacking) else pixels


def _for_masks(step: FastStep | HostStep) -> FastStep | None:
    """A mirrored border shows real pixels with their masks. A filled or smeared one is padding."""
    if isinstance(step, Effect | HostStep):
        return None
    if getattr(step, "border_mode", None) in (cv2.BORDER_CONSTANT, cv2.BORDER_REPLICATE):
        return step.model_copy(update={"border_mode": cv2.BORDER_CONSTANT, "fill": (0, 0, 0)})
    return step
