"""A row of several slices, tiles or images: a 2D backbone's features pooled over them, or a 3D backbone."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from foldwise.config.input import InputSpec
from foldwise.core.errors import ModelError

_HIDDEN = 256
_RECURRENT = {"lstm": nn.LSTM, "gru": nn.GRU}
_SLIDING = (nn.Conv2d, nn.MaxPool2d, nn.AvgPool2d)


class ItemPooling(nn.Module):
    """From (rows, items, features) to (rows, `width`). Only a recurrent layer knows the items' order."""

    def __init__(self, kind: str, features: int) -> None:
        super().__init__()
        self.kind, self.width, hidden = kind, features, min(features, _HIDDEN)
        self.recurrent = self.attention = None
        if kind in _RECURRENT:
            self.recurrent = _RECURRENT[kind](features, hidden, batch_first=True, bidirectional=True)
            self.width = 2 * hidden
        if kind not in ("mean", "max"):
            self.attention = nn.Sequential(
                nn.Linear(self.width, hidden), nn.Tanh(), nn.Linear(hidden, 1, False)
            )

    def forward(self, features: Tensor) -> Tensor:
        features = features.float()
        with torch.autocast(features.device.type, enabled=False):
            if self.recurrent:
                features = self.recurrent(features)[0]
            if self.attention:
                return (self.attention(features).softmax(1) * features).sum(1)
        return features.amax(1) if self.kind == "max" else features.mean(1)


def as_volume(images: Tensor, *, tall: bool) -> Tensor:
    """(B, D, C, H, W) as a 3D plug-in takes it, (B, C, D, H, W), or `tall`, as an inflated backbone does."""
    volume = images.transpose(1, 2)
    return volume.flatten(2, 3) if tall else volume


def inflate(backbone: nn.Module, spec: InputSpec, name: str, *, pretrained: bool) -> None:
    """Give a 2D network's convolutions and pools a depth, in place.

    Volumes pass through it as (B, C, D * H, W), the slices one below another. So its norms, gates and global
    pooling are their own 3D versions as they stand.
    """
    for path, height in _input_heights(backbone, spec).items():
        layer: Any = backbone.get_submodule(path)
        if {*_pair(layer.kernel_size), *_pair(layer.stride)} == {1}:
            continue
        if type(layer) not in _SLIDING:
            raise ModelError(
                f"model.items: {name} has a {type(layer).__name__}, which has no 3D form.",
                "Take a plain convolutional network, such as resnet18 or efficientnet_b0, or a 3D plug-in.",
            )
        deep = _Conv(layer, height, pretrained) if isinstance(layer, nn.Conv2d) else _Pool(layer, height)
        backbone.set_submodule(path, deep)


def is_inflated(weights: dict[str, Tensor]) -> bool:
    return any(key.endswith(".weight3d") for key in weights)


class _Conv(nn.Module):
    def __init__(self, flat: nn.Conv2d, height: int, pretrained: bool) -> None:
        super().__init__()
        self.height, self.depth, self.groups, self.bias = height, flat.kernel_size[0], flat.groups, flat.bias
        self.stride, self.padding, self.dilation = (
            (pair[0], *pair) for pair in map(_pair, (flat.stride, flat.padding, flat.dilation))
        )
        # Kept in four dimensions, as the channels-last layout of a GPU needs. A pretrained network gives a
        # volume of equal slices what it gave one of them.
        weight = flat.weight.detach().repeat(1, 1, self.depth, 1)
        fresh = torch.randn_like(weight) * weight.std() / math.sqrt(self.depth)
        self.weight3d = nn.Parameter(weight / self.depth if pretrained else fresh)

    def forward(self, tall: Tensor) -> Tensor:
        volume = _at_least(tall.unflatten(2, (-1, self.height)), self.depth - 2 * self.padding[0])
        weight = self.weight3d.unflatten(2, (self.depth, -1))
        geometry = self.stride, self.padding, self.dilation
        return functional.conv3d(volume, weight, self.bias, *geometry, self.groups).flatten(2, 3)


class _Pool(nn.Module):
    """Each slice as before, and then through the slices: the same as pooling in 3D."""

    def __init__(self, flat: nn.MaxPool2d | nn.AvgPool2d, height: int) -> None:
        super().__init__()
        size, stride, padding = (_pair(each)[0] for each in (flat.kernel_size, flat.stride, flat.padding))
        self.flat, self.height, self.least = flat, height, size - 2 * padding
        self.through = type(flat)((size, 1), (stride, 1), (padding, 0), ceil_mode=flat.ceil_mode)
        if isinstance(flat, nn.AvgPool2d):
            self.through.count_include_pad = flat.count_include_pad

    def forward(self, tall: Tensor) -> Tensor:
        rows, channels, _, width = tall.shape
        slices = self.flat(tall.reshape(rows, -1, self.height, width))
        columns = _at_least(slices.flatten(2).unflatten(1, (channels, -1)), self.least)
        return self.through(columns).reshape(rows, channels, -1, slices.shape[-1])


def _at_least(volume: Tensor, depth: int) -> Tensor:
    """A few slices run out before the height and width do. The last one is then repeated."""
    missing = depth - volume.shape[2]
    return torch.cat([volume, *[volume[:, :, -1:]] * missing], 2) if missing > 0 else volume


def _input_heights(backbone: nn.Module, spec: InputSpec) -> dict[str, int]:
    """Of one slice, where it enters each convolution and pool."""
    paths = {layer: path for path, layer in backbone.named_modules() if isinstance(layer, _SLIDING)}
    heights: dict[str, int] = {}

    def note(layer: Any, inputs: tuple[Tensor, ...]) -> None:
        heights[paths[layer]] = inputs[0].shape[-2]

    hooks = [layer.register_forward_pre_hook(note) for layer in paths]
    with torch.no_grad():
        backbone.eval()(torch.zeros(1, *spec.network_shape[-3:]))
    for hook in hooks:
        hook.remove()
    return heights


def _pair(value: Any) -> tuple[int, ...]:
    return tuple(value) if isinstance(value, tuple | list) else (value, value)
