"""format2/cache/ holds what was cached of format1/'s images and of made-up inputs. Never write it again."""

import shutil
from pathlib import Path

import cv2
import numpy as np
import pytest

from foldwise.config import load_config
from foldwise.data.duplicates import hash_image
from foldwise.data.readers import digests
from foldwise.data.readers.dicom_tags import TagValues
from foldwise.data.readers.tfrecord import RecordFile
from foldwise.data.shards.store import PackedImages
from foldwise.data.storage.root import Root
from foldwise.session import Session

HERE = Path(__file__).parent
CACHE, IMAGES = HERE / "format2/cache", HERE / "format1/competition/train_images"


@pytest.fixture
def todays_digests(tmp_path, monkeypatch):
    monkeypatch.chdir(HERE / "format1")
    return Session(load_config("toy.yaml", [f"paths.data={tmp_path}"])).shard_store.digests()


def test_the_shards_know_their_images_by_todays_digests(todays_digests):
    np.testing.assert_array_equal(PackedImages.load(CACHE / "images.json").digests, todays_digests)


def test_cached_digests_are_used_only_in_their_own_format(todays_digests, tmp_path, monkeypatch):
    with np.load(path := shutil.copyfile(CACHE / "digests.npz", tmp_path / "digests.npz")) as stored:
        stamps = stored["known"][0]

    def read():
        return digests.read_digests(lambda row: 7, stamps, path, remote=False).tolist()

    assert read() == todays_digests[:12].tolist()
    monkeypatch.setattr(digests, "FORMAT", digests.FORMAT + 1)
    assert read() == [7] * 12


def test_a_stored_hash_is_todays():
    image = cv2.imread(str(IMAGES / "train0000.png"), cv2.IMREAD_COLOR_RGB)
    stored, today = np.load(CACHE / "hashes.npy")[0], hash_image(image)
    assert (stored.dtype, stored["exact"]) == (today.dtype, today["exact"])
    assert np.bitwise_count(stored["coarse"] ^ today["coarse"]) <= 2  # Another CPU may round otherwise.


def test_a_tfrecords_index_finds_its_images():
    file = RecordFile(Root(str(CACHE)), "two.tfrec")
    spans = file.index(CACHE / "tfrecord.json").images
    assert file.read(spans["train0001"]) == (IMAGES / "train0001.png").read_bytes()


def test_dicom_tags_open():
    assert TagValues.load(CACHE / "tag.json").values == ["ann", "bob", "ann"]
