import cv2
import numpy as np
import pytest
from scenes import cropped, jpeg, scene

from foldwise.audit import copies, neighbours
from foldwise.audit.alignment import Sketch, match


def rotated(image):
    return cv2.warpAffine(image, cv2.getRotationMatrix2D((60, 60), 20, 1.1), (120, 120))


@pytest.mark.parametrize(
    ("edit", "words"),
    [
        (lambda image: image[:, ::-1], "flipped"),
        (lambda image: image[::-1], "flipped"),
        (np.rot90, "turned"),
        (lambda image: np.rot90(image, 2), "turned"),
        (lambda image: image.transpose(1, 0, 2), "flipped and turned"),
        (cropped, "cropped"),
        (lambda image: cropped(image)[:, ::-1], "flipped and cropped"),
        (rotated, "turned and cropped"),
        (lambda image: cv2.resize(image, (90, 70), interpolation=cv2.INTER_AREA), "the same view"),
        (lambda image: jpeg(cv2.convertScaleAbs(image, alpha=0.8, beta=20)), "the same view"),
    ],
)
def test_an_edited_copy_is_confirmed_and_described(edit, words):
    original, copy = Sketch(scene(0)), Sketch(np.ascontiguousarray(edit(scene(0))))
    assert [str(match(original, copy)), str(match(copy, original))] == [words, words]


def test_an_image_too_small_for_keypoints_is_found_when_it_is_turned():
    image = scene(0, 16)
    assert str(match(Sketch(image), Sketch(np.rot90(image)))) == "turned"


def test_a_flipped_volume_is_a_copy():
    volume = np.stack([scene(seed)[..., :1] for seed in range(4)]).astype(np.uint16)
    assert str(match(Sketch(volume), Sketch(volume[::-1, :, ::-1]))) == "flipped"


def test_look_alikes_are_no_copies():
    first, second = Sketch(scene(1, layout=0)), Sketch(scene(2, layout=0))
    assert np.vdot(first.thumbnail, second.thumbnail) > 0.88
    assert match(first, second) is None


def test_a_shared_banner_makes_no_copy():
    first, second = scene(1), scene(2)
    second[:50] = first[:50]
    assert match(Sketch(first), Sketch(second)) is None


def test_two_handwritten_ones_are_no_copies():
    strokes = [cv2.line(np.zeros((28, 28, 3), np.uint8), (x, 4), (13, 23), (255,) * 3, 2) for x in (15, 16)]
    assert match(*map(Sketch, strokes)) is None


def test_the_search_joins_each_set_and_leaves_blank_tiles_alone():
    images = [scene(seed, 64, layout=seed % 3) for seed in range(20)]
    images += [np.rot90(images[3]), images[3][::-1], cropped(images[7]), *[np.zeros_like(images[0])] * 3]
    features = np.random.default_rng(0).normal(size=(len(images), 8))
    features[22] = features[7]  # Only the crop is near its original here.
    found = copies.find_copies(features, np.arange(len(images)) + 100, lambda row: images[row - 100])
    pairs = (found.pairs - 100).tolist()
    assert len(pairs) == 3
    assert [7, 22] in pairs
    assert {row for pair in pairs for row in pair} == {3, 20, 21, 7, 22}


def test_the_search_ends_after_a_long_run_without_a_copy(monkeypatch):
    monkeypatch.setattr(copies, "_PATIENCE", 6)
    images = [scene(seed, 48) for seed in (*range(20), 5)]
    features = np.array([image[:4, 0, 0] for image in images], float)
    found = copies.find_copies(features, np.arange(21), images.__getitem__)
    assert (found.pairs.tolist(), found.compared) == ([[5, 20]], 7)


@pytest.mark.parametrize("crowd", [0, 1500])
def test_many_rows_are_searched_by_cells_and_the_close_pairs_come_first(monkeypatch, crowd):
    for name, value in {"_MOST_EXACT": 500, "_ROWS_A_CELL": 100, "_MOST_SEARCHED": 1000}.items():
        monkeypatch.setattr(neighbours, name, value)
    sizes, nearest = [], neighbours._nearest
    monkeypatch.setattr(neighbours, "_nearest", lambda *args: sizes.append(len(args[2])) or nearest(*args))
    random = np.random.default_rng(0)
    points = random.normal(size=(3000 + crowd, 16))
    points[50:100] = points[:50] + random.normal(0, 0.05, (50, 16))
    points[3000:] = 30
    pairs = np.sort(neighbours.close_pairs(points))
    assert set(map(tuple, pairs[pairs[:, 1] < 3000][:100])) == {(row, row + 50) for row in range(50)}
    assert max(sizes) <= 1000
