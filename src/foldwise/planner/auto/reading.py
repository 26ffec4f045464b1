"""The keys that say how to read masks, arrays and series, where the config is silent and the files tell."""

from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from foldwise.config.images import HookedImages, ImageOptions
from foldwise.core.errors import InputError
from foldwise.core.masks import Order
from foldwise.data.competition import Competition
from foldwise.data.readers import ImageFiles, UnreadableImage, as_picture
from foldwise.data.readers.assembly import FULL_SIZE
from foldwise.data.readers.reader import reader_for
from foldwise.data.readers.source import Source
from foldwise.data.readers.values import Values

_ARRAYS, _MASKS, _LARGEST_MASK = 12, 200, 1 << 24
_MOST_CHANNELS = 16
_MIDDLES, _HELD = (0.5, 0.625, 0.75, 0.875, 1.0), 0.985
"""Of what is not background, when a volume is cut to its middle."""
_SURE = 4.0
"""Standard errors."""


def spread(rows: np.ndarray, count: int) -> list[int]:
    return rows[:: max(-(-len(rows) // count), 1)].tolist()


def image_keys(files: ImageFiles, most_items: int) -> dict[str, Any]:
    """Keys under task.images. Whatever stays unclear is left to the usual error, which names the key."""
    options, source = files.options, files.sources[0]
    if isinstance(options, HookedImages) or options.files:
        return {}
    if not len(present := np.flatnonzero(source.sizes >= 0)):
        series = ImageFiles([source.folder], options.model_copy(update={"items": 1})).sources[0]
        counts = [len(series.names(row)) for row in spread(np.flatnonzero(series.sizes >= 0), _ARRAYS)]
        return {"items": min(int(np.median(counts)), most_items)} if counts else {}
    rows = spread(present, _ARRAYS)
    try:
        files.read(rows[0], 32)
    except InputError:
        decoded = [_decoded(source, row) for row in rows]
        if arrays := [each for each in decoded if isinstance(each, Values)]:
            return _array_keys(arrays, options, most_items)
    return {}


def _decoded(source: Source, row: int) -> np.ndarray | Values | None:
    try:
        data = source.fetch(row)
        return reader_for(data).decode(data, FULL_SIZE, source.options)
    except Exception:  # Packing will name the file and the cause.
        return None


def _array_keys(found: list[Values], options: ImageOptions, most_items: int) -> dict[str, Any]:
    arrays = [each.array if each.axes or options.axes else each.array.squeeze() for each in found]
    first, keys = arrays[0], dict[str, Any]()
    if not (axes := found[0].axes or options.axes) and first.ndim in (3, 4):
        keys["axes"] = list(axes := _axes(first.shape))
    sizes = dict(zip(axes, first.shape, strict=False))
    keys["channels"] = sizes.get("channel", 1)
    if first.dtype.name not in ("uint8", "bool"):
        keys["dtype"] = first.dtype.name if first.dtype.itemsize == 2 else "float32"
    if sizes.get("item", 1) > 1:
        middle = _middle(arrays, [at for at, name in enumerate(axes) if name != "channel"])
        keys |= {"middle": middle} if middle < 1 else {}
        keys["items"] = min(max(round(sizes["item"] * keys.get("middle", 1)), 2), most_items)
    return keys


def _axes(shape: tuple[int, ...]) -> tuple[str, ...]:
    """Channels are the short axis at either end. Slices lie along the axis that differs, or the first."""
    names = dict[int, str]()
    if len(shape) == 4 or min(shape[0], shape[-1]) <= min(_MOST_CHANNELS, shape[1] - 1):
        names[min((len(shape) - 1, 0, *[1] * (len(shape) == 4)), key=shape.__getitem__)] = "channel"
    if len(rest := [at for at in range(len(shape)) if at not in names]) == 3:
        names[rest[2] if shape[rest[0]] == shape[rest[1]] != shape[rest[2]] else rest[0]] = "item"
    plane = iter("yx")
    return tuple(names.get(at) or next(plane) for at in range(len(shape)))


def _middle(volumes: list[np.ndarray], axes: list[int]) -> float:
    """The least share of each side that holds nearly all that differs from the corner."""
    filled = [volume != volume.flat[0] for volume in volumes if volume.ndim > max(axes)]

    def held(share: float, volume: np.ndarray) -> float:
        cuts = [int(side * (1 - share) / 2) * (at in axes) for at, side in enumerate(volume.shape)]
        inside = volume[tuple(slice(cut, side - cut) for cut, side in zip(cuts, volume.shape, strict=True))]
        return float(inside.sum() / volume.sum()) if volume.any() else 1.0

    return next(share for share in _MIDDLES if np.mean([held(share, each) for each in filled]) >= _HELD)


def mask_order(competition: Competition, files: ImageFiles) -> Order:
    """The reading under which the masks are not stripes, or else have their outlines on the images' edges."""
    masks = competition.labels.masks
    assert masks is not None
    drawn = {row: max(masks[row], key=lambda mask: mask.area) for row in competition.train}
    rows = [row for row, m in drawn.items() if 0 < float(m) < 1 and m.shape[0] * m.shape[1] <= _LARGEST_MASK]
    orders: tuple[Order, ...] = ("columns", "rows")
    lengths, leads = np.zeros(2), []
    rows = spread(np.array(rows, np.int64), _MASKS)
    for row, edges in zip(rows, files.map(lambda _, image: _edges(image), rows, 256), strict=True):
        if isinstance(edges, UnreadableImage):
            continue
        lines = [_edges(replace(drawn[row], order=order).pixels()) > 0 for order in orders]
        lengths += [line.sum() for line in lines]
        edges = cv2.resize(edges, lines[0].shape[::-1])
        leads.append((edges[lines[0]].mean() - edges[lines[1]].mean()) / (edges.mean() + 1e-6))
    if lengths.max() > 2 * lengths.min():
        return orders[lengths.argmin()]
    if len(leads) >= 10 and abs(np.mean(leads)) * np.sqrt(len(leads)) > _SURE * np.std(leads):
        return orders[bool(np.mean(leads) < 0)]
    raise InputError(
        "The images do not show whether the masks' runs go down the columns or along the rows.",
        "Look it up on the competition's evaluation page, and set task.masks.order to columns or rows.",
    )


def _edges(image: np.ndarray) -> np.ndarray:
    grey = image.astype(np.float32) if image.dtype == bool else as_picture(image).mean(2, np.float32)
    return np.hypot(cv2.Sobel(grey, cv2.CV_32F, 1, 0), cv2.Sobel(grey, cv2.CV_32F, 0, 1))
