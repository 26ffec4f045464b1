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
from foldwise.config.input import InputSpec
from foldwise.config.section import Spec
from foldwise.data.augment import fast
from foldwise.data.augment.fast import Effect, FastStep
from foldwise.data.augment.frame import Frame
from foldwise.data.augment.host import HostStep
from foldwise.data.batch import Crop, Images

FAST_STEPS = {
    name: kind
    for name, kind in vars(fast).items()
    if isclass(kind) and issubclass(kind, FastStep) and not isabstract(kind)
}


class Pipeline:
    """`steps`, then the middle of what is left at the input's size, then `effects`."""

    def __init__(self, augment: AugmentConfig, spec: InputSpec) -> None:
        self.spec = spec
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
        return max((effect.columns_needed for effect in self.effects), default=0)

    def check(self) -> None:
        """Raise InputError for a transform that cannot be built."""
        for step in self.steps:
            if isinstance(step, HostStep):
                _ = step.transform

    def augment(
        self, image: np.ndarray, seed: int, out: np.ndarray, effects: np.ndarray | None = None
    ) -> None:
        """Write one image into `out`. Given a row of `effects`, note them there instead of applying them."""
        random = Random(seed)
        frame = Frame.of(image)
        for step in self.steps:
            frame = step(frame, random)
        frame.fitted(Crop(), self.spec.width, self.spec.height).render(out)
        if effects is not None:
            effects[:] = 0
        for effect in self.effects:
            if random.random() < effect.p:
                numbers = effect.draw(self.spec.width, self.spec.height, random)
                if effects is None:
                    effect.paint(out, numbers)
                else:
                    effects[effect.column : effect.column + len(numbers)] = numbers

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
        frame, random = Frame.of(shards.image(int(row))), Random(seed)
        for step in pipeline.steps:
            if isinstance(step, HostStep):
                frame, start = Frame.of(frame.render()), time.process_time()
                frame = step(frame, random)
                costs[step.spec.name] += (time.process_time() - start) / draws
            else:
                frame = step(frame, random)
    return dict(costs)


def _step(transform: Spec, key: str, spec: InputSpec) -> FastStep | HostStep:
    if kind := FAST_STEPS.get(transform.name):
        size = {"size": (spec.height, spec.width)} if "size" in kind.model_fields else {}
        with suppress(ValidationError):  # albumentations either knows these args, or says what is wrong.
            return kind.model_validate(size | transform.args)
    return HostStep(transform, key, (spec.height, spec.width))
