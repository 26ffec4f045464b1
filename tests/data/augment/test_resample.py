"""The C kernels beside OpenCV, whose bits they must give."""

from functools import cache

import cv2
import numpy as np
import pytest
from feeding import CASSAVA, picture, pipeline_of

from foldwise.data.augment import resample

built = cache(resample._built)


def kernels_of(channels):
    return built(channels) or pytest.skip("needs a C compiler and AVX2")


@pytest.fixture
def forget():
    """Has the kernels built and checked anew, as they are after the test."""
    yield resample._checked.cache_clear
    resample._checked.cache_clear()


def windows(channels, random):
    """Pixels that end where their array does, and two results between margins that must stay black."""
    stored = random.integers(0, 256, (90, 120, channels), np.uint8)
    for _ in range(100):
        height, width = random.choice([1, 2, 3, 8, 9, 47, 90], 2)
        sides = [random.integers(1, 150, 2), (height, width), (-(-height // 2), -(-width // 2))]
        size = sides[random.choice(3, p=[0.8, 0.1, 0.1])]
        yield stored[-height:, -width:], *np.zeros((2, 3, *size, channels), np.uint8)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_any_warp_gives_opencvs_bits(channels):
    kernels, random = kernels_of(channels), np.random.default_rng(channels)
    for pixels, ours, theirs in windows(channels, random):
        matrix = cv2.getRotationMatrix2D((len(pixels) / 2,) * 2, random.uniform(-180, 180), 1)
        matrix = matrix * random.uniform(0.5, 3, (2, 1)) + random.uniform(-1, 1, (2, 3)) * [0.1, 0.1, 40]
        for border in range(5):
            fill = random.uniform(-20, 280, channels).tolist()
            resample._warp_by(kernels, pixels, ours[1], matrix, border, fill)
            resample._warp_by_opencv(pixels, theirs[1], matrix, border, fill)
            np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_any_resize_gives_opencvs_bits(channels, monkeypatch):
    kernels, random = kernels_of(channels), np.random.default_rng(channels)
    monkeypatch.setattr(resample, "_kernels_for", lambda *_: kernels)
    for pixels, ours, theirs in windows(channels, random):
        flips = (random.random(2) < 0.5).tolist()
        resample.resize(pixels, ours[1], *flips)
        resample._resize_by_opencv(pixels, theirs[1], *flips)
        np.testing.assert_array_equal(ours, theirs)


def test_samples_are_the_same_without_a_compiler(forget, monkeypatch, tmp_path):
    def samples():
        return pipeline_of(CASSAVA, 128).preview([picture(seed, 200, 150) for seed in range(16)])

    kernels_of(3)
    assert resample._checked(3)
    with monkeypatch.context() as patch:
        patch.delattr(resample, "_warp_by_opencv")
        patch.delattr(resample, "_resize_by_opencv")
        by_kernels = samples()
    for compiler in (str(tmp_path / "absent"), "false"):
        monkeypatch.setenv("CC", compiler)
        forget()
        assert not resample._checked(3)
        np.testing.assert_array_equal(samples(), by_kernels)


def test_an_opencv_that_rounds_otherwise_is_followed(forget, monkeypatch):
    real = cv2.warpAffine
    monkeypatch.setattr(cv2, "warpAffine", lambda *a, **k: real(*a, flags=cv2.INTER_NEAREST, **k))
    monkeypatch.setattr(resample, "_built", kernels_of)
    forget()
    assert not resample._checked(3)


@pytest.mark.parametrize(
    "view",
    [np.s_[::-1], np.s_[:, ::-1], np.s_[:, ::2], np.s_[..., ::-1], np.s_[..., :1], np.s_[::2], np.s_[5:, 7:]],
    ids=str,
)
@pytest.mark.parametrize("kind", [np.uint8, np.float32])
def test_any_layout_and_type_is_resampled(view, kind):
    pixels, matrix = picture(0, 200, 150).astype(kind)[view], cv2.getRotationMatrix2D((50, 50), 20, 1.1)
    out = np.empty((130, 140, pixels.shape[2]), kind)
    resample.warp(pixels, out, matrix, cv2.BORDER_CONSTANT, (0, 0, 0))
    np.testing.assert_array_equal(out, np.atleast_3d(cv2.warpAffine(pixels.copy(), matrix, (140, 130))))
    resample.resize(pixels, out, True, False)
    np.testing.assert_array_equal(out, np.atleast_3d(cv2.resize(pixels.copy(), (140, 130)))[:, ::-1])
