import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pictures import decode, encoded, image_files, picture, write_files

from foldwise.config.images import ImageOptions
from foldwise.data import duplicates
from foldwise.data.duplicates import HASH, duplicate_pairs, hash_files, hash_image

COPIES = [
    lambda image: encoded(image, "JPEG", quality=30),
    lambda image: encoded(cv2.resize(image, None, fx=0.5, fy=0.5), "JPEG"),
    lambda image: encoded(cv2.resize(image, (224, 224)), "WEBP", method=0),
]


def hashed(data):
    return hash_image(decode(data, 128, ImageOptions()))


def random_hashes(count):
    return np.random.default_rng(0).integers(1, 2**64, (count, 6), dtype=np.uint64).view(HASH)[:, 0]


def flipped(code, bits):
    return code ^ np.uint64(sum(1 << int(bit) for bit in bits))


def test_copies_are_joined_and_the_hashes_follow_the_files(tmp_path):
    originals = [picture(seed, 160, 200) for seed in range(6)]
    data = [
        *map(encoded, originals),
        encoded(originals[0]),
        *(copy(originals[1]) for copy in COPIES),
        b"",
        b"",
    ]
    folder = write_files(tmp_path / "images", {f"{row}.img": item for row, item in enumerate(data)})

    def pairs():
        files = image_files(folder, [f"{row}.img" for row in range(len(data))])
        return duplicate_pairs(hash_files(files, tmp_path), 8).tolist()

    assert pairs() == pairs() == [[0, 6], [1, 7], [1, 8], [1, 9]]
    write_files(folder, {"6.img": data[2]})
    assert pairs()[0] == [2, 6]


@given(st.integers(0, 16).flatmap(lambda d: st.sets(st.integers(0, 63), min_size=d, max_size=d)))
def test_the_distance_is_exact_wherever_the_bits_differ(bits):
    hashes = random_hashes(300)
    hashes[7] = 1, flipped(hashes["coarse"][200], bits), hashes["fine"][200]
    assert duplicate_pairs(hashes, len(bits)).tolist() == [[7, 200]]
    assert not bits or not len(duplicate_pairs(hashes, len(bits) - 1))


def test_a_large_set_loses_no_pair():
    hashes, random = random_hashes(40_000), np.random.default_rng(1)
    for row in range(0, 1000, 2):
        coarse = flipped(hashes["coarse"][row], random.choice(64, 8, replace=False))
        hashes[row + 1] = row + 1, coarse, hashes["fine"][row]
    assert duplicate_pairs(hashes, 8).ravel().tolist() == list(range(1000))


def test_a_crowd_of_look_alikes_is_neither_joined_nor_compared_in_full(monkeypatch, capsys):
    monkeypatch.setattr(duplicates, "_CHEAP_COMPARISONS", 0)
    hashes = random_hashes(10_000)
    hashes[["coarse", "fine"]][:9000] = hashes[["coarse", "fine"]][0]
    hashes[5] = hashes[4]
    hashes[9999] = 1, flipped(hashes["coarse"][9500], [3]), hashes["fine"][9500]
    assert duplicate_pairs(hashes, 4).tolist() == [[4, 5], [9500, 9999]]
    assert "9,000 images are blank or look like very many others" in capsys.readouterr().out
    assert sum(len(left) for left, _ in duplicates._close_pairs(hashes["coarse"], 4)) < 9000**2 / 20


def test_blank_images_join_only_as_a_few_exact_copies():
    shades = [0] * 20 + [100, 101, 102, 100]
    hashes = np.array([hash_image(np.full((32, 32, 3), shade, np.uint8)) for shade in shades])
    assert duplicate_pairs(hashes, 8).tolist() == [[20, 23]]


@pytest.mark.parametrize("count", [0, 1])
def test_too_few_images_to_pair(count):
    assert duplicate_pairs(random_hashes(count), 8).shape == (0, 2)


def test_real_photos_join_their_copies_and_nothing_else(shared):
    folders = ("beans/test_images", "cassava/train_images", "melanoma/jpeg/train", "rsna/dicom")
    paths = [path for folder in folders for path in sorted((shared / folder).iterdir())]
    hashes = [hashed(path.read_bytes()) for path in paths]
    expected = []
    for row in [*range(0, len(paths), 30), len(paths) - 1]:
        for copy in COPIES:
            expected.append([row, len(hashes)])
            hashes.append(hashed(copy(decode(paths[row].read_bytes(), 400, ImageOptions()))))
    assert duplicate_pairs(np.array(hashes), 8).tolist() == expected
