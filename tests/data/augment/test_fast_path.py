"""The fast transforms beside albumentations itself, given the same parameters."""

import itertools
from random import Random

import albumentations as A
import cv2
import numpy as np
import pytest
import torch
from feeding import CASSAVA, picture, pipeline_of, render_crop
from scipy.stats import ks_2samp

from foldwise.data.augment.fast import CoarseDropout, RandomResizedCrop, ShiftScaleRotate
from foldwise.data.augment.frame import Frame
from foldwise.data.augment.host import HostStep
from foldwise.data.augment.on_device import to_input
from foldwise.data.augment.pipeline import FAST_STEPS
from foldwise.data.batch import Crop

pytestmark = pytest.mark.filterwarnings("ignore:ShiftScaleRotate is a special case")
SIZE = 96


def always(name, **args):
    """A transform that is sure to run, with each number pinned as a range of one value."""
    pinned = {key: [value] * 2 if isinstance(value, float) else value for key, value in args.items()}
    return {"name": name, "args": pinned | {"p": 1}}


def ours(image, transforms, seed=0, on_device=False, size=SIZE):
    pipeline = pipeline_of(transforms, size)
    assert not any(isinstance(step, HostStep) for step in pipeline.steps)
    out, effects = np.empty((size, size, 3), np.uint8), np.full(pipeline.effect_columns, 7, np.float32)
    pipeline.augment(image, seed, out, effects if on_device else None)
    if not on_device:
        return out.astype(float)
    tensor = to_input(torch.tensor(out)[None], torch.tensor(effects)[None], torch.zeros(3), torch.ones(3))
    return 255 * tensor[0].permute(1, 2, 0).numpy()


def theirs(image, transforms):
    steps = [getattr(A, each["name"])(**each["args"]) for each in transforms]
    return A.Compose(steps)(image=image.copy())["image"].astype(float)


WARPS = [
    [],
    [always("ShiftScaleRotate", shift_limit=0.05, scale_limit=-0.1, rotate_limit=33.0)],
    [always("ShiftScaleRotate", shift_limit=-0.06, scale_limit=0.1, rotate_limit=-12.0, border_mode=2)],
    [always("Rotate", limit=70.0, fill=[200, 0, 90])],
    [always("Affine", scale=0.8, translate_percent=0.1, rotate=-20.0, border_mode=1)],
    [always("Rotate", limit=40.0), always("Rotate", limit=-40.0), always("HorizontalFlip")],
]


@pytest.mark.parametrize("warps", WARPS)
@pytest.mark.parametrize("flips", list(itertools.product([0, 1], repeat=3)))
def test_geometry_matches(flips, warps):
    image = picture(1, 200, 150)
    names = itertools.compress(["Transpose", "HorizontalFlip", "VerticalFlip"], flips)
    rest = [*map(always, names), *warps]
    random = Random(5)
    random.random()  # The crop's own coin.
    left, top, width, height = RandomResizedCrop(size=(SIZE, SIZE)).box(200, 150, random)
    crop = always("Crop", x_min=left, y_min=top, x_max=left + width, y_max=top + height)

    expected = theirs(image, [crop, always("Resize", height=SIZE, width=SIZE), *rest])
    difference = np.abs(ours(image, ["RandomResizedCrop", *rest], seed=5) - expected)
    half_a_pixel_off = np.abs(np.diff(expected, axis=0)).mean() / 2
    assert difference.mean() < min(1.0, half_a_pixel_off / 2)


def test_without_a_crop_the_centred_square_comes_last():
    image, steps = picture(2, 150, SIZE), [always("Transpose"), always("Rotate", limit=30.0)]
    expected = theirs(image, [*steps, always("CenterCrop", height=SIZE, width=SIZE)])
    assert np.abs(ours(image, steps) - expected).max() <= 1
    assert np.array_equal(ours(image, []), image[:, 27:-27])


def test_rotate90_gives_the_four_turns():
    image = picture(3, SIZE, SIZE)
    seen = {ours(image, ["RandomRotate90"], seed).tobytes() for seed in range(30)}
    assert seen == {np.rot90(image, turns).astype(float).tobytes() for turns in range(4)}


