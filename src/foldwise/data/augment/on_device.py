"""From a batch's bytes to the network's input, in arithmetic whose shapes never change."""

import torch
from torch import Tensor

from foldwise.data.augment.fast import FILL, HOLES


def to_input(images: Tensor, effects: Tensor | None, mean: Tensor, std: Tensor) -> Tensor:
    """(B, H, W, C) to normalised float32 (B, C, H, W), with any items after B. In `mean`, white is 1."""
    if images.ndim == 5:
        rows, items = images.shape[:2]
        shared = None if effects is None else effects[:, None].expand(-1, items, -1).flatten(0, 1)
        return to_input(images.flatten(0, 1), shared, mean, std).unflatten(0, (rows, items))
    pixels, peak = images.permute(0, 3, 1, 2).float(), 1 if images.is_floating_point() else 255
    if effects is not None:
        hue, saturation, value, contrast, brightness = effects[:, :FILL, None, None].split(1, dim=1)
        pixels = _shift_hsv(pixels, hue, saturation, value)
        pixels = (pixels * (1 + contrast) + brightness).clamp(0, peak)
        if effects.shape[1] > HOLES:
            holes = _hole_mask(effects[:, HOLES:], *pixels.shape[2:])
            pixels = torch.where(holes, effects[:, FILL:HOLES, None, None], pixels)
    return (pixels - peak * mean.view(-1, 1, 1)) / (peak * std.view(-1, 1, 1))


def _shift_hsv(pixels: Tensor, hue: Tensor, saturation: Tensor, value: Tensor) -> Tensor:
    red, green, blue = pixels.split(1, dim=1)
    top = pixels.amax(1, keepdim=True)
    chroma = top - pixels.amin(1, keepdim=True)
    # The hue in sixths of the circle, times the chroma.
    turned = torch.where(
        top == red, green - blue, torch.where(top == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    )
    sixths = turned / chroma.clamp(min=1) + hue / 30
    strength = (chroma / top.clamp(min=1) + saturation / 255).clamp(0, 1) * (chroma > 0)
    # Each channel fades by its distance round the circle from the hue.
    channels = torch.arange(5, 0, -2, dtype=pixels.dtype, device=pixels.device).view(3, 1, 1)
    fade = (2 - ((sixths + channels) % 6 - 2).abs()).clamp(0, 1)
    return (top + value).clamp(0, 255) * (1 - strength * fade)


def _hole_mask(corners: Tensor, height: int, width: int) -> Tensor:
    # A slice here would compile a new graph for every size of hole.
    left, top, right, bottom = corners.unflatten(1, (-1, 4)).split(1, dim=2)
    x, y = (torch.arange(side, dtype=corners.dtype, device=corners.device) for side in (width, height))
    columns, rows = ((x >= left) & (x < right)).float(), ((y >= top) & (y < bottom)).float()
    return (rows.transpose(1, 2) @ columns > 0)[:, None]
