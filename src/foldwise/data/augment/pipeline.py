"""The config's list of transforms, each given to the fastest thing that can do it."""

import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from inspect import isabstract, isclass
from random import Random

import numpy as np
from pydantic import ValidationError

from foldwise.config.images import AugmentConfig
from foldwise.config.input import InputSpec, Resize
from foldwise.config.section import Spec
from foldwise.core.errors import InputError
from foldwise.data.augment import fast
from foldwise.data.augment.fast import Effect, FastStep
from foldwise.data.augment.frame import Frame
from foldwise.data.augment.host import HostStep
from foldwise.data.augment.scaling import scaled
from foldwise.data.batch import Crop, Images

FAST_STEPS = {
    name: kind
    for name, kind in vars(fast).items()
    if isclass(kind) and issubclass(kind, FastStep) and not isabstract(kind)
}
_QUARTER_TURNS = ("Transpose", "RandomRotate90", "D4", "SquareSymmetry")


class Pipeline:
    """`steps`, then what is left at the input's size, then `effects`."""

    def __init__(self, augment: AugmentConfig, spec: InputSpec) -> None:
        _refuse_unfit(augment, spec)
        self.spec = spec
        # A Resize in the list is where its author wanted the squash.
        self._first_resize: Resize = "crop" if augment.has("Resize") else spec.resize
        self.steps = [
            _step(transform, f"augment.transforms[{place}]", spec)
            for place, transform in enumerate(augment.transforms)
        ]
        self.effects: list[Effect] = []
        # The device applies effects last and in one order, so only such an ending can be left to it.
        while self.steps and isinstance(last := self.steps[-1], Effect):
            if self.effects and last.column >= self.effects[0].column:
                break
            self.effects.insert(0, last)
            self.steps.pop()

    @property
    def effect_columns(self) -> int:
        """0 where the device cannot apply the effects, which it does for 8-bit RGB."""
        return max((effect.columns_needed for effect in self.effects if self.spec.is_rgb), default=0)

    def check(self) -> None:
        """Raise InputError for a transform that cannot be built."""
        for step in self.steps:
            if isinstance(step, HostStep):
                _ = step.transform

    def augment(
        self,
        image: np.ndarray,
        seed: int,
        out: np.ndarray,
        effects: np.ndarray | None = None,
        warp: np.ndarray | None = None,
    ) -> None:
        """Write one image into `out`. Given a row of `effects`, note them there instead of applying them.

        Given a row for a `warp`, note the geometry there and leave `out` alone, where a device can do it.
        """
        random, frame = Random(seed), self.first_frame(image)
        for step in self.steps:
            frame = step(frame, random)
        frame = self.fitted(frame, Crop())
        if warp is not None:
            warp[:] = frame.as_warp(image) or 0
        if warp is None or not warp.any():
            frame.render(out)
        self.add_effects(out, random, effects)

    def add_effects(self, out: np.ndarray, random: Random, effects: np.ndarray | None) -> None:
        if effects is not None:
            effects[:] = 0
        for effect in self.effects:
            if random.random() < effect.p:
                numbers = effect.draw(self.spec.width, self.spec.height, random)
                if effects is None:
                    effect.paint(out, numbers)
                else:
                    effects[effect.column : effect.column + len(numbers)] = numbers

    def views(self, image: np.ndarray, crops: Sequence[Crop], out: np.ndarray) -> None:
        """Write each crop of one image into `out`, with no augmentation."""
        frame = Frame.of(scaled(image, self.spec))
        for crop, into in zip(crops, out, strict=True):
            self.fitted(frame, crop).render(into)

    def first_frame(self, image: np.ndarray) -> Frame:
        """What the first step gets. With no masks to place a tile by, that is the middle one."""
        if self.spec.resize == "tile":
            top, left = np.maximum(np.subtract(image.shape[:2], (self.spec.height, self.spec.width)) // 2, 0)
            image = image[top : top + self.spec.height, left : left + self.spec.width]
        return Frame.of(scaled(image, self.spec)).whole(self._first_resize, self.spec.width, self.spec.height)

    def fitted(self, frame: Frame, crop: Crop) -> Frame:
        size = self.spec.width, self.spec.height
        return frame.whole(self.spec.resize, *size).fitted(crop, *size)

    def preview(self, images: Sequence[np.ndarray]) -> np.ndarray:
        """What training would see of `images`. A repeated one gets a new draw."""
        batch = self.spec.blank(len(images))
        for seed, image in enumerate(images):
            self.augment(image, seed, batch[seed])
        return batch


def host_costs(shards: Images, pipeline: Pipeline, draws: int = 32) -> dict[str, float]:
    """Mean CPU-seconds an image, at its own probability, of each transform that is off the fast path."""
    pipeline.check()  # Keeps the imports out of the timing.
    costs: dict[str, float] = defaultdict(float)
    for seed, row in enumerate(np.resize(np.flatnonzero(shards.usable), draws)):
        frame, random = pipeline.first_frame(shards.image(int(row))), Random(seed)
        for step in pipeline.steps:
            if isinstance(step, HostStep):
                frame, start = Frame.of(frame.render()), time.process_time()
                frame = step(frame, random)
                costs[step.spec.name] += (time.process_time() - start) / draws
            else:
                frame = step(frame, random)
    return dict(costs)


def _refuse_unfit(augment: AugmentConfig, spec: InputSpec) -> None:
    if spec.height != spec.width and (name := augment.has(*_QUARTER_TURNS)):
        raise InputError(
            f"augment.transforms: {name} swaps the height and the width, and the input is {spec.size_text}.",
            "Remove it, or make train.image_size a square.",
        )
    if not spec.is_rgb and augment.has("HueSaturationValue"):
        raise InputError(
            "augment.transforms: HueSaturationValue needs 8-bit RGB, which task.images does not give.",
            "Remove it. RandomBrightnessContrast suits any channels.",
        )


def _step(transform: Spec, key: str, spec: InputSpec) -> FastStep | HostStep:
    if kind := FAST_STEPS.get(transform.name):
        # A crop's proportions vary about the input's, or a wide input would be trained on stretched images.
        ratio = tuple(each * (spec.width / spec.height) for each in (3 / 4, 4 / 3))
        size = {"size": (spec.height, spec.width), "ratio": ratio} if "size" in kind.model_fields else {}
        with suppress(ValidationError):  # albumentations either knows these args, or says what is wrong.
            return kind.model_validate(size | transform.args)
    return HostStep(transform, key, (spec.height, spec.width), spec.stored_size)
