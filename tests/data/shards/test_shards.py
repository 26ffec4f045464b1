import os
import pickle
import shutil
import signal
import subprocess
import sys

import file_servers
import numpy as np
import pytest
from full_disk import files_of_at_most
from pictures import encoded, error, picture
from PIL import Image
from toy import toy_config, write_competition

import foldwise
from foldwise import FoldwiseError, InputError
from foldwise.config import load_config
from foldwise.core import host
from foldwise.data.readers.source import Source
from foldwise.data.shards import store
from foldwise.data.shards.store import ShardStore
from foldwise.session import Session

TRAIN, TEST = 140, 10


@pytest.fixture
def root(tmp_path):
    return write_competition(tmp_path / "toy", TRAIN, TEST)


@pytest.fixture
def settings(root, tmp_path):
    return toy_config(root, tmp_path)


@pytest.fixture
def call(settings):
    def call(function, *overrides):
        return function(Session(load_config(settings, overrides)).shard_store)

    return call


def path_of(root, row):
    return root / (
        f"train_images/train{row:04}.png" if row < TRAIN else f"test_images/test{row - TRAIN:04}.png"
    )


def assert_holds_the_files(shards, root):
    for row in np.flatnonzero(shards.usable):
        assert error(shards.image(row), np.asarray(Image.open(path_of(root, row)))) == 0


def written(folder):
    return [path.stat().st_mtime_ns for path in sorted(folder.glob("*.shard"))]


def rewritten(shards, before):
    return [number for number, time in enumerate(written(shards.folder)) if time != before[number]]


def test_rows_come_back_as_views_and_are_packed_once(call, root):
    assert not call(ShardStore.is_packed)
    shards = pickle.loads(pickle.dumps(call(ShardStore.ensure)))
    assert shards.usable.sum() == TRAIN + TEST
    assert_holds_the_files(shards, root)
    assert not shards.image(0).flags.writeable
    assert len(pickle.dumps(shards)) < 1000
    before = written(shards.folder)
    assert call(ShardStore.is_packed)
    assert rewritten(call(ShardStore.ensure, "folds.count=3", "train.batch_size=4"), before) == []
    assert call(ShardStore.ensure, "shards.size=20").image(0).shape == (20, 24, 3)
    assert_holds_the_files(call(ShardStore.ensure), root)


def test_jpeg_storage_keeps_a_small_jpeg_as_it_is_and_encodes_the_rest(call, root):
    exif = Image.Exif()
    exif[0x0112] = 6
    small, large = picture(0, 40, 48), picture(1, 80, 96)
    files = [
        encoded(small, "JPEG"),
        encoded(small, "JPEG", exif=exif),
        encoded(large, "JPEG"),
        encoded(small),
    ]
    for row, data in enumerate(files):
        path_of(root, row).write_bytes(data)
    raw, jpeg = (call(ShardStore.ensure, f"shards.storage={storage}") for storage in ("raw", "jpeg"))
    assert jpeg.stored_bytes(0) == len(files[0])
    assert max(error(jpeg.image(row), raw.image(row)) for row in range(4)) < 12
    assert jpeg.key == raw.key


def test_a_zip_and_a_url_give_the_same_key_and_pixels(call, root):
    with file_servers.serve(root, file_servers.Website) as url:
        for place in (url, shutil.make_archive(root, "zip", root)):
            shards = call(ShardStore.ensure, f"task.root={place}")
            assert shards.key == call(ShardStore.fingerprint)
            assert_holds_the_files(shards, root)
            shutil.rmtree(shards.folder)


def test_a_changed_file_repacks_its_shard_even_at_the_same_size(call, root):
    path_of(root, 70).write_bytes(encoded(picture(0, 40, 48), "BMP"))
    before = written(call(ShardStore.ensure).folder)
    status = path_of(root, 70).stat()
    path_of(root, 70).write_bytes(encoded(picture(1, 40, 48), "BMP"))
    os.utime(path_of(root, 70), ns=(status.st_atime_ns, status.st_mtime_ns))
    assert not call(ShardStore.is_packed)
    shards = call(ShardStore.ensure)
    assert rewritten(shards, before) == [1]
    assert_holds_the_files(shards, root)


