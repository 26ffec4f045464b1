"""The views of test-time augmentation: crops, cut on the host, times flips, made on the device."""

from __future__ import annotations

from itertools import compress
from typing import TYPE_CHECKING, NamedTuple

from foldwise.config.training import PredictConfig
from foldwise.data.batch import Crop

if TYPE_CHECKING:
    import numpy as np
    from torch import Tensor

_MOVES = ("hflip", "vflip", "transpose")
_FLIP_COUNTS = {"none": 1, "hflip": 2, "flips": 4, "dihedral": 8}
_CORNERS = ((0.0, 0.0), (1.0, 0.0), (0.0, 1.0), (1.0, 1.0))


class Views(NamedTuple):
    """Each crop under each flip. The default is the plain view alone."""

    crops: tuple[Crop, ...] = (Crop(),)
    flips: tuple[int, ...] = (0,)
    """Each is a number whose bits choose among `_MOVES`."""

    @classmethod
    def of(cls, config: PredictConfig) -> Views:
        places = ((0.5, 0.5), *(_CORNERS if config.crops == "five" else ()))
        crops = tuple(Crop(scale, x, y) for scale in dict.fromkeys(config.scales) for x, y in places)
        return cls(crops, tuple(range(_FLIP_COUNTS[config.tta])))

    @property
    def names(self) -> list[str]:
        moves = ["+".join(compress(_MOVES, bits(flip))) for flip in self.flips]
        cuts = ["" if crop == Crop() else "{:g} at ({:g}, {:g})".format(*crop) for crop in self.crops]
        return [f"{cut} {move}".strip() or "plain" for cut in cuts for move in moves]


def bits(flip: int) -> list[bool]:
    return [bool(flip >> place & 1) for place in range(len(_MOVES))]


def turned_back(maps: np.ndarray, flip: int) -> np.ndarray:
    """Undo `flipped` for (..., H, W) maps."""
    mirrored, upside_down, transposed = bits(flip)
    maps = maps.swapaxes(-2, -1) if transposed else maps
    return maps[..., :: -1 if upside_down else 1, :: -1 if mirrored else 1]


def flipped(images: Tensor, moves: Tensor) -> Tensor:
    """Apply `bits(flip)` to (..., H, W, C) images. As a tensor, it lets one graph serve all eight."""
    images = images.flip(-2).where(moves[0], images)
    images = images.flip(-3).where(moves[1], images)
    if images.shape[-3] == images.shape[-2]:  # The config refuses transposes of any other shape.
        images = images.transpose(-3, -2).where(moves[2], images)
    return images.contiguous()