def test_the_cassava_set_resamples_once(monkeypatch):
    calls = []
    for name in ("resize", "warpAffine"):
        real = getattr(cv2, name)
        monkeypatch.setattr(cv2, name, lambda *a, _real=real, **k: calls.append(_real) or _real(*a, **k))
    image = np.zeros((112, 150, 3), np.uint8)  # In the proportion of 800x600 to 512.
    for seed in range(50):
        ours(image, CASSAVA, seed)
    assert len(calls) == 50 and len(set(calls)) == 2


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize(
    "effects",
    [
        [always("HueSaturationValue", hue_shift_limit=17.3, sat_shift_limit=-25.0, val_shift_limit=12.0)],
        [always("HueSaturationValue", hue_shift_limit=-19.5, sat_shift_limit=30.0, val_shift_limit=-20.0)],
        [always("RandomBrightnessContrast", brightness_limit=0.15, contrast_limit=-0.2)],
        [
            always("HueSaturationValue", hue_shift_limit=95.0, sat_shift_limit=9.0, val_shift_limit=20.0),
            always("RandomBrightnessContrast", brightness_limit=-0.1, contrast_limit=0.18),
        ],
    ],
)
def test_colour_matches(effects, on_device):
    image = np.random.default_rng(0).integers(0, 256, (SIZE, SIZE, 3), dtype=np.uint8)
    image[0], image[1], image[2] = 0, 128, 255  # Greys have no hue, and must stay grey.
    difference = np.abs(ours(image, effects, on_device=on_device) - theirs(image, effects))
    # The device does not round the hue to one of 180 steps, which is worth up to 4.25 levels.
    assert difference.max() <= (7 if on_device else 1)
    assert difference.mean() < 1


def test_the_device_and_the_host_give_the_same_sample():
    transforms = [*CASSAVA[:-1], always("CoarseDropout", num_holes_range=[1, 8], fill=[9, 99, 199])]
    for seed in range(20):
        host, device = (ours(picture(seed), transforms, seed, on_device) for on_device in (False, True))
        assert np.abs(host - device).max() <= 7
        assert (host == [9, 99, 199]).all(axis=2).mean() > 0.005


def test_effects_in_another_order_keep_that_order():
    image = picture(4, SIZE, SIZE)
    effects = [
        always("RandomBrightnessContrast", brightness_limit=-0.3, contrast_limit=0.9),
        always("HueSaturationValue", hue_shift_limit=0.0, sat_shift_limit=0.0, val_shift_limit=-60.0),
    ]
    assert np.abs(ours(image, effects, on_device=True) - theirs(image, effects)).mean() < 1
    assert np.abs(ours(image, effects[::-1], on_device=True) - theirs(image, effects)).mean() > 5


def test_the_input_is_normalised():
    images = torch.tensor(np.stack([picture(0), picture(1)]))
    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
    expected = A.Normalize(mean, std)(image=picture(1))["image"].transpose(2, 0, 1)
    for effects in (None, torch.zeros(2, 12)):
        result = to_input(images, effects, torch.tensor(mean), torch.tensor(std))
        np.testing.assert_allclose(result[1], expected, atol=1e-4)


@pytest.mark.parametrize("step", [step for name, step in FAST_STEPS.items() if name != "ItemFlip"])
def test_the_defaults_are_albumentations_own(step):
    size = {"size": (8, 8)} if step is RandomResizedCrop else {}
    reference = getattr(A, step.__name__)(**size).to_dict()["transform"]
    for name, value in step(**size).model_dump().items():
        expected = reference[f"{name}_x" if name == "shift_limit" else name]
        if isinstance(expected, dict):  # Affine has a range for each axis.
            expected = expected["x"]
        assert np.allclose(value, 0 if expected is None else expected), name


def assert_same_distributions(ours, theirs):
    for column in range(len(ours[0])):
        samples = [np.array(each)[:, column].round(6) for each in (ours, theirs)]
        assert ks_2samp(*samples).pvalue > 1e-3, column


