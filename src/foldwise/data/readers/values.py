"""From an array as a file holds it to the items, channels and type that task.images asks for."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from foldwise.config.images import ImageOptions
from foldwise.core.errors import InputError
from foldwise.data.readers import pixels
from foldwise.data.readers.slices import sampled

AXES = ("item", "y", "x", "channel")
_MOST_GUESSED_CHANNELS = 16


class UnreadableImage(InputError):
    """One image is missing or cannot be decoded. The others may be fine."""

    def __init__(self, problem: str, remedy: str = "") -> None:
        super().__init__(problem, remedy or "Replace the file, or set task.on_missing=skip.")


class KeyNeeded(InputError):
    """A sound file that the config does not say enough about. It stops the work: the rest are alike."""


class Values(NamedTuple):
    """A file's own values."""

    array: np.ndarray
    axes: tuple[str, ...] = ()
    """Empty where the format does not say."""
    are_chosen: bool = False
    """Whether the items are already those to take."""


class Stack(NamedTuple):
    pixels: np.ndarray
    """(items, height, width, channels)"""
    filled: int = 0
    """How many values were NaN or infinite."""


def conform(decoded: np.ndarray | Values, size: int, options: ImageOptions) -> Stack:
    """What a Reader decoded, with the shorter side at most `size`. A bare array is an 8-bit picture."""
    if isinstance(decoded, np.ndarray):
        picture = pixels.as_rgb(pixels.shrink(_middle(decoded, options.middle), size))
        if options.channels == 1:
            picture = cv2.cvtColor(picture, cv2.COLOR_RGB2GRAY)[..., None]
        return Stack(_with_channels(picture[None], options))
    array = _arranged(decoded, options)
    if len(array) > 1 and not decoded.are_chosen:
        array = array[sampled(np.ones(len(array)), _items(array, options), options.middle)]
    array, filled = _finite(_middle(array, options.middle))
    array = pixels.shrink(_in_type(array, options), size)
    return Stack(np.ascontiguousarray(_with_channels(array, options)), filled)


def exactly(array: np.ndarray, dtype: str) -> np.ndarray | None:
    """`array` in `dtype`, unless that would change more than a float's last digits."""
    if np.can_cast(array.dtype, dtype):
        return array.astype(dtype, copy=False)
    with np.errstate(all="ignore"):
        cast = array.astype(dtype)
    same = np.isfinite(cast) == np.isfinite(array) if cast.dtype.kind == "f" else cast == array
    has_vanished = cast.dtype.kind == "f" and 0 < np.abs(array).max() < np.finfo(cast.dtype).tiny
    return cast if same.all() and not has_vanished else None


def _arranged(values: Values, options: ImageOptions) -> np.ndarray:
    array = values.array
    if array.dtype.kind not in "buif" or not array.size:
        raise UnreadableImage(f"it holds {array.dtype} {array.shape}, and not an array of numbers")
    if array.ndim == 1:
        array = _unflattened(array, options)
    axes = values.axes or options.axes
    if len(axes) != array.ndim and not values.axes:
        array = array.squeeze() if array.squeeze().ndim >= max(len(axes), 2) else array
        axes = axes or _guessed_axes(array.shape, options)
    if len(axes) != array.ndim:
        raise UnreadableImage(f"it has the shape {array.shape}, and task.images.axes names {len(axes)} axes")
    array = array.transpose([axes.index(name) for name in AXES if name in axes])
    return np.expand_dims(array, [place for place, name in enumerate(AXES) if name not in axes])


def _unflattened(row: np.ndarray, options: ImageOptions) -> np.ndarray:
    shape = options.shape or (math.isqrt(len(row)),) * 2
    if math.prod(shape) != len(row):
        raise KeyNeeded(
            f"it is a flat row of {len(row):,} values, which do not fill {' x '.join(map(str, shape))}",
            "Set task.images.shape to [height, width].",
        )
    return row.reshape(shape)


def _guessed_axes(shape: tuple[int, ...], options: ImageOptions) -> tuple[str, ...]:
    """Only where there is one way to read them."""
    if len(shape) == 2:
        return "y", "x"
    first, last = ("channel", "y", "x"), ("y", "x", "channel")
    if len(shape) == 3 and (shape[0] == options.stored.channels) != (shape[2] == options.stored.channels):
        return first if shape[0] == options.stored.channels else last
    example: tuple[str, ...] = first if shape[0] <= shape[-1] else last
    if len(shape) > 3:
        example = ("item", *(first if shape[1] <= shape[-1] else last))
    elif options.items or min(shape) > _MOST_GUESSED_CHANNELS:
        example = ("item", "y", "x")
    raise KeyNeeded(
        f"it is an array of shape {shape}, and it is not clear which axis holds the "
        + ("slices" if "item" in example else "channels"),
        f"Set task.images.axes, for example to [{', '.join(example)}].",
    )


def _items(array: np.ndarray, options: ImageOptions) -> int:
    if not options.items:
        raise KeyNeeded(f"it holds {len(array):,} slices", "Set task.images.items to how many are taken.")
    return options.items


def _middle(image: np.ndarray, share: float) -> np.ndarray:
    sides = [(side, int(side * (1 - share) / 2)) for side in pixels.plane_of(image)]
    return image[(*[slice(None)] * (image.ndim == 4), *(slice(cut, side - cut) for side, cut in sides))]


def _finite(array: np.ndarray) -> tuple[np.ndarray, int]:
    """NaN and -inf take the lowest finite value of their channel, +inf the highest; 0 if it has none."""
    if array.dtype.kind != "f" or (sound := np.isfinite(array)).all():
        return array, 0
    ends = (np.where(sound, array, np.inf).min((0, 1, 2)), np.where(sound, array, -np.inf).max((0, 1, 2)))
    low, high = (np.nan_to_num(end, posinf=0, neginf=0) for end in ends)
    return np.where(sound, array, np.where(array > 0, high, low)), int((~sound).sum())


def _in_type(array: np.ndarray, options: ImageOptions) -> np.ndarray:
    if options.windows and array.dtype != np.uint8:
        planes = [item[..., 0] if item.shape[2] == 1 else item for item in array]
        return np.stack([np.atleast_3d(pixels.windowed(plane, options.windows)) for plane in planes])
    if array.dtype == bool and not options.dtype:
        return array * np.uint8(255)
    # Unasked, floats are never taken for bytes: that one image's values are whole would be luck.
    is_deep = not options.dtype and (array.dtype.kind == "f" or array.dtype.itemsize == 2)
    if not is_deep and (cast := exactly(array, options.stored.dtype)) is not None:
        return cast
    found = f"it holds {array.dtype} values from {array.min():g} to {array.max():g}"
    better = array.dtype.name if array.dtype.itemsize == 2 else "float32"
    if options.dtype:
        raise UnreadableImage(f"{found}, which task.images.dtype={options.dtype} cannot hold ({better} can)")
    channels = "" if array.shape[3] in (1, options.stored.channels) else f", channels: {array.shape[3]}"
    raise KeyNeeded(found, f"To keep them, set task.images to {{dtype: {better}{channels}}}.")


def _with_channels(array: np.ndarray, options: ImageOptions) -> np.ndarray:
    found, wanted = array.shape[3], options.stored.channels
    if found == wanted:
        return array
    if (found, wanted) == (1, 3):
        return array.repeat(3, axis=3)
    if options.channels:
        raise UnreadableImage(f"it has {found} channels, where task.images.channels asks it for {wanted}")
    raise KeyNeeded(f"it has {found} channels", f"Set task.images.channels={found}.")
