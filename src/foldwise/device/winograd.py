"""3x3 convolutions on a CPU with a quarter of the multiplications, by F(4x4, 3x3) of Lavin and Gray (2016).

A tile of 6x6 pixels and the kernel are each taken to 36 points, where convolving is one matrix product a
point. The way there and back is a sparse matrix over the pixels, which also does the padding and the tiling.
"""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

_TILE, _REACH = 4, 6
_POINTS = (0, 0.625, -0.625, 1.5, -1.5)
"""And infinity. Pairs of opposite sign keep the matrices sparse, and these round less than 1 and 2."""
_FEWEST_CHANNELS, _FEWEST_TILES = 128, 16
"""Below these, moving the pixels or the kernels costs more than the multiplications that it saves."""
_MOST_TILES = 8192
"""Of a batch. The sparse matrices take 13 kB for each."""


def use_winograd(network: nn.Module) -> None:
    """Change, in place, each layer that may gain. Its results then differ only by rounding."""
    for layer in network.modules():
        if (
            type(layer) is nn.Conv2d
            and (layer.kernel_size, layer.groups, layer.padding_mode) == ((3, 3), 1, "zeros")
            and layer.stride == layer.padding == layer.dilation == (1, 1)
            and min(layer.in_channels, layer.out_channels) >= _FEWEST_CHANNELS
        ):
            layer.__class__ = WinogradConv2d


class WinogradConv2d(nn.Conv2d):
    _kept: tuple[tuple[int, int], Tensor, Tensor] | None = None
    """While it predicts: which state of the weights, the weights, and those at the points."""

    def forward(self, images: Tensor) -> Tensor:
        if torch.is_grad_enabled():
            self._kept = None
        if not self._gains(images):
            return super().forward(images)
        inward, outward = _transforms(len(images), *images.shape[2:])
        products = _Product.apply(_ToPoints.apply(images, inward), self._kernels())
        pixels = _ToPixels.apply(products, outward)
        return pixels if self.bias is None else pixels.add_(self.bias[:, None, None])

    def _gains(self, images: Tensor) -> bool:
        if images.ndim != 4 or images.dtype != torch.float32 or torch.is_autocast_enabled("cpu"):
            return False
        rows, _, height, width = images.shape
        tiles = rows * math.ceil(height / _TILE) * math.ceil(width / _TILE)
        return min(height, width) > 1 and _FEWEST_TILES <= tiles <= _MOST_TILES

    def _kernels(self) -> Tensor:
        """(points, outputs, channels)."""
        weight = self.weight
        state = weight.data_ptr(), weight._version
        if self._kept and self._kept[0] == state:
            return self._kept[2]
        kernels = (_KERNEL @ weight.permute(2, 3, 0, 1).reshape(9, -1)).view(-1, *weight.shape[:2])
        if not torch.is_grad_enabled():  # The weights are held so that no others can get their address.
            self._kept = state, weight.detach(), kernels
        return kernels


class _Product(torch.autograd.Function):
    """`tiles @ kernels.mT`, for which autograd would make a transposed copy of the kernels' gradient."""

    @staticmethod
    def forward(context: Any, tiles: Tensor, kernels: Tensor) -> Tensor:
        context.save_for_backward(tiles, kernels)
        return tiles @ kernels.mT

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        (tiles, kernels), needs = context.saved_tensors, context.needs_input_grad
        return gradient @ kernels if needs[0] else None, gradient.mT @ tiles if needs[1] else None


class _Sums(NamedTuple):
    """A sparse matrix in the form of `embedding_bag`, which is torch's quickest product with one."""

    columns: Tensor
    starts: Tensor
    values: Tensor

    @classmethod
    def of(cls, matrix: sparse.sparray) -> "_Sums":
        matrix = sparse.csr_array(matrix, dtype=np.float32)
        columns, starts = (torch.from_numpy(x.astype(np.int32)) for x in (matrix.indices, matrix.indptr))
        return cls(columns, starts, torch.from_numpy(matrix.data))

    def __call__(self, rows: Tensor) -> Tensor:
        return torch.nn.functional.embedding_bag(
            self.columns,
            rows.detach().contiguous(),
            self.starts,
            mode="sum",
            per_sample_weights=self.values,
            include_last_offset=True,
        )


class _Transform(NamedTuple):
    """One matrix and its transpose, so that each is the other's gradient."""

    to_points: _Sums
    """Tile by tile, while a tile's pixels are in the cache."""
    to_pixels: _Sums
    """From point by point, as a batch of products comes."""
    shape: tuple[int, int, int]


class _ToPoints(torch.autograd.Function):
    """(rows, channels, height, width) to (points, tiles, channels)."""

    @staticmethod
    def forward(context: Any, images: Tensor, transform: _Transform) -> Tensor:
        context.transform, channels = transform, images.shape[1]
        points = transform.to_points(images.permute(0, 2, 3, 1).reshape(-1, channels))
        return points.view(-1, _REACH**2, channels).transpose(0, 1)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _ToPixels.apply(gradient, context.transform), None


class _ToPixels(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, points: Tensor, transform: _Transform) -> Tensor:
        context.transform = transform
        pixels = transform.to_pixels(points.flatten(0, 1))
        # Detached, since autograd lets no one change a view in place that a Function returns.
        return pixels.view(*transform.shape, -1).permute(0, 3, 1, 2).detach()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _ToPoints.apply(gradient, context.transform), None


def _powers(count: int) -> np.ndarray:
    """Evaluates a polynomial of `count` coefficients at each point."""
    return np.vstack([np.vander(_POINTS, count, increasing=True), np.eye(count)[-1]])


_KERNEL = torch.from_numpy(np.kron(_powers(3), _powers(3))).float()


@lru_cache(maxsize=16)
def _transforms(rows: int, height: int, width: int) -> tuple[_Transform, _Transform]:
    """For the input, whose tiles overlap and start in the padding, and for the output."""

    def along(side: int, block: np.ndarray, padding: int) -> sparse.csr_array:
        starts = range(0, side, _TILE)
        matrix = np.zeros((len(starts), _REACH, side + _REACH))
        for tile, start in zip(matrix, starts, strict=True):
            tile[:, start : start + block.shape[1]] = block
        return sparse.csr_array(matrix.reshape(-1, side + _REACH)[:, padding : padding + side])

    def transform(block: np.ndarray, padding: int) -> _Transform:
        down, across = along(height, block, padding), along(width, block, padding)
        whole = sparse.kron(sparse.eye_array(rows), sparse.kron(down, across, "csr"), "csr")
        order = np.arange(whole.shape[0]).reshape(-1, _REACH, across.shape[0] // _REACH, _REACH)
        by_tile, by_point = (whole[order.transpose(axes).ravel()] for axes in ((0, 2, 1, 3), (1, 3, 0, 2)))
        return _Transform(_Sums.of(by_tile), _Sums.of(by_point.T), (rows, height, width))

    return transform(np.linalg.inv(_powers(_REACH)).T.round(12), 1), transform(_powers(_TILE), 0)
