"""Inputs that are not one square RGB photo."""

import numpy as np
import pytest
import torch
from feeding import CASSAVA, picture, pipeline_of

from foldwise.core.errors import InputError
from foldwise.data.augment.on_device import to_input
from foldwise.data.augment.scaling import scaled, statistics
from foldwise.data.batch import Crop
from foldwise.inference import tta

NO_HUE = [step for step in CASSAVA if step != "HueSaturationValue"]
HOSTED = [{"name": "GridDistortion", "args": {"p": 1}}]


def validated(image, **spec):
    pipeline = pipeline_of([], **spec)
    out = pipeline.spec.blank(1)
    pipeline.views(image, [Crop()], out)
    return out[0]


def test_squash_and_pad_keep_the_edges_that_a_crop_loses():
    wide = np.full((20, 80, 3), 100, np.uint8)
    wide[:, :8] = 250
    assert (validated(wide, size=16) == 100).all()
    squashed, padded = (validated(wide, size=16, resize=resize) for resize in ("squash", "pad"))
    assert (squashed[:, 0] == 250).all() and (squashed[:, 2:] == 100).all()
    assert (padded[6:10, 0] == 250).all() and (padded[6:10, 2:] == 100).all()
    assert not padded[:6].any() and not padded[10:].any()


@pytest.mark.parametrize("resize", ["crop", "squash", "pad"])
def test_with_no_transforms_training_sees_what_validation_does(resize):
    image, spec = picture(0, 90, 40), {"height": 16, "width": 24, "resize": resize}
    assert np.array_equal(pipeline_of([], **spec).preview([image])[0], validated(image, **spec))


def test_random_crops_of_a_wide_input_keep_its_proportions():
    (crop,) = pipeline_of(["RandomResizedCrop"], height=10, width=40).steps
    assert crop.ratio == pytest.approx((3, 16 / 3))


@pytest.mark.parametrize(
    ("transform", "spec"),
    [
        ("Transpose", {"width": 48}),
        ({"name": "OneOf", "args": {"transforms": ["Blur", {"name": "RandomRotate90"}]}}, {"width": 48}),
        ("HueSaturationValue", {"images": {"channels": 4}}),
    ],
)
def test_transforms_that_cannot_suit_the_input_are_refused(transform, spec):
    with pytest.raises(InputError, match=r"Transpose|RandomRotate90|HueSaturationValue"):
        pipeline_of([transform], **spec)


@pytest.mark.parametrize("transforms", [CASSAVA, HOSTED])
def test_every_item_gets_the_draw_that_it_would_get_alone(transforms):
    items = np.stack([picture(seed) for seed in range(3)])
    together = pipeline_of(transforms, images={"items": 3}).preview([items] * 6)
    for place, item in enumerate(items):
        assert np.array_equal(together[:, place], pipeline_of(transforms).preview([item] * 6))


def test_the_device_gives_every_item_its_rows_effects():
    pipeline, items = pipeline_of(images={"items": 2}), np.stack([picture(1), picture(2)])
    images, effects = pipeline.spec.blank(6), np.zeros((6, pipeline.effect_columns), np.float32)
    for seed in range(6):
        pipeline.augment(items, seed, images[seed], effects[seed])
    result = to_input(torch.tensor(images), torch.tensor(effects), torch.zeros(3), torch.ones(3))
    assert np.abs(result.movedim(2, -1).numpy() * 255 - pipeline.preview([items] * 6)).mean() < 1.5


@pytest.mark.parametrize("transforms", [NO_HUE, HOSTED])
@pytest.mark.parametrize("dtype", ["uint8", "float16"])
def test_each_of_many_channels_is_augmented_as_if_alone(transforms, dtype):
    image = np.dstack([picture(seed, 150, 120) for seed in range(3)])[..., :7]
    image = image if dtype == "uint8" else (image / 255).astype(dtype)
    together = pipeline_of(transforms, images={"channels": 7, "dtype": dtype}).preview([image] * 6)
    alone = pipeline_of(transforms, images={"channels": 1, "dtype": dtype}).preview([image[..., 5:6]] * 6)
    np.testing.assert_allclose(together[..., 5:6], alone, atol=2 if dtype == "uint8" else 0.01)


def test_albumentations_does_not_clip_standardised_values():
    image = np.random.default_rng(0).normal(0, 30, (24, 24, 2)).astype(np.float32)
    flip = [{"name": "RandomGamma", "args": {"p": 1, "gamma_limit": [100, 100]}}]
    (result,) = pipeline_of(flip, images={"channels": 2, "dtype": "float32"}).preview([image])
    np.testing.assert_allclose(result, image, atol=1e-3)


def test_a_range_is_clipped_to_and_an_image_is_standardised_series_by_series():
    def spec(**keys):
        return pipeline_of([], images={"channels": 1, "dtype": "int16"} | keys).spec

    values = np.array([-2000, -1000, -300, 400, 3000], np.int16).reshape(1, 5, 1)
    assert scaled(values, spec(scale=[-1000, 400])).ravel().tolist() == [0, 0, 0.5, 1, 1]
    result = scaled(np.stack([values, values // 10, values * 0]), spec(scale="image", files="{id}/{a,b,c}"))
    np.testing.assert_allclose(result[:2], [(values - values.mean()) / values.std()] * 2, atol=1e-6)
    assert not result[2].any()


def test_statistics_are_those_of_the_rows_pixels():
    class Bands:
        arrays = np.random.default_rng(0).integers(0, 3000, (9, 5, 5, 2)).astype(np.uint16)
        image = arrays.__getitem__

    spec = pipeline_of([], images={"channels": 2, "dtype": "uint16"}).spec
    pixels = Bands.arrays[:4].reshape(-1, 2) / 65535
    np.testing.assert_allclose(statistics(Bands, np.arange(4), spec), [pixels.mean(0), pixels.std(0)], 1e-5)


def test_tta_flips_every_item_of_a_wide_input():
    images = torch.arange(2 * 3 * 4 * 6.0).view(2, 3, 4, 6, 1)
    assert tta.flipped(images, torch.tensor(tta.bits(3))).equal(images.flip(2, 3))
