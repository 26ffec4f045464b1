"""A mask goes wherever its image goes, and comes back from wherever the network saw it."""

import numpy as np
import pytest
import torch
from miniatures_masks import drawn

from foldwise.config.images import AugmentConfig, ImageOptions
from foldwise.config.input import InputSpec
from foldwise.core.masks import Mask
from foldwise.data.augment import Pipeline
from foldwise.data.augment.masks import MaskPipeline
from foldwise.inference import tta
from foldwise.inference.windows import Whole, Windows

TURN = {"name": "ShiftScaleRotate", "args": {"p": 1}}
FAST = ["RandomResizedCrop", "HorizontalFlip", "RandomRotate90", TURN]
MIRRORED = [{"name": "Rotate", "args": {"p": 1, "border_mode": 4}}]
ON_HOST = ["Transpose", {"name": "GridDistortion", "args": {"p": 1, "distort_limit": [-0.3, 0.3]}}, TURN]


def spec_for(resize, side=32):
    return InputSpec(side, side, 100, ImageOptions(), resize)


def augmented(transforms, resize, pixels, seed):
    """Red is the mask itself, and green is everywhere."""
    pipeline = Pipeline(AugmentConfig(transforms=transforms), spec := spec_for(resize))
    image = np.dstack([pixels, pixels | True, pixels]) * np.uint8(255)
    out, targets = spec.blank(1)[0], np.empty((2, 32, 32), np.uint8)
    MaskPipeline(pipeline).augment(image, [Mask.of(pixels, "columns")], seed, out, targets)
    return out, targets


@pytest.mark.parametrize("resize", ["squash", "pad", "tile"])
@pytest.mark.parametrize("transforms", [[], FAST, MIRRORED, ON_HOST])
def test_masks_and_padding_move_with_the_image(transforms, resize):
    for seed in range(6):
        out, targets = augmented(transforms, resize, drawn(1, (25, 50))[1][0], seed)
        gaps = np.abs(np.moveaxis(targets, 0, 2).astype(int) - out[..., :2])
        assert (gaps > 128).mean() < 0.01 if transforms is ON_HOST else gaps.max() <= 1


def test_colour_and_dropout_leave_the_mask_alone():
    pixels, effects = (
        drawn(1, (32, 32))[1][0],
        [{"name": "CoarseDropout", "args": {"p": 1}}, "RandomBrightnessContrast"],
    )
    _, targets = augmented([*effects, {"name": "VerticalFlip", "args": {"p": 1}}], "squash", pixels, 0)
    assert np.array_equal(targets[0], pixels[::-1] * 255) and targets[1].min() == 255


def test_half_of_the_tiles_hold_a_rare_mask():
    pixels = np.zeros((600, 800), bool)
    pixels[400:403, 100:103] = True
    assert 20 < sum(augmented([], "tile", pixels, seed)[1][0].any() for seed in range(60)) < 40


@pytest.mark.parametrize("flip", range(8))
def test_every_view_is_turned_back(flip):
    image = torch.arange(16.0).reshape(1, 4, 4, 1)
    seen = tta.flipped(image, torch.tensor(tta.bits(flip)))
    assert np.array_equal(tta.turned_back(seen[..., 0].numpy(), flip), image[..., 0])


@pytest.mark.parametrize(
    ("resize", "shape", "side"),
    [
        ("squash", (21, 50), 64),
        ("pad", (21, 50), 64),
        ("pad", (90, 70), 32),
        ("tile", (1100, 530), 96),
        ("tile", (20, 70), 32),
    ],
)
def test_a_network_that_copies_its_input_gives_the_image_back(resize, shape, side):
    ramp = np.add.outer(np.linspace(60, 140, shape[0]), np.linspace(0, 100, shape[1])).round()
    image = np.dstack([ramp.astype(np.uint8)] * 3)
    canvas = (Windows if resize == "tile" else Whole)(image, shape, spec_for(resize, side))
    for pixels in canvas.inputs():
        assert canvas.result() is None and pixels.shape == (side, side, 3)
        canvas.add(pixels[..., :2] / np.float32(255))
    gaps = np.abs(canvas.result()[1].pixels() * 255 - ramp)
    assert gaps.max() < 0.01 if resize == "tile" else gaps[4:-4, 4:-4].max() < 2.01
