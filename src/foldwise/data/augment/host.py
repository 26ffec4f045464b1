"""Any other transform: albumentations' own, or a plug-in. It runs on the host, seeded for each image."""

import inspect
import os
import random as global_random
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache, cached_property
from random import Random
from typing import Any

import numpy as np
from pydantic import ValidationError

from foldwise.config.section import Spec
from foldwise.core import plugins
from foldwise.core.errors import FoldwiseError, InputError
from foldwise.data.augment.frame import Frame

_LARGE_SIDE = 2048
_DONE_ON_THE_DEVICE = ("Normalize", "ToFloat", "ToTensor", "ToTensorV2")


class HostStep:
    def __init__(self, spec: Spec, key: str, size: tuple[int, int], stored_size: int) -> None:
        self.spec, self.key, self.size, self._stored_size = spec, key, size, stored_size
        self._has_plugin = False
        self._masks: np.ndarray | None = None
        """Those that go with the image in hand."""

    @cached_property
    def transform(self) -> Callable[..., Any]:
        """Built on first use, so that the training process need not import albumentations."""
        os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # Or its import goes to the network.
        return self._build(self.spec, self.key)

    def __call__(self, frame: Frame, random: Random) -> Frame:
        seed, pixels = random.getrandbits(32), frame.render_copy()
        if pixels.dtype == np.uint8:
            return Frame.of(self._each_item(pixels, seed))
        # albumentations clips floats to between 0 and 1.
        low, high = min(pixels.min(), 0), max(pixels.max(), 1)
        return Frame.of(self._each_item((pixels - low) / (high - low), seed) * (high - low) + low)

    def with_masks(self, frame: Frame, masks: Frame, random: Random) -> tuple[Frame, Frame]:
        """albumentations moves `masks` as it moves the image. A plain function must leave both in place."""
        self._masks = masks.render_copy()
        try:
            frame, moved = self(frame, random), self._masks
        finally:
            self._masks = None
        if moved.shape[:2] != frame.pixels.shape[:2]:
            raise InputError(
                f"{self.key} ({self.spec.name}) changes the image's size, and not its masks'.",
                "Write it as an albumentations DualTransform.",
            )
        return frame, Frame.of(np.ascontiguousarray(moved))

    def _each_item(self, image: np.ndarray, seed: int) -> np.ndarray:
        """With one seed, all of a row's items get the same draw."""
        if image.ndim == 4:
            return np.stack([self._each_item(item, seed) for item in image])
        _ = self.transform  # A mistake in building it has its own message.
        height, width = image.shape[:2]
        try:
            result = self._apply(image, seed)
        except Exception as error:
            problem = f"{self.key} ({self.spec.name}) failed on an image of {width}x{height}: "
            problem += f"{type(error).__name__}: {error}"
            if remedy := self._remedy_for_size(image, seed):
                raise InputError(problem, remedy) from error
            raise FoldwiseError(problem, "Correct the transform or its args.") from error
        return self._checked(result, image)

    def _remedy_for_size(self, image: np.ndarray, seed: int) -> str | None:
        """None unless the transform works on a larger copy."""
        times = max(_LARGE_SIDE // max(image.shape[:2]), 2)
        try:
            self._apply(image.repeat(times, 0).repeat(times, 1), seed)
        except Exception:
            return None
        if min(image.shape[:2]) == self._stored_size:
            stored = f"Images are stored shrunk to {self._stored_size} px."
            return f"{stored} Raise shards.size, or lower the sizes in {self.key}.args."
        return f"It needs a larger image. Lower the sizes in {self.key}.args, or put PadIfNeeded before it."

    def _apply(self, image: np.ndarray, seed: int) -> Any:
        transform = self.transform
        if hasattr(transform, "set_random_state"):
            transform.set_random_state(np.random.default_rng(seed), Random(seed))
        with _seeded_globals(seed) if self._has_plugin else nullcontext():
            if self._masks is None or isinstance(transform, _Function):
                return transform(image=image)["image"]
            result = transform(image=image, mask=self._masks)
        self._masks = result["mask"]
        return result["image"]

    def _build(self, spec: Spec, key: str) -> Callable[..., Any]:
        if spec.name in _DONE_ON_THE_DEVICE:
            raise InputError(
                f"{key}: {spec.name} is not needed.",
                "Remove it. The device normalises images as the model expects.",
            )
        is_plugin = plugins.is_plugin(spec.name)
        self._has_plugin |= is_plugin
        factory = plugins.resolve(spec.name, {} if is_plugin else _albumentations(), key)
        args = _size_args(factory, self.size) | spec.args
        if "transforms" in args:
            args["transforms"] = self._build_nested(args["transforms"], f"{key}.args.transforms")
        transform = _construct(factory, key, args)
        if not callable(transform):
            raise InputError(f"{key}: {spec.name} returned {transform!r}.", "It should return the transform.")
        return transform if hasattr(transform, "set_random_state") else _Function(transform)

    def _build_nested(self, entries: Any, key: str) -> list[Callable[..., Any]]:
        try:
            specs = [Spec.model_validate(entry) for entry in entries] if isinstance(entries, list) else []
        except ValidationError:
            specs = []
        if not specs:
            raise InputError(
                f"{key} is not a list of transforms.",
                "Write it like [Blur, {name: GaussNoise, args: {p: 1}}].",
            )
        nested = [self._build(spec, f"{key}[{place}]") for place, spec in enumerate(specs)]
        return [each.as_albumentations() if isinstance(each, _Function) else each for each in nested]

    def _checked(self, result: Any, image: np.ndarray) -> np.ndarray:
        """`result` with the type and the channels of `image`. A grey one fills every channel."""
        channels = image.shape[2]
        if isinstance(result, np.ndarray) and result.dtype == image.dtype and result.size:
            if result.ndim == 2 or result.shape[2:] == (1,):
                return np.dstack([result] * channels)
            if result.shape[2:] == (channels,):
                return np.ascontiguousarray(result)
        found = f"{result.dtype} {result.shape}" if isinstance(result, np.ndarray) else type(result).__name__
        raise InputError(
            f"{self.key} ({self.spec.name}) returned {found}.",
            f"A transform should return a {image.dtype} array of shape (height, width, {channels}).",
        )


class _Function:
    """A plug-in's plain function of an image, called in albumentations' way."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function

    def __call__(self, image: np.ndarray) -> dict[str, Any]:
        result = self.function(image)
        return result if isinstance(result, dict) else {"image": result}

    def as_albumentations(self) -> Callable[..., Any]:
        def apply(image: np.ndarray, **_: Any) -> Any:
            return self(image)["image"]

        return _albumentations()["Lambda"](image=apply)


@cache
def _albumentations() -> dict[str, plugins.Factory]:
    # Left alone it imports torch, at a cost of seconds and hundreds of megabytes in every worker.
    hide = not {"torch", "albumentations"} & sys.modules.keys()
    if hide:
        sys.modules["albumentations.pytorch"] = None  # type: ignore[assignment]
    try:
        import albumentations
    finally:
        if hide:
            del sys.modules["albumentations.pytorch"]
    bases = (albumentations.BasicTransform, albumentations.BaseCompose)
    return {
        name: value
        for name, value in vars(albumentations).items()
        if isinstance(value, type) and issubclass(value, bases) and value not in bases
    }


def _size_args(factory: plugins.Factory, size: tuple[int, int]) -> dict[str, Any]:
    """The output size, for a transform that requires one, so that it follows train.image_size."""
    sizes = {"height": size[0], "width": size[1], "size": size}
    parameters = inspect.signature(factory).parameters.values()
    return {p.name: sizes[p.name] for p in parameters if p.name in sizes and p.default is p.empty}


def _construct(factory: plugins.Factory, key: str, args: dict[str, Any]) -> Any:
    # albumentations only warns of an unknown argument, and then uses the default.
    parameters = inspect.signature(factory).parameters
    if not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
        for name in args.keys() - parameters.keys():
            raise InputError(f'{key}: there is no argument "{name}".', f"It takes: {', '.join(parameters)}.")
    if "InitSchema" in getattr(factory, "__dict__", ()):  # Or one unfit value resets every argument.
        args = args | {"strict": True}
    with warnings.catch_warnings(action="ignore"):
        try:
            return plugins.call(factory, key, **args)
        except InputError as error:
            raise _reworded(error, key) from error


def _reworded(error: InputError, key: str) -> InputError:
    """albumentations' complaint about a value, without pydantic's codes and links."""
    cause = error.__cause__ and error.__cause__.__cause__
    if not isinstance(cause, ValidationError):
        return error
    first = cause.errors()[0]
    place = f"{key}.args.{first['loc'][0]}" if first["loc"] else key
    return InputError(f"{place}: {first['msg'].removeprefix('Value error, ')}.", error.remedy)


@contextmanager
def _seeded_globals(seed: int) -> Iterator[None]:
    """Plug-ins tend to draw from the global generators."""
    before = global_random.getstate(), np.random.get_state()
    global_random.seed(seed + 2**32)
    np.random.seed(seed)
    try:
        yield
    finally:
        global_random.setstate(before[0])
        np.random.set_state(before[1])
