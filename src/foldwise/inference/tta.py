"""The views of test-time augmentation: windows, cut on the host, times flips, made on the device."""

from __future__ import annotations

from typing import TYPE_CHECKING

from foldwise.config.training import PredictConfig

if TYPE_CHECKING:
    from torch import Tensor

_MOVES = ("hflip", "vflip", "transpose")
_FLIP_COUNTS = {"none": 1, "hflip": 2, "flips": 4, "dihedral": 8}
_CORNERS = ((0.0, 0.0), (1.0, 0.0), (0.0, 1.0), (1.0, 1.0))


def flips(config: PredictConfig) -> tuple[int, ...]:
    """Each flip is a number whose bits choose among `_MOVES`. The first, 0, changes nothing."""
    return tuple(range(_FLIP_COUNTS[config.tta]))


def windows(config: PredictConfig) -> tuple[tuple[float, float, float], ...]:
    """(scale, x, y) of each square that is cut from an image."""
    places = ((0.5, 0.5), *(_CORNERS if config.crops == "five" else ()))
    return tuple((scale, x, y) for scale in dict.fromkeys(config.scales) for x, y in places)


def view_names(config: PredictConfig) -> list[str]:
    moves = ["+".join(m for m, on in zip(_MOVES, bits(flip), strict=True) if on) for flip in flips(config)]
    cuts = ["" if cut == (1, 0.5, 0.5) else "{:g} at ({:g}, {:g})".format(*cut) for cut in windows(config)]
    return [f"{cut} {move}".strip() or "plain" for cut in cuts for move in moves]


def bits(flip: int) -> list[bool]:
    return [bool(flip >> place & 1) for place in range(len(_MOVES))]


def flipped(images: Tensor, moves: Tensor) -> Tensor:
    """Apply `bits(flip)` to (B, H, W, C) images. As a tensor, it lets one compiled graph serve all eight."""
    images = images.flip(2).where(moves[0], images)
    images = images.flip(1).where(moves[1], images)
    return images.transpose(1, 2).where(moves[2], images).contiguous()
