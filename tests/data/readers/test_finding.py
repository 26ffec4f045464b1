import gzip
import pickle
import shutil

import pytest
from pictures import encoded, error, image_files, picture, tfrecord, write_files

from foldwise import InputError
from foldwise.data.readers import UnreadableImage
from foldwise.data.readers.matching import match

EXAMPLES = [
    {"target": 300, "image": encoded(picture(n)), "age": 0.5, "image_name": b"%d.png" % n} for n in range(3)
]


@pytest.mark.parametrize(
    ("id_", "name"),
    [
        ("00123", "00123.jpg"),
        ("a.jpg", "a.jpg"),
        ("a.jpg", "a.png"),
        ("a", "A.JPG"),
        ("1.2.826.0.1", "1.2.826.0.1.dcm"),
        ("1.2.826.0.1", "study/1.2.826.0.1"),
        ("a", "deep/er/a.jpeg"),
        ("cat\\a", "cat/a.png"),
        ("./train/a.jpg", "a.jpg"),
    ],
)
def test_an_id_finds_its_file(id_, name):
    others = ["123.jpg", "a.json", "ab.jpg", "1.2.826.0.dcm"]
    assert match([id_], [*others, name], "train/") == ([name], {})


def test_a_missing_image_never_borrows_another():
    found, _ = match(["a.jpg", "a.png", "A", "cat/b.jpg", "1"], ["a.png", "dog/b.jpg", "01.jpg"], "")
    assert found == [None, "a.png", None, None, None]


def test_an_id_that_fits_two_files_is_refused(tmp_path):
    files = image_files(write_files(tmp_path, {"cat/a.png": b"", "dog/a.png": b""}), ["a"])
    with pytest.raises(UnreadableImage, match=r"several files .* cat/a\.png, dog/a\.png"):
        files.read(0, 64)


@pytest.mark.parametrize("form", ["folder", "one file", "gzip", "zip"])
def test_tfrecords(tmp_path, form):
    data = tfrecord(EXAMPLES)
    root = write_files(
        tmp_path / "data", {"records/a.tfrec": gzip.compress(data) if form == "gzip" else data}
    )
    if form == "zip":
        root = shutil.make_archive(root, "zip", root)
    files = image_files(root, ["2", "0.png"], "records/a.tfrec" if form == "one file" else "records")
    for copy in (files, pickle.loads(pickle.dumps(files))):
        assert [error(copy.read(row, 64), picture(seed)) for row, seed in enumerate((2, 0))] == [0, 0]


def test_tfrecord_ids_may_be_numbers(tmp_path):
    write_files(tmp_path, {"a.tfrecords": tfrecord([{"id": 1234, "image/encoded": encoded(picture())}])})
    assert error(image_files(tmp_path, ["1234"]).read(0, 64), picture()) == 0


def test_a_cut_tfrecord_is_named_and_gives_what_it_has(tmp_path, capsys):
    files = image_files(write_files(tmp_path, {"a.tfrec": tfrecord(EXAMPLES)[:-99]}), ["0", "1", "2"])
    assert (files.sizes > 0).tolist() == [True, True, False]
    assert "a.tfrec is cut short or damaged after 2 images" in capsys.readouterr().out


def test_tfrecords_with_other_features_say_which(tmp_path):
    with pytest.raises(InputError, match="hold photo, key"):
        image_files(write_files(tmp_path, {"a.tfrec": tfrecord([{"photo": b"x", "key": b"a"}])}), ["a"])


def test_kaggles_own_tfrecord_holds_the_test_photo(shared):
    ids = [path.name for path in (shared / "cassava/test_images").iterdir()]
    packed, plain = (image_files(shared / "cassava", ids, path) for path in ("test_tfrecords", "test_images"))
    image = packed.read(0, 512)
    assert image.shape == (512, 512, 3)
    assert abs(image.mean() - plain.read(0, 512).mean()) < 10
