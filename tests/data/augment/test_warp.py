"""The C kernel beside OpenCV, whose bits it must give."""

import cv2
import numpy as np
import pytest
from feeding import CASSAVA, picture, pipeline_of

from foldwise.data.augment import warp

BORDERS = range(5)


@pytest.fixture
def fresh():
    """The kernel is built and checked anew, in this test and after it."""
    yield (forget := lambda: [each.cache_clear() for each in (warp._kernel, warp.has_kernel)])
    forget()


def samples():
    pipeline, out = pipeline_of(CASSAVA, 128), np.empty((12, 128, 128, 3), np.uint8)
    for seed, into in enumerate(out):
        pipeline.augment(picture(seed, 200, 150), seed, into)
    return out


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_any_window_matrix_border_and_size_gives_opencvs_bits(channels):
    if warp._kernel(channels) is None:
        pytest.skip("needs a C compiler and AVX2")
    random = np.random.default_rng(channels)
    stored = random.integers(0, 256, (90, 120, channels), np.uint8)
    for _ in range(60):
        height, width = random.choice([1, 2, 3, 8, 9, 47, 90], 2)
        pixels, shape = stored[-height:, -width:], (*random.integers(1, 150, 2), channels)
        matrix = cv2.getRotationMatrix2D((width / 2, height / 2), random.uniform(-180, 180), 1)
        matrix = matrix * random.uniform(0.5, 3, (2, 1)) + random.uniform(-1, 1, (2, 3)) * [0.1, 0.1, 40]
        for border in BORDERS:
            fill = random.uniform(-20, 280, channels).tolist()
            ours, theirs = np.zeros((2, 3, *shape), np.uint8)  # With room on both sides that must stay black.
            warp._by_kernel(pixels, matrix, ours[1], border, fill)
            warp._by_opencv(pixels, matrix, theirs[1], border, fill)
            np.testing.assert_array_equal(ours, theirs)


def test_samples_are_the_same_without_a_compiler(fresh, monkeypatch, tmp_path):
    if not warp.has_kernel(3, cv2.BORDER_CONSTANT):
        pytest.skip("needs a C compiler and AVX2")
    with monkeypatch.context() as patch:
        patch.delattr(cv2, "warpAffine")
        by_kernel = samples()
    for compiler in (str(tmp_path / "absent"), "false"):
        monkeypatch.setenv("CC", compiler)
        fresh()
        assert not warp.has_kernel(3, cv2.BORDER_CONSTANT)
        np.testing.assert_array_equal(samples(), by_kernel)


def test_an_opencv_that_rounds_otherwise_is_followed(fresh, monkeypatch):
    real = cv2.warpAffine
    monkeypatch.setattr(cv2, "warpAffine", lambda *a, **k: real(*a, flags=cv2.INTER_NEAREST, **k))
    fresh()
    assert not warp.has_kernel(3, cv2.BORDER_CONSTANT)


@pytest.mark.parametrize(
    "view",
    [np.s_[::-1], np.s_[:, ::-1], np.s_[:, ::2], np.s_[..., ::-1], np.s_[..., :1], np.s_[::2], np.s_[5:, 7:]],
    ids=str,
)
@pytest.mark.parametrize("kind", [np.uint8, np.float32])
def test_any_layout_and_type_is_warped(view, kind):
    pixels, matrix = picture(0, 200, 150).astype(kind)[view], cv2.getRotationMatrix2D((50, 50), 20, 1.1)
    out = np.empty((130, 140, pixels.shape[2]), kind)
    warp.warp_affine(pixels, matrix, out, cv2.BORDER_CONSTANT, (0, 0, 0))
    np.testing.assert_array_equal(out, cv2.warpAffine(pixels.copy(), matrix, (140, 130)).reshape(out.shape))
