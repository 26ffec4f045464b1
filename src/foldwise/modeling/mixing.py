"""Mixup and CutMix: drawn on the host, applied on the device with shapes that never change."""

import numpy as np
import torch
from torch import Tensor

from foldwise.config.input import InputSpec
from foldwise.config.training import TrainConfig


def draw_mix(train: TrainConfig, spec: InputSpec, random: np.random.Generator) -> np.ndarray:
    """How much of its neighbour each image takes: overall, then inside a box (left, top, right, bottom)."""
    mix = np.zeros(5, np.float32)
    if random.random() >= train.mix_probability:
        return mix
    if train.mixup and (not train.cutmix or random.random() < 0.5):
        mix[0] = random.beta(train.mixup, train.mixup)
    else:
        half = np.sqrt(random.beta(train.cutmix, train.cutmix)) / 2
        centre = random.random(2)
        mix[1:] = (np.clip([*centre - half, *centre + half], 0, 1) * ([spec.width, spec.height] * 2)).round()
    return mix


def mixed(mix: Tensor, images: Tensor, *tables: Tensor) -> list[Tensor]:
    """Mix (B, C, H, W) images and masks, and each (B, n) table by the same share of the pixels."""
    # Slicing the box out would compile a new graph for every size.
    y, x = (torch.arange(side, device=images.device) for side in images.shape[-2:])
    inside = ((y >= mix[2]) & (y < mix[4]))[:, None] & ((x >= mix[1]) & (x < mix[3]))
    shares = inside.float() + mix[0]
    return [
        _with_neighbour(images, shares),
        *(_with_neighbour(t.float(), shares if t.ndim == 4 else shares.mean()) for t in tables),
    ]


def _with_neighbour(rows: Tensor, share: Tensor) -> Tensor:
    return rows + share * (torch.cat([rows[-1:], rows[:-1]]) - rows)
