"""The config's list of transforms, each given to the fastest thing that can do it."""

from contextlib import suppress
from random import Random

import numpy as np
from pydantic import ValidationError

from foldwise.config.feed import AugmentConfig
from foldwise.config.input import InputSpec
from foldwise.config.section import Spec
from foldwise.data.augment.effects import EFFECTS, Effect
from foldwise.data.augment.frame import Frame
from foldwise.data.augment.geometry import GEOMETRY
from foldwise.data.augment.host import HostStep
from foldwise.data.augment.step import FastStep
from foldwise.data.batch import Crop

_FAST = {step.__name__: step for step in (*GEOMETRY, *EFFECTS)}


class Pipeline:
    """`steps`, then the centred square of what is left at train.image_size, then `effects`."""

    def __init__(self, augment: AugmentConfig, spec: InputSpec) -> None:
        self.spec, self.size = spec, spec.height
        self.steps = [
            _step(transform, f"augment.transforms[{place}]", self.size)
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
        return max((effect.columns_needed for effect in self.effects), default=0)

    def check(self) -> None:
        """Raise InputError for a transform that cannot be built."""
        for step in self.steps:
            if isinstance(step, HostStep):
                _ = step.transform

    def augment(
        self, image: np.ndarray, seed: int, out: np.ndarray, effects: np.ndarray | None = None
    ) -> None:
        """Write one sample into `out`. Given a row of `effects`, note them there instead of applying them."""
        random = Random(seed)
        frame = Frame.of(image)
        for step in self.steps:
            frame = step(frame, random)
        frame.windowed(Crop(), self.size).render(out)
        if effects is not None:
            effects[:] = 0
        for effect in self.effects:
            if random.random() < effect.p:
                numbers = effect.draw(self.size, self.size, random)
                if effects is None:
                    effect.paint(out, numbers)
                else:
                    effects[effect.column : effect.column + len(numbers)] = numbers


def _step(spec: Spec, key: str, image_size: int) -> FastStep | HostStep:
    if fast := _FAST.get(spec.name):
        size = {"size": (image_size, image_size)} if "size" in fast.model_fields else {}
        with suppress(ValidationError):  # albumentations either knows these args, or says what is wrong.
            return fast.model_validate(size | spec.args)
    return HostStep(spec, key, image_size)
