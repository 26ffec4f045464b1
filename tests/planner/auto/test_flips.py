import numpy as np
import pytest

from foldwise.core.masks import Mask
from foldwise.planner.auto import flips

ASKED = ["HorizontalFlip", "VerticalFlip"]


def verdicts_on(draw, shuffled=False, least=0.85):
    random, classes = np.random.default_rng(0), np.arange(120) % 2
    images = random.normal(100, 10, (120, 40, 40, 1)).astype(np.float32)
    for image, label in zip(images, classes, strict=True):
        draw(image, label)
    small = np.stack([flips.thumbnail(image) for image in images])
    flipped = {flip: flips.outlines(flips.MOVES[flip](small)) for flip in ASKED}
    labels = (random.permutation(classes) if shuffled else classes)[:, None].astype(float)
    return list(flips.verdicts(flips.outlines(small), flipped, labels, np.arange(120) % 5, least).values())


def left_or_right(image, label):
    image[:, 20 * label : 20 * label + 20] += 30


def brighter_on_top(image, label):
    image[:20] += 30 * label


def test_a_flip_that_swaps_the_classes_is_found():
    assert verdicts_on(left_or_right) == ["changes", "keeps"]
    assert verdicts_on(left_or_right, least=-0.2) == ["changes", "keeps"]


def test_a_flip_that_only_hides_the_label_is_left_to_aligned_scans():
    assert verdicts_on(brighter_on_top) == ["keeps", "changes"]
    assert verdicts_on(brighter_on_top, least=-0.2) == ["keeps", "keeps"]


def test_labels_that_cannot_be_predicted_prove_nothing():
    assert verdicts_on(left_or_right, shuffled=True) == ["unknown", "unknown"]


@pytest.mark.parametrize("order", ["columns", "rows"])
def test_masks_that_keep_to_the_bottom_are_not_turned_over(order):
    masks = np.empty((15, 1), object)
    for row in range(15):
        pixels = np.zeros((40, 60), bool)
        pixels[20 + row :] = row > 0
        masks[row, 0] = Mask.of(pixels, order)
    assert list(flips.mask_verdicts(masks, ASKED).values()) == ["keeps", "changes"]


def test_the_sample_holds_the_rare_class():
    strata = np.eye(2, dtype=bool)[(np.arange(1000) % 50 == 0).astype(int)]
    assert strata[flips.balanced_rows(strata, 100)].sum(0).tolist() == [80, 20]


def test_layers_have_a_grain_and_specks_have_none():
    specks = np.random.default_rng(0).random((20, 1, 32, 32, 1))
    layers = specks + np.arange(32)[:, None, None] % 2
    assert (flips.have_a_grain(layers), flips.have_a_grain(specks)) == (True, False)
