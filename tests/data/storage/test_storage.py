import pickle
import shutil
import zipfile

import file_servers
import fsspec
import pytest
from pictures import write_files

from foldwise import InputError
from foldwise.data.storage import Root, UnreadableFile

FILES = {"train.csv": b"id\n1\n", "images/a b.png": b"one", "images/deep/é#2.png": b"three"}
CLUTTER = {
    "images/._a b.png": b"x",
    "__MACOSX/images/._a b.png": b"x",
    "images/.ipynb_checkpoints/c.png": b"x",
}
PLACES = [
    "folder",
    "file url",
    "zip",
    "zipped folder",
    "http",
    "zip on http",
    "zip on plain http",
    "gs",
    "zip on gs",
]


@pytest.fixture
def folder(tmp_path):
    return write_files(tmp_path / "data", FILES | CLUTTER)


@pytest.fixture(params=PLACES)
def root(request, folder, tmp_path, monkeypatch):
    place = request.param
    inside = {"root_dir": tmp_path, "base_dir": "data"} if place == "zipped folder" else {"root_dir": folder}
    shutil.make_archive(tmp_path / "data", "zip", **inside)
    name = "data.zip" if "zip" in place else "data"
    if "http" in place:
        handler = file_servers.RangedWebsite if place == "zip on http" else file_servers.Website
        with file_servers.serve(tmp_path, handler) as url:
            yield Root(f"{url}/{name}")
    elif "gs" in place:
        pytest.importorskip("gcsfs")
        with file_servers.serve(tmp_path, file_servers.Bucket) as url:
            monkeypatch.setenv("STORAGE_EMULATOR_HOST", url)
            for protocol in ("gs", "gcs"):
                monkeypatch.setitem(fsspec.config.conf, protocol, {"token": "anon", "endpoint_url": url})
            yield Root(f"gs://bucket/{name}")
    else:
        yield Root(f"{'file://' if place == 'file url' else ''}{tmp_path / name}/")


def test_every_place_reads_alike(root):
    root = pickle.loads(pickle.dumps(root))
    assert root.list() == ["images", "train.csv"]
    assert root.list("images/") == ["a b.png", "deep"]
    assert root.files("./images") == {"a b.png": 3, "deep/é#2.png": 5}
    assert {name: root.read(name) for name in FILES} == FILES
    assert root.read("train.csv", 2) == b"id"
    assert b"".join(root.chunks("train.csv", 2)) == FILES["train.csv"]
    assert [root.is_dir(path) for path in ("", "images", "train.csv", "image")] == [True, True, False, False]
    assert [root.exists(path) for path in ("images", "train.csv", "image")] == [True, True, False]
    assert root.files("image") == {}
    with pytest.raises(UnreadableFile, match=r"test\.csv: there is no such file"):
        root.read("test.csv")


def test_paths_may_leave_the_root_or_enter_a_zip(folder, tmp_path):
    shutil.make_archive(folder / "images", "zip", folder, "images")
    root = Root(str(folder / "images"))
    assert root.read("../train.csv") == root.read(str(folder / "train.csv")) == FILES["train.csv"]
    assert root.files("../images.zip") == root.files("../images.zip/images") == root.files()


def test_links_are_followed_but_not_in_circles(folder):
    (folder / "images/loop").symlink_to(folder / "images")
    (folder / "images/broken.png").symlink_to(folder / "nowhere")
    (folder / "linked").symlink_to(folder / "images/deep")
    assert list(Root(str(folder)).files()) == [
        "images/a b.png",
        "images/broken.png",
        "images/deep/é#2.png",
        "linked/é#2.png",
        "train.csv",
    ]


def test_a_replaced_zip_is_read_anew_and_damage_is_named(tmp_path):
    path = tmp_path / "data.zip"
    for content in (b"first", b"the second"):
        with zipfile.ZipFile(path, "w") as archive:
            archive.writestr("a.txt", content)
        assert Root(str(path)).read("a.txt") == content
    path.write_bytes(path.read_bytes().replace(b"second", b"secant") + b"\0")
    with pytest.raises(UnreadableFile, match="damaged"):
        Root(str(path)).read("a.txt")
    path.write_bytes(path.read_bytes()[:50])
    with pytest.raises(InputError, match="not a whole zip"):
        Root(str(path)).list()


def test_a_failing_server_is_not_taken_for_a_missing_file(folder):
    class Failing(file_servers.Website):
        def send_head(self):
            self.send_error(503)

    with file_servers.serve(folder, Failing) as url:
        for ask in (Root(url).exists, Root(url).read):
            with pytest.raises(InputError, match="could not be read: 503") as caught:
                ask("train.csv")
            assert not isinstance(caught.value, UnreadableFile)


def test_any_fsspec_protocol_works(folder):
    for url in (f"local://{folder}", f"simplecache::local://{folder}"):
        assert Root(url).files("images") == {"a b.png": 3, "deep/é#2.png": 5}
        assert Root(url).read("train.csv") == FILES["train.csv"]


def test_an_unknown_protocol_is_a_message():
    with pytest.raises(InputError, match="nonsense"):
        Root("nonsense://bucket").list()
