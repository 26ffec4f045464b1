"""3x3 convolutions on a CPU with a quarter of the multiplications. winograd.c does the arithmetic."""

import ctypes
import math
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.grad import conv2d_input, conv2d_weight

from foldwise.core import c_library

_TILE, _BLOCK, _CHANNELS_AT_ONCE = 4, 64, 32
"""As in winograd.c, where a thread's job is a block of tiles and a block of channels."""
_FEWEST_CHANNELS, _FEWEST_TILES = 64, 16
"""Below these, moving the pixels or the kernels costs more than the multiplications that it saves."""
_FEWEST_JOBS = 16
"""Of a weights' gradient. Where the channels give fewer, the tiles are summed in parts."""


def use_winograd(network: nn.Module) -> None:
    """Change, in place, each layer that may gain. Its results then differ only by rounding."""
    for layer in network.modules():
        if (
            type(layer) is nn.Conv2d
            and (layer.kernel_size, layer.groups, layer.padding_mode) == ((3, 3), 1, "zeros")
            and layer.stride == layer.padding == layer.dilation == (1, 1)
            and all(n >= _FEWEST_CHANNELS and n % _CHANNELS_AT_ONCE == 0 for n in layer.weight.shape[:2])
        ):
            layer.__class__ = WinogradConv2d


class WinogradConv2d(nn.Conv2d):
    def forward(self, images: Tensor) -> Tensor:
        if not self._gains(images):
            return super().forward(images)
        pixels = _Convolution.apply(images.contiguous(memory_format=torch.channels_last), self.weight)
        return pixels if self.bias is None else pixels.add_(self.bias[:, None, None])

    def _gains(self, images: Tensor) -> bool:
        return (
            images.ndim == 4
            and images.shape[1] == self.weight.shape[1]
            and images.dtype == self.weight.dtype == torch.float32
            and not torch.is_autocast_enabled("cpu")
            and min(images.shape[2:]) > 1
            and _tiles(images) >= _FEWEST_TILES
            # torch's own spreads over any number of threads, so it is taken if most would stand idle here.
            and 2 * _blocks(_tiles(images), len(self.weight)) >= torch.get_num_threads()
            and _library() is not None
        )


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, images: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(images, weight)
        # torch transposes a matrix four times as fast as it permutes four axes.
        by_output = weight.permute(0, 2, 3, 1).flatten(1).T.contiguous().view(3, 3, -1, len(weight))
        return _convolve(images, by_output.permute(2, 0, 1, 3).numpy())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (images, weight), needs = context.saved_tensors, context.needs_input_grad
        if torch.is_grad_enabled():  # Its own gradient is wanted too, which only torch's can give.
            return (
                conv2d_input(images.shape, weight, gradient, padding=1),
                conv2d_weight(images, weight.shape, gradient, padding=1),
            )
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        return (
            _convolve(gradient, _channels_last(weight)[:, ::-1, ::-1]) if needs[0] else None,
            _weight_gradient(images, gradient) if needs[1] else None,
        )


def _convolve(images: Tensor, kernels: np.ndarray) -> Tensor:
    out = _empty(len(images), kernels.shape[-1], *images.shape[2:])
    _call("convolve", _channels_last(images), kernels, _channels_last(out))
    return out


def _weight_gradient(images: Tensor, gradient: Tensor) -> Tensor:
    outputs, inputs = gradient.shape[1], images.shape[1]
    parts = min(math.ceil(_FEWEST_JOBS / _blocks(outputs, inputs)), _blocks(_tiles(images)))
    sums = _empty(parts * outputs, inputs, 3, 3)
    _call("weight_gradient", *map(_channels_last, (images, gradient, sums)))
    first, *others = sums.chunk(parts)
    return sum(others, first)


def _tiles(images: Tensor) -> int:
    rows, _, height, width = images.shape
    return rows * math.ceil(height / _TILE) * math.ceil(width / _TILE)


def _blocks(*sizes: int) -> int:
    return math.prod(math.ceil(size / _BLOCK) for size in sizes)


def _empty(*shape: int) -> Tensor:
    return torch.empty(shape, dtype=torch.float32, memory_format=torch.channels_last)


def _channels_last(tensor: Tensor) -> np.ndarray:
    return tensor.detach().permute(0, 2, 3, 1).contiguous().numpy()


class _Images(ctypes.Structure):
    _fields_ = (("values", ctypes.c_void_p), ("shape", ctypes.c_long * 4), ("strides", ctypes.c_long * 3))


def _call(name: str, *arrays: np.ndarray) -> None:
    function: Callable[..., None] = getattr(_library(), name)
    function(*(_Images(a.ctypes.data, a.shape, a.strides[:3]) for a in arrays), torch.get_num_threads())


@cache
def _library() -> ctypes.CDLL | None:
    """It runs on the threads of torch's own OpenMP."""
    return c_library.build(Path(__file__).with_suffix(".c"), "-fopenmp")
