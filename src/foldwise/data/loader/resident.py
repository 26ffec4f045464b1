"""Training batches from shards that stay on the device. Workers only draw each image's geometry."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor

from foldwise.data.augment import Pipeline
from foldwise.data.augment.frame import Warp
from foldwise.data.augment.host import HostStep
from foldwise.data.batch import Batch
from foldwise.data.loader.loader import Loader
from foldwise.data.shards import ShardSet
from foldwise.device.base import Device

_FAR = 1 << 24


class ResidentShards:
    """Every image's pixels, back to back in one tensor."""

    def __init__(self, shards: ShardSet, device: Device) -> None:
        self._device, channels = device, shards.index.stored.channels
        sizes = np.array([shards.stored_bytes(row) // channels for row in range(len(shards))])
        self._starts = np.cumsum(sizes) - sizes
        self._pixels = torch.empty((sizes.sum(), channels), dtype=torch.uint8, device=device.target)
        for row in np.flatnonzero(sizes).tolist():
            place = self._pixels[self._starts[row] :][: sizes[row]]
            place.copy_(torch.tensor(shards.image(row)).flatten(0, 1))

    @staticmethod
    def suits(shards: ShardSet, pipeline: Pipeline, device: Device) -> bool:
        spec = pipeline.spec
        is_plain = shards.storage == "raw" and spec.dtype is np.uint8 and spec.items == 1
        paints = pipeline.effects and not (pipeline.effect_columns and device.is_accelerator)
        needs_host = paints or any(isinstance(step, HostStep) for step in pipeline.steps)
        return is_plain and not needs_host and shards.nbytes <= device.room_for_shards()

    def rendered(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        put, resample = self._device.put_rows, self._device.fuse(warped, dynamic=True)
        for batch in batches:
            assert batch.warps is not None
            warps = Warp(*batch.warps.T)
            windows, numbers = _arguments(warps, self._starts[batch.rows])
            images = resample(self._pixels, put(windows), put(numbers), *batch.images.shape[1:3])
            if len(on_host := np.flatnonzero(warps.height == 0)):
                images[put(on_host)] = put(batch.images[on_host])
            yield replace(batch, images=images, warps=None)


class ResidentLoader(Loader):
    """Its training batches' images are already on the device."""

    leaves_warps = True
    resident: Callable[[], ResidentShards]

    def train(self, *arguments: Any, **options: Any) -> Iterator[Batch]:
        return self.resident().rendered(super().train(*arguments, **options))


def warped(pixels: Tensor, windows: Tensor, numbers: Tensor, height: int, width: int) -> Tensor:
    """OpenCV's bilinear warpAffine, for images of any sizes at once. Returns uint8 (B, height, width, C)."""
    start, stride, *axes = windows[:, :, None, None].unbind(1)
    xx, xy, x0, yx, yy, y0, has_fill = numbers[:, :7, None, None].unbind(1)
    fill = numbers[:, None, None, 7:].expand(-1, -1, -1, 3)
    fill = fill if pixels.shape[1] == 3 else fill[..., :1]
    y = torch.arange(height, device=pixels.device, dtype=torch.float32)[:, None]
    x = torch.arange(width, device=pixels.device, dtype=torch.float32)
    columns = _neighbours(xx * x + xy * y + x0, has_fill, *axes[:4])
    rows = _neighbours(yx * x + yy * y + y0, has_fill, *axes[4:])
    total = fill
    for row, down in rows:
        for column, across in columns:
            total = total + (down * across)[..., None] * (pixels[start + row * stride + column] - fill)
    return (total + 0.5).to(torch.uint8)


def _neighbours(
    place: Tensor, has_fill: Tensor, side: Tensor, reach: Tensor, period: Tensor, mirror: Tensor
) -> list[tuple[Tensor, Tensor]]:
    """Along one axis, the two pixels around `place` and their weights. Where the fill shows, that is 0."""
    low, found = place.floor(), []
    for index, weight in ((low.int(), 1 - (place - low)), (low.int() + 1, place - low)):
        is_filled = ((index < 0) | (index >= side)) & (has_fill > 0)
        index = index.clamp(-reach, side - 1 + reach) % period
        found.append((torch.where(index < side, index, mirror - index), weight * ~is_filled))
    return found


def _arguments(warps: Warp, starts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For `warped`. A row that the host has rendered reads the first pixel, and is then overwritten."""
    mode, on_device = np.asarray(warps.border), np.asarray(warps.height) > 0
    windows = [(starts + warps.start) * on_device, warps.stride]
    for side in np.maximum([warps.width, warps.height], 1):
        # Every border is one formula: clamp to within `reach`, wrap at `period`, and mirror what is beyond.
        reach = np.where(np.isin(mode, (cv2.BORDER_CONSTANT, cv2.BORDER_REPLICATE)), 0, _FAR)
        mirrors = [mode == cv2.BORDER_REFLECT, mode == cv2.BORDER_REFLECT_101]
        period = np.select(mirrors, [2 * side, np.maximum(2 * side - 2, 1)], side)
        windows += [side, reach, period, period - mirrors[0]]
    matrix, fill = warps[5:11], warps[11:]
    numbers = np.column_stack([*matrix, mode == cv2.BORDER_CONSTANT, *fill])
    return np.column_stack(windows).astype(np.int64), numbers.astype(np.float32)