def test_an_image_is_read_again_only_when_touched_and_repacked_only_when_changed(call, root, monkeypatch):
    before = written(call(ShardStore.ensure).folder)
    digests, read, digest = call(ShardStore.digests), [], Source.digest
    monkeypatch.setattr(Source, "digest", lambda source, row: read.append(row) or digest(source, row))
    path_of(root, 70).write_bytes(path_of(root, 70).read_bytes())
    assert rewritten(call(ShardStore.ensure), before) == []
    assert (call(ShardStore.digests) == digests).all() and read == [70]


def test_a_copy_of_the_images_is_not_packed_again_and_then_goes_its_own_way(call, root, tmp_path, capsys):
    first = call(ShardStore.ensure)
    copy = shutil.copytree(root, tmp_path / "copy", copy_function=shutil.copyfile)
    capsys.readouterr()
    assert_holds_the_files(call(ShardStore.ensure, f"task.root={copy}"), copy)
    assert "Packing" not in capsys.readouterr().out
    path_of(copy, 70).write_bytes(encoded(picture(1, 40, 48), "BMP"))
    assert_holds_the_files(call(ShardStore.ensure, f"task.root={copy}"), copy)
    assert_holds_the_files(first, root)


def flip_a_byte(path):
    status, data = path.stat(), bytearray(path.read_bytes())
    data[1000] ^= 1
    path.write_bytes(data)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize(
    "damage",
    [
        flip_a_byte,
        os.unlink,
        lambda path: os.truncate(path, 999),
        lambda p: os.truncate(p.with_suffix(".json"), 9),
    ],
    ids=["a bit", "deleted", "truncated", "its record"],
)
def test_a_damaged_shard_is_packed_again(call, root, damage):
    before = written(folder := call(ShardStore.ensure).folder)
    damage(folder / "0001.shard")
    assert not call(ShardStore.is_packed)
    shards = call(ShardStore.ensure)
    assert rewritten(shards, before) == [1]
    assert_holds_the_files(shards, root)


def test_the_reader_refuses_a_shard_cut_after_the_check(call):
    shards = call(ShardStore.ensure)
    os.truncate(shards.folder / "0000.shard", 640)
    with pytest.raises(FoldwiseError, match=r"0000\.shard is missing, damaged"):
        shards.image(0)


def test_shards_outlive_the_images(call, root):
    first, digests = call(ShardStore.ensure), call(ShardStore.digests)
    for folder in ("train_images", "test_images"):
        shutil.rmtree(root / folder)
    assert (call(ShardStore.digests) == digests).all()
    assert call(ShardStore.fingerprint) == first.key
    assert error(call(ShardStore.ensure).image(3), first.image(3)) == 0
    shutil.rmtree(first.folder)
    assert call(ShardStore.fingerprint) is None
    with pytest.raises(InputError, match=r"no folder .*train_images"):
        call(ShardStore.ensure)


def test_packing_resumes_after_sigkill_in_a_script_with_no_main_guard(call, root, settings, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"""
import os, pathlib, foldwise

def die_before_the_rename(descriptor):
    if list(pathlib.Path({str(tmp_path)!r}).rglob(".0001.shard.*")):
        os.kill(os.getpid(), 9)

os.fsync = die_before_the_rename
foldwise.shards({settings!r})
""")
    assert subprocess.run([sys.executable, script], capture_output=True).returncode == -signal.SIGKILL
    (first,) = tmp_path.rglob("*.shard")
    before = first.stat().st_mtime_ns
    assert not call(ShardStore.is_packed)
    assert_holds_the_files(call(ShardStore.ensure), root)
    assert first.stat().st_mtime_ns == before
    assert not list(tmp_path.rglob("*.partial"))


