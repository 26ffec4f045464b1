"""From a timm encoder's feature maps to a mask for each class, by segmentation-models-pytorch's decoders."""

import importlib
import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from foldwise.config.section import Spec
from foldwise.core import plugins
from foldwise.core.errors import InputError

KEY = "model.decoder"
Built = tuple[nn.Module, int]
"""A decoder, and the channels that it gives."""


def _library(decoder: str) -> Any:
    return importlib.import_module(f"segmentation_models_pytorch.decoders.{decoder}.decoder")


def unet(channels: list[int], width: int = 16, attention: str | None = None, stride: int = 1) -> Built:
    """It stops at `stride`, with `width` channels. The finest levels take the most time and add the least."""
    strides = [1 << level for level in range(len(channels) - 1)]
    if stride not in strides:
        raise ValueError(f"with this encoder, stride must be one of {strides}")
    widths = [width * each // int(stride) for each in reversed(strides) if each >= stride]
    return _library("unet").UnetDecoder(channels, widths, len(widths), attention_type=attention), width


def unet_plus_plus(channels: list[int], width: int = 16, attention: str | None = None) -> Built:
    widths = [width << level for level in reversed(range(len(channels) - 1))]
    kind = _library("unetplusplus").UnetPlusPlusDecoder
    return kind(channels, widths, len(widths), attention_type=attention), width


def fpn(channels: list[int], width: int = 128, dropout: float = 0.2) -> Built:
    return _library("fpn").FPNDecoder(channels, len(channels) - 1, 2 * width, width, dropout), width


def deeplabv3_plus(channels: list[int], width: int = 256, dropout: float = 0.5) -> Built:
    kind = _library("deeplabv3").DeepLabV3PlusDecoder
    return kind(channels, len(channels) - 1, width, (6, 12, 18), 16, True, dropout), width


_DECODERS: dict[str, Callable[..., Built]] = {
    "unet": unet,
    "unet++": unet_plus_plus,
    "fpn": fpn,
    "deeplabv3+": deeplabv3_plus,
}


class MaskHead(nn.Module):
    """It gives (rows, classes, height, width) logits, and then perhaps (rows, classes) of presence."""

    def __init__(self, encoder: Any, decoder: Spec, classes: int, presence: bool) -> None:
        super().__init__()
        self._channels_last = getattr(encoder, "output_fmt", None) == "NHWC"
        self._given, widths = encoder.feature_info.reduction(), encoder.feature_info.channels()
        # A ViT's maps all have one stride, so they are spread over a pyramid's.
        is_flat = len(set(self._given)) == 1
        depth = 5 if is_flat else min(round(math.log2(max(self._given))), 5)
        self._strides = [1 << level for level in range(1, depth + 1)]
        self._sources = [max(len(widths) - depth + level, 0) for level in range(depth)]
        if not is_flat:
            self._sources = [_nearest(self._given, stride) for stride in self._strides]
        if decoder.name == "deeplabv3+":
            self._strides[-1] = min(self._strides[-1], 16)
        self._has_half = 2 in self._given
        channels = [0, *(widths[source] for source in self._sources)]
        channels[1] *= self._has_half
        factory = plugins.resolve(decoder.name, _DECODERS, KEY)
        self.decoder, width = plugins.call(factory, KEY, channels, **decoder.args)
        self.masks = nn.Conv2d(width, classes, 3, padding=1)
        self.presence = nn.Linear(2 * channels[-1], classes) if presence else None

    def forward(self, maps: Sequence[Tensor], images: Tensor) -> list[Tensor]:
        size = images.shape[-2:]
        with _ResamplingByProducts() if images.device.type == "xla" else nullcontext():
            pyramid = self._pyramid(maps, size)
            logits = self.masks(self.decoder([images, *pyramid])).float()
            if logits.shape[-2:] != size:
                logits = functional.interpolate(logits, size, mode="bilinear")
        if not self.presence:
            return [logits]
        return [logits, self.presence(torch.cat([pyramid[-1].mean((2, 3)), pyramid[-1].amax((2, 3))], 1))]

    def pooled(self, maps: Sequence[Tensor]) -> Tensor:
        return maps[-1].mean((1, 2) if self._channels_last else (2, 3))

    def _pyramid(self, maps: Sequence[Tensor], size: Sequence[int]) -> list[Tensor]:
        pyramid = []
        for stride, source in zip(self._strides, self._sources, strict=True):
            found = maps[source].permute(0, 3, 1, 2) if self._channels_last else maps[source]
            wanted = [-(-side // stride) for side in size]
            if stride == 2 and not self._has_half:
                found = found.new_zeros(len(found), 0, *wanted)
            elif list(found.shape[-2:]) != wanted:
                found = functional.interpolate(found, wanted, mode="bilinear")
            pyramid.append(found)
        return pyramid


def _nearest(strides: Sequence[int], wanted: int) -> int:
    """The deepest of the maps whose stride is closest."""
    return min(reversed(range(len(strides))), key=lambda at: abs(math.log2(strides[at] / wanted)))


class OwnMasks(nn.Module):
    """For a plug-in, which gives its masks' logits itself."""

    def __init__(self, classes: int) -> None:
        super().__init__()
        self._classes = classes

    def forward(self, logits: Tensor, images: Tensor) -> list[Tensor]:
        if getattr(logits, "shape", None) != (wanted := (len(images), self._classes, *images.shape[-2:])):
            found = tuple(logits.shape) if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
            raise InputError(f"model: the plug-in returns {found}.", f"Return logits of the shape {wanted}.")
        return [logits]

    def pooled(self, logits: Tensor) -> Tensor:
        return logits.mean((2, 3))


def gated(logits: Tensor, presence: Tensor) -> Tensor:
    """The logits of the product of the two probabilities."""
    presence = presence.float()[..., None, None]
    return -torch.stack([-logits, -presence.expand_as(logits), -logits - presence]).logsumexp(0)


class _ResamplingByProducts(TorchFunctionMode):
    """torch_xla runs some of `interpolate` on the host. Two matrix products give the same on the device."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return (_resampled if function is functional.interpolate else function)(*args, **kwargs or {})


def _resampled(
    maps: Tensor,
    size: Sequence[int] | None = None,
    scale_factor: float | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    **_: Any,
) -> Tensor:
    def matrix(old: int, new: int) -> Tensor:
        sources, places = (torch.arange(n, device=maps.device, dtype=torch.float32) for n in (old, new))
        if mode == "nearest":
            places = (places * old / new + 1e-4).floor()
        elif align_corners:
            places = places * ((old - 1) / max(new - 1, 1))
        else:
            places = ((places + 0.5) * (old / new) - 0.5).clamp(0, old - 1)
        return (1 - (places[:, None] - sources).abs()).clamp(min=0).to(maps.dtype)

    height, width = size or [int(side * (scale_factor or 1)) for side in maps.shape[-2:]]
    return matrix(maps.shape[-2], height) @ maps @ matrix(maps.shape[-1], width).T