def their_draws(transform, shape, count=1500):
    transform.set_random_seed(0)
    return [transform.get_params_dependent_on_data({"shape": shape}, {}) for _ in range(count)]


@pytest.mark.parametrize(("width", "height"), [(800, 600), (90, 1000)])
def test_crops_are_drawn_as_widely(width, height):
    random, crop = Random(1), RandomResizedCrop(size=(8, 8))
    boxes = [draw["crop_coords"] for draw in their_draws(A.RandomResizedCrop((8, 8)), (height, width))]
    assert_same_distributions(
        [crop.box(width, height, random) for _ in boxes], [(x, y, x2 - x, y2 - y) for x, y, x2, y2 in boxes]
    )


def test_warps_are_drawn_as_widely():
    def described(matrix, middle):
        return [*matrix[:2, :2].flat, np.linalg.det(matrix), *(matrix @ [middle, middle, 1] - middle)[:2]]

    random, frame = Random(1), Frame.of(picture(0, 512, 512))
    assert_same_distributions(
        [described(ShiftScaleRotate().apply(frame, random).matrix, 256) for _ in range(1500)],
        [described(draw["matrix"], 255.5) for draw in their_draws(A.ShiftScaleRotate(), (512, 512))],
    )


@pytest.mark.parametrize("sizes", [(0.02, 0.3), (4, 30)])
def test_holes_are_drawn_as_widely(sizes):
    args = {"num_holes_range": (1, 8), "hole_height_range": sizes, "hole_width_range": sizes}
    random, dropout = Random(1), CoarseDropout(**args)
    mine = [np.reshape(dropout.draw(200, 100, random)[3:], (-1, 4)) for _ in range(1500)]
    reference = [draw["holes"] for draw in their_draws(A.CoarseDropout(**args), (100, 200))]
    assert_same_distributions(
        *([(len(h), *h[0], *(h[0, 2:] - h[0, :2])) for h in x] for x in (mine, reference))
    )


def test_a_step_runs_as_often_as_its_p():
    image, flip = picture(0, 8, 8), [{"name": "HorizontalFlip", "args": {"p": 0.3}}]
    dropout = [
        {"name": "CoarseDropout", "args": {"p": 0.3, "hole_height_range": [2, 2], "hole_width_range": [2, 2]}}
    ]
    for transforms in (flip, dropout):
        changed = [(ours(image, transforms, seed, size=8) != image).any() for seed in range(500)]
        assert 0.24 < np.mean(changed) < 0.36


@pytest.mark.parametrize("turn", [[], [always("Rotate", limit=17.0, border_mode=2)]])
@pytest.mark.parametrize("side", [450, 1100])
def test_a_large_shrink_does_not_alias(side, turn):
    checks = (np.indices((side, side)).sum(axis=0) % 2 * 255).astype(np.uint8)
    image = np.dstack([checks] * 3)
    assert cv2.resize(image, (SIZE, SIZE)).std() > 30  # Plain bilinear sampling makes a moiré of it.
    assert ours(image, [always("RandomResizedCrop", scale=[0.9, 1]), *turn]).std() < 5
    assert render_crop(image, Crop(), SIZE).std() < 5


@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (300, 2), (5, 7)])
def test_images_of_any_shape_work(shape):
    image = np.full((*shape, 3), 77, np.uint8)
    for seed in range(20):
        assert ours(image, CASSAVA[:5], seed)[SIZE // 2, SIZE // 2, 0] > 60
    assert (render_crop(image, Crop(0.1, 1, 0), 8) == 77).all()


def test_windows_take_their_corner():
    image = picture(0, 80, 60)
    assert np.array_equal(render_crop(image, Crop(0.5, 0, 1), 30), image[30:, :30])
    assert np.array_equal(render_crop(image, Crop(0.5, 1, 0), 30), image[:30, 50:])


def test_the_device_scales_any_channels_by_their_type():
    images = torch.tensor([0.0, 1.0]).expand(1, 4, 6, 2)
    result = to_input(images, None, torch.tensor([0.5, 0.5]), torch.tensor([0.5, 0.25]))
    assert result.shape == (1, 2, 4, 6) and result[0, :, 0, 0].tolist() == [-1, 2]
