"""Transforms that are off the fast path: albumentations by name, and plug-ins."""

import random

import albumentations as A
import numpy as np
import pytest
from feeding import Pictures, loader_of, picture, pipeline_of

from foldwise.core.errors import FoldwiseError, InputError
from foldwise.data.augment import host_costs

PLUGINS = """
import random
import numpy as np

def noise(amount):
    def apply(image):
        image += np.random.randint(0, amount, image.shape, dtype=np.uint8) + np.uint8(random.randrange(9))
        return image
    return apply

def composed():
    import albumentations as A
    return A.Compose([A.GaussNoise(p=1), A.RandomGamma()])

def grey(): return lambda image: image[..., 0]
def floats(): return lambda image: image / 255
def broken(): return lambda image: 1 / 0
def nothing(): pass
"""


@pytest.fixture(autouse=True)
def plugin_file(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(PLUGINS)
    monkeypatch.chdir(tmp_path)


def augmented(transforms, image, seed=0):
    out = np.empty((24, 24, 3), np.uint8)
    pipeline_of(transforms).augment(image, seed, out)
    return out


def sure(name, **args):
    return {"name": name, "args": args | {"p": 1}}


def test_host_and_fast_transforms_run_in_the_order_written():
    image = picture(0, 24, 24)
    brighter = {"brightness_limit": [0.3, 0.3], "contrast_limit": [0, 0]}
    steps = [
        sure("Transpose"),
        sure("RandomBrightnessContrast", **brighter),
        sure("InvertImg"),
        sure("VerticalFlip"),
    ]
    expected = A.Compose([getattr(A, step["name"])(**step["args"]) for step in steps])(image=image)["image"]
    assert np.array_equal(augmented(steps, image), expected)


def test_arguments_that_the_fast_path_lacks_go_to_albumentations():
    image, args = picture(0, 24, 24), {"limit": [30, 30], "interpolation": 0}
    assert np.array_equal(
        augmented([sure("Rotate", **args)], image), A.Rotate(**args, p=1)(image=image)["image"]
    )


def test_a_required_size_follows_the_config():
    image = picture()
    assert np.array_equal(augmented(["Resize"], image), A.Resize(24, 24)(image=image)["image"])


@pytest.mark.parametrize(
    "transform",
    [
        sure("GaussNoise"),
        sure("OneOf", transforms=[sure("GaussNoise"), sure("SomeOf", transforms=[sure("RandomGamma")])]),
        {"name": "mine.py:noise", "args": {"amount": 9}},
        sure("OneOf", transforms=[{"name": "mine.py:noise", "args": {"amount": 9}}]),
        "mine.py:composed",
    ],
)
def test_the_seed_alone_decides_a_sample(transform):
    before = random.getstate()
    drawn = [augmented([transform], picture(0, 24, 24), seed).tobytes() for seed in (1, 2, 3, 1, 2, 3)]
    assert drawn[:3] == drawn[3:] and len(set(drawn)) == 3
    assert random.getstate() == before


def test_workers_give_what_this_process_does_and_leave_torch_alone():
    transforms = [sure("GaussNoise"), {"name": "mine.py:noise", "args": {"amount": 9}}]
    shards, epochs = Pictures("lists_heavy_imports"), []
    for workers in (0, 1):
        with loader_of(shards, pipeline_of(transforms), workers=workers) as loader:
            epochs.append([batch.images.copy() for batch in loader.train(np.arange(12), (0,))])
            if workers:
                with pytest.raises(FoldwiseError, match=r"heavy: \[\]"):
                    list(loader.evaluate(np.array([13])))
    assert np.array_equal(*epochs)


def test_a_grey_result_is_widened():
    image = picture(0, 24, 24)
    assert np.array_equal(augmented(["mine.py:grey"], image), image[..., [0, 0, 0]])


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        ("HorizontalFlips", r'transforms\[1\]: there is none.*\nDid you mean "HorizontalFlip"'),
        (sure("RandomResizedCrop", scales=[0.5, 1]), 'no argument "scales".*\n.*scale'),
        (sure("CoarseDropout", max_holes=8), 'no argument "max_holes".*\n.*num_holes_range'),
        (sure("RandomResizedCrop", scale=[0.5, 2]), r"transforms\[1\].args.scale: "),
        ({"name": "HorizontalFlip", "args": {"p": 2}}, r"transforms\[1\].args.p: "),
        (sure("OneOf", transforms=["Blur", "Blurr"]), r"transforms\[1\].args.transforms\[1\]: there is none"),
        (sure("OneOf", transforms=[{"nam": "Blur"}]), "not a list of transforms"),
        ("OneOf", "transforms"),
        ("Normalize", "Remove it"),
        ("ToTensorV2", "Remove it"),
        ("absent.py:noise", "cannot import absent.py"),
        ("mine.py:noise", "amount"),
        ("mine.py:nothing", "should return the transform"),
    ],
)
def test_a_mistake_is_found_before_any_image_is_read(transform, message):
    with pytest.raises(InputError, match=message) as caught:
        pipeline_of(["Transpose", transform]).check()
    assert "pydantic" not in str(caught.value)


@pytest.mark.parametrize(
    ("transform", "message"),
    [("mine.py:floats", "returned float64"), ("mine.py:broken", r"\(mine.py:broken\) failed.*ZeroDivision")],
)
def test_a_transform_that_misbehaves_is_named(transform, message):
    with pytest.raises(FoldwiseError, match=message):
        augmented([transform], picture())


def test_costs_name_only_what_is_off_the_fast_path():
    costs = host_costs(Pictures(), pipeline_of(["RandomResizedCrop", sure("GaussNoise"), "CoarseDropout"]))
    assert list(costs) == ["GaussNoise"] and costs["GaussNoise"] > 0


def test_samples_of_one_row_differ():
    images = pipeline_of().preview([Pictures().image(3)] * 3)
    assert images.shape == (3, 24, 24, 3) and len({image.tobytes() for image in images}) == 3
