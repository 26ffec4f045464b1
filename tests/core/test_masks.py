"""Run lengths and stored probabilities, against plain arrays."""

from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from miniatures_masks import runs_of
from scipy import ndimage

from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.task import MaskFormat, Task
from foldwise.core.decisions import Decision, Parts
from foldwise.core.masks import Mask, union
from foldwise.core.probabilities import Probabilities

PIXELS = arrays(bool, array_shapes(min_dims=2, max_dims=2, max_side=9))
ORDERS = st.sampled_from(["columns", "rows"])
SEEDED = settings(derandomize=True, deadline=None, database=None)


@SEEDED
@given(PIXELS, ORDERS, st.sampled_from([0, 1, "relative"]), st.sampled_from(["", "-", "-1"]))
def test_a_mask_survives_every_way_of_writing_it(pixels, order, starts, empty):
    mask = Mask.of(pixels, order)
    assert mask.text() == runs_of(pixels, order) and mask.area == pixels.sum()
    read = Mask.parse(mask.text(starts, empty), pixels.shape, order, starts)
    np.testing.assert_array_equal(read.pixels(), pixels)


@SEEDED
@given(PIXELS, ORDERS, st.data())
def test_regions_places_and_unions_agree_with_the_pixels(pixels, order, data):
    mask, other = Mask.of(pixels, order), data.draw(arrays(bool, pixels.shape))
    top, left = (data.draw(st.integers(0, side - 1)) for side in pixels.shape)
    height, width = (data.draw(st.integers(1, side)) for side in pixels[top:, left:].shape)
    np.testing.assert_array_equal(mask.region(top, left, height, width), pixels[top:, left:][:height, :width])
    assert sorted(map(mask.place, range(mask.area))) == list(map(tuple, np.argwhere(pixels).tolist()))
    assert union([mask, Mask.of(other, order)]).text() == runs_of(pixels | other, order)


@SEEDED
@given(PIXELS, ORDERS, st.integers(1, 6), st.data())
def test_the_parts_among_the_runs_are_those_among_the_pixels(pixels, order, least, data):
    labels, truth = ndimage.label(pixels, np.ones((3, 3)))[0], data.draw(arrays(bool, pixels.shape))
    areas, covered = (np.bincount(labels.ravel(), each.ravel()) for each in (pixels, truth))
    parts, kept = Parts(Mask.of(pixels, order)), areas[labels] >= least
    found = zip(parts.areas, parts.covered_by(Mask.of(truth, order)), strict=True)
    assert sorted(found) == sorted(zip(areas[1:], covered[1:], strict=True))
    decision = Decision(Probabilities.of(pixels.astype(float)), least_part=least)
    assert decision.mask(order, pixels.shape).text() == runs_of(kept, order)
    assert decision.counts(Mask.of(truth, order)).tolist() == [kept.sum(), (kept & truth).sum()]


def test_a_relative_start_counts_from_the_end_of_the_last_run():
    assert Mask.parse("1 3 10 5", (4, 5), "rows", "relative").text() == "2 3 15 5"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("19 3", "runs to pixel 21"),
        ("0 2", "starts at 0"),
        ("5 3 2 1", "overlap"),
        ("3", "without a length"),
        ("1 2.5", "whole"),
    ],
)
def test_impossible_runs_are_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        Mask.parse(text, (4, 5), "rows")


def smooth(seed, shape):
    return cv2.resize(np.random.default_rng(seed).random((7, 9), np.float32), shape[::-1])


@pytest.mark.parametrize("order", ["columns", "rows"])
def test_a_blend_of_coarse_maps_is_decided_at_the_images_own_size(order):
    own, maps = (2100, 2300), [smooth(0, (525, 575)), smooth(1, (700, 600))]
    blend = 0.25 * Probabilities.of(maps[0], own) + Probabilities.of(maps[1], own) * 0.75
    plain = 0.25 * cv2.resize(maps[0], own[::-1]) + 0.75 * cv2.resize(maps[1], own[::-1])
    assert np.abs(blend.pixels() - plain).max() < 2 / 255

    said, true = blend.pixels() > 0.45, smooth(2, own) > 0.5
    decision = Decision(blend, level=9)
    assert np.array_equal(decision.mask(order).pixels(), said)
    assert decision.counts(Mask.of(true, order)).tolist() == [said.sum(), (said & true).sum()]
    too_small = Decision(blend, 9, said.sum() + 1)
    assert not too_small.mask(order).area and not too_small.counts(Mask.of(true, order)).any()


def test_predictions_are_averaged_and_stored_under_any_id(tmp_path):
    task = Task(
        id="id",
        kind="segmentation",
        outputs=("a,b",),
        targets=("rle",),
        metric="dice",
        masks=MaskFormat(order="rows"),
    )
    ids, maps = np.array(['say "x",\nthen', "b"], object), [smooth(seed, (20, 30)) for seed in range(3)]
    cells = np.array([[Probabilities.of(each)] for each in maps], object)
    parts = [Predictions(ids, cells[:2], np.array([0, 1])), Predictions(ids[1:], cells[2:], np.array([1]))]
    Predictions.mean(parts).save(tmp_path / "oof.csv", task)
    read = Predictions.load(tmp_path / "oof.csv", task).take(ids)
    assert read.folds.tolist() == [0, 1]
    for cell, plain in zip(read.values[:, 0], [maps[0], (maps[1] + maps[2]) / 2], strict=True):
        np.testing.assert_allclose(cell.pixels(), plain, atol=1.01 / 255)


def test_predictions_as_they_were_first_stored_still_open():
    task = Task(
        id="id",
        kind="segmentation",
        outputs=("a", "b"),
        targets=("rle",),
        metric="dice",
        masks=MaskFormat(order="rows"),
    )
    read = Predictions.load(Path(__file__).parents[1] / "formats/format2/masks/oof.csv", task)
    assert (read.ids.tolist(), read.folds.tolist()) == (["x"], [3])
    assert [Decision(cell).mask("rows").text() for cell in read.values[0]] == ["1 2 5 2", ""]