def test_bad_images_are_listed_together_and_a_skip_is_told_every_time(call, root, capsys):
    good = {row: path_of(root, row).read_bytes() for row in (3, 70, 71, TRAIN + 1)}
    path_of(root, 3).unlink()
    path_of(root, 70).write_bytes(good[70][:500])
    path_of(root, 71).write_bytes(b"")
    path_of(root, TRAIN + 1).write_bytes(b"rubbish")
    with pytest.raises(InputError, match=r"4 of 150 images(?s:.*)task.on_missing=skip") as caught:
        call(ShardStore.ensure)
    expected = ['train.csv, row 5: no image for id "train0003.png"', "0070.png: the file is truncated"]
    expected += ["0071.png: the file is empty", "test0001.png: it is corrupt"]
    assert all(line in str(caught.value) for line in expected)
    for _ in range(2):
        capsys.readouterr()
        shards = call(ShardStore.ensure, "task.on_missing=skip")
        said = capsys.readouterr().out
        assert all(line in said for line in expected)
    assert np.flatnonzero(~shards.usable).tolist() == list(good)
    assert (shards.image(TRAIN + 1) == 128).all()
    for row, data in good.items():
        path_of(root, row).write_bytes(data)
    assert call(ShardStore.ensure).usable.all()


def test_a_long_list_goes_to_a_file(call, root, tmp_path):
    for row in range(100):
        path_of(root, row).unlink()
    with pytest.raises(InputError, match="75 more"):
        call(ShardStore.ensure)
    assert len(next(tmp_path.rglob("bad_images.csv")).read_text().splitlines()) == 101
    assert not list(tmp_path.rglob("*.shard"))


def test_the_wrong_folder_is_an_error_even_when_skipping(call):
    with pytest.raises(InputError, match=r'like "test0000.png"(?s:.*)task.train_images'):
        call(ShardStore.ensure, "task.train_images=test_images", "task.on_missing=skip")


@pytest.mark.parametrize(
    ("disk", "memory", "storage", "reason"),
    [
        (10**9, 10**9, "raw", "fits"),
        (600_000, 10**9, "jpeg", "600.0 kB is free"),
        (10**9, 600_000, "jpeg", "memory"),
    ],
)
def test_storage_follows_the_room(call, monkeypatch, capsys, disk, memory, storage, reason):
    monkeypatch.setattr(store, "free_bytes", lambda path: disk)
    monkeypatch.setattr(host, "memory_bytes", lambda: memory)
    assert call(ShardStore.ensure).storage == storage
    assert reason in capsys.readouterr().out
    monkeypatch.setattr(store, "free_bytes", lambda path: 0)
    assert call(ShardStore.ensure).storage == storage


def test_too_little_room_stops_before_packing(call, monkeypatch, tmp_path):
    monkeypatch.setattr(store, "free_bytes", lambda path: 1000)
    with pytest.raises(FoldwiseError, match=r"the disk has 1\.0 kB free"):
        call(ShardStore.ensure)
    assert not list(tmp_path.rglob("*.shard"))


def test_a_disk_that_fills_is_a_message(call, root, tmp_path):
    with files_of_at_most(300_000), pytest.raises(FoldwiseError, match="disk is full"):
        call(ShardStore.ensure)
    assert not list(tmp_path.rglob("*.partial"))
    assert_holds_the_files(call(ShardStore.ensure), root)


def test_on_kaggle_shards_stay_out_of_the_output(call, on_kaggle, monkeypatch, tmp_path, capsys):
    (tmp_path / "working").mkdir()
    monkeypatch.chdir(tmp_path / "working")
    assert call(ShardStore.ensure, "paths.data=data").folder.is_relative_to(tmp_path / "scratch")
    assert "20 GB" in capsys.readouterr().out


def test_the_verb_shows_each_cores_share(settings, capsys):
    result = foldwise.shards(settings, "device.cores=4")
    assert [(core["images"], core["steps"]) for core in result["cores"]] == [(18, 9)] * 3 + [(16, 9)]
    assert "on 4 cores" in capsys.readouterr().out
    with pytest.raises(InputError, match="6 or 9"):
        foldwise.shards(settings, "device.cores=3")


def test_the_reader_is_light_to_import():
    code = "import sys, foldwise.data.shards; assert not {'pandas', 'torch', 'sklearn'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
