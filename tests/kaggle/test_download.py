import json
import subprocess
import sys
import zipfile
from collections import namedtuple
from pathlib import Path

import pytest
from stand_in import KEY, PAGE, SLUG, TOKEN, USER, Reply, after_acting, instead, refusal, zipped

import foldwise
from foldwise import FoldwiseError, InputError
from foldwise.config import load_config
from foldwise.session import Session

RAW, ZIP = Path("data/raw", SLUG), Path(f"data/raw/{SLUG}.zip")


def held():
    return {path.relative_to(RAW).as_posix(): path.read_bytes() for path in RAW.rglob("*") if path.is_file()}


def ranges(kaggle):
    return [request["Range"] for request in kaggle.requests("GET") if "Range" in request]


def with_free_space(monkeypatch, free):
    monkeypatch.setattr("shutil.disk_usage", lambda _: namedtuple("Usage", "free")(free))


def test_a_second_call_does_nothing(kaggle, config):
    assert foldwise.download(config) == {"root": str(RAW.absolute()), "changed": True}
    assert held() == kaggle.files
    kaggle.calls.clear()
    assert not foldwise.download(config)["changed"]
    assert not kaggle.calls


def test_only_what_the_task_needs_is_unpacked_and_the_rest_needs_no_second_download(kaggle, config):
    kaggle.storage["all.zip"] = zipped(
        kaggle.files | {"train_images_big/a.png": b"a", "records/0.tfrec": b"b"}
    )
    foldwise.download(config)
    assert held() == kaggle.files
    foldwise.download(config, "task.train_images=records")
    assert held() == kaggle.files | {"records/0.tfrec": b"b"}
    assert kaggle.count("GET") == 1


@pytest.mark.parametrize("keep_zip", [True, False])
def test_a_deleted_image_is_restored(kaggle, config, keep_zip):
    foldwise.download(config)
    (RAW / "train_images/train0003.png").unlink()
    if not keep_zip:
        ZIP.unlink()
    foldwise.download(config)
    assert held() == kaggle.files
    assert kaggle.count("GET") == (1 if keep_zip else 2)


@pytest.mark.parametrize("mended", [b"red", b"yellow"])
def test_a_table_that_was_mended_in_place_is_never_unpacked_over(kaggle, config, capsys, mended):
    foldwise.download(config)
    (RAW / "train.csv").write_bytes(table := kaggle.files["train.csv"].replace(b"blue", mended, 1))
    (RAW / "train_images/train0003.png").unlink()
    foldwise.download(config)
    assert held() == kaggle.files | {"train.csv": table}
    assert "unlike the archive's: train.csv" in capsys.readouterr().out


def test_an_interrupted_unpacking_is_not_taken_for_the_data(kaggle, config, monkeypatch):
    def interrupted(source, target, size=0):
        target.write(source.read(10))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("shutil.copyfileobj", interrupted)
        foldwise.download(config)
    Session(load_config(config)).source.locate()
    assert held() == kaggle.files


@pytest.mark.parametrize("fault", [{}, {"length": False}, {"stall": True}], ids=["cut", "no length", "stall"])
def test_a_broken_download_goes_on_where_it_stopped(kaggle, config, fault):
    kaggle.faults["GET"] = [after_acting(cut=70_001, **fault)]
    foldwise.download(config, *["kaggle.timeout_seconds=6"] * ("stall" in fault))
    assert ranges(kaggle) == ["bytes=70001-"]
    assert held() == kaggle.files


def test_cuts_that_make_progress_never_use_up_the_retries(kaggle, config):
    kaggle.faults["GET"] = [after_acting(cut=20_000)] * 100
    foldwise.download(config)
    assert len(ranges(kaggle)) > 10
    assert held() == kaggle.files


def give_up_half_way(kaggle, config):
    kaggle.faults["GET"] = [after_acting(cut=70_001), *[instead(Reply(status=503))] * 5]
    with pytest.raises(FoldwiseError, match="run the same command again") as caught:
        foldwise.download(config)
    assert "signature" not in str(caught.value)
    assert not ZIP.exists()


def test_a_later_command_resumes(kaggle, config):
    give_up_half_way(kaggle, config)
    foldwise.download(config)
    assert ranges(kaggle) == ["bytes=70001-"]
    assert held() == kaggle.files


def test_an_archive_that_changed_meanwhile_is_not_joined_to_the_old_one(kaggle, config):
    give_up_half_way(kaggle, config)
    kaggle.storage["all.zip"] = zipped(files := {"news.txt": b"v2"} | kaggle.files)
    foldwise.download(config)
    assert (held(), ranges(kaggle)) == (files, [])
    assert not list(RAW.parent.glob("*.partial"))


def test_a_server_without_ranges_starts_over(kaggle, config):
    kaggle.ranges, kaggle.faults["GET"] = False, [after_acting(cut=70_001)]
    foldwise.download(config)
    assert held() == kaggle.files


def flipped(data):
    return data[:5000] + bytes([data[5000] ^ 1]) + data[5001:]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda data: Reply(flipped(data)), "corrupt"),
        (lambda data: Reply(bytes(len(data))), "corrupt"),
        (lambda data: Reply(b""), "corrupt"),
        (lambda data: Reply(PAGE), "web page"),
        (lambda data: Reply(PAGE, headers={"Content-Type": "text/html"}), "web page"),
    ],
)
def test_wrong_bytes_are_never_kept(kaggle, config, spoil, words):
    kaggle.faults["GET"] = [instead(spoil(kaggle.storage["all.zip"]))] * 2
    with pytest.raises(FoldwiseError, match=words):
        foldwise.download(config)
    assert [path.name for path in RAW.parent.iterdir() if path.name != ".lock"] == []
    foldwise.download(config)
    assert held() == kaggle.files


def test_429_backs_off_for_as_long_as_it_is_told(kaggle, config, pauses):
    busy = [refusal(429, "Slow down")] * 3 + [refusal(429, "Slow down", **{"Retry-After": "40"})]
    kaggle.faults["DownloadDataFiles"] = [instead(reply) for reply in busy]
    foldwise.download(config)
    assert pauses == [1, 2, 4, 40]


def test_an_endless_429_ends_in_a_message(kaggle, config):
    kaggle.faults["DownloadDataFiles"] = [instead(refusal(429, "Slow down"))] * 99
    with pytest.raises(FoldwiseError, match="too many requests"):
        foldwise.download(config)
    assert kaggle.count("DownloadDataFiles") == 6


@pytest.mark.parametrize(
    "name", ["../evil.txt", "train_images/../../evil.txt", "/tmp/evil.txt", "..\\evil.txt"]
)
def test_a_member_that_would_land_outside_is_refused(kaggle, config, name):
    kaggle.storage["all.zip"] = zipped(kaggle.files | {name: b"evil"})
    with pytest.raises(FoldwiseError, match="would land outside"):
        foldwise.download(config)
    assert not RAW.exists() and not list(Path().rglob("evil.txt"))


@pytest.mark.parametrize("length", [True, False], ids=["from the header", "from the paged listing"])
def test_free_disk_is_checked_first(kaggle, config, monkeypatch, length):
    kaggle.faults["GET"] = [after_acting(length=length)]
    with_free_space(monkeypatch, sum(map(len, kaggle.files.values())) - 1)
    with pytest.raises(FoldwiseError, match=r"kB is needed .* is free"):
        foldwise.download(config)
    assert not list(RAW.parent.glob("*.partial"))


def test_with_no_room_to_unpack_the_zip_is_read_in_place(kaggle, config, monkeypatch):
    with_free_space(monkeypatch, len(kaggle.storage["all.zip"]))
    assert foldwise.download(config)["root"] == str(ZIP.absolute())
    assert sum(foldwise.folds(config)["sizes"]) == 45


def test_a_zip_that_the_user_fetched_needs_no_key(kaggle, config, monkeypatch):
    monkeypatch.delenv("KAGGLE_KEY")
    ZIP.parent.mkdir(parents=True)
    ZIP.write_bytes(kaggle.storage["all.zip"])
    foldwise.download(config)
    assert (held(), kaggle.calls) == (kaggle.files, [])


def test_the_kaggle_commands_partial_file_is_not_trusted(kaggle, config):
    ZIP.parent.mkdir(parents=True)
    ZIP.write_bytes(kaggle.storage["all.zip"][:70_000])
    Path(f"{ZIP}.kaggle-partial").write_text("{}")
    foldwise.download(config)
    assert held() == kaggle.files and zipfile.is_zipfile(ZIP)


@pytest.mark.parametrize("place", [f"input/competitions/{SLUG}", f"input/{SLUG}"])
def test_in_a_notebook_the_mount_is_found(kaggle, config, tmp_path, place):
    (mount := tmp_path / "no-kaggle" / place).mkdir(parents=True)
    assert foldwise.download(config)["root"] == str(mount)
    assert not kaggle.calls


def test_in_a_notebook_nothing_is_downloaded(kaggle, config, monkeypatch):
    monkeypatch.setenv("KAGGLE_KERNEL_RUN_TYPE", "Interactive")
    with pytest.raises(InputError, match="Add Input"):
        foldwise.download(config)
    assert not kaggle.calls


def test_no_key(kaggle, config, monkeypatch):
    monkeypatch.delenv("KAGGLE_KEY")
    with pytest.raises(InputError, match=r"(?s)no Kaggle API key.*settings/api.*make demo"):
        foldwise.download(config)
    assert not kaggle.calls and not Path("data").exists()


def test_a_stale_key(config, monkeypatch):
    monkeypatch.setenv("KAGGLE_KEY", "made-up-stale-key")
    with pytest.raises(InputError, match=r"(?s)rejects the API key in KAGGLE_KEY.*settings/api"):
        foldwise.download(config)


@pytest.mark.parametrize("faults", [[], [instead(refusal(403, "Forbidden"))]], ids=["with a reason", "bare"])
def test_rules_not_accepted(kaggle, config, faults):
    kaggle.rules_accepted, kaggle.faults["DownloadDataFiles"] = False, faults
    with pytest.raises(InputError, match=f"Accept the rules at .*/{SLUG}/rules"):
        foldwise.download(config)


@pytest.mark.parametrize("faults", [[], [instead(refusal(404, "Not found"))]], ids=["403", "404"])
def test_a_mistyped_slug(kaggle, config, faults):
    kaggle.faults["DownloadDataFiles"] = faults
    with pytest.raises(InputError, match=r'(?s)no competition "toy-leafs".*spelling'):
        foldwise.download(config, "task.competition=toy-leafs")


def test_an_outage_is_not_taken_for_a_mistyped_slug(kaggle, config):
    kaggle.has_archive, kaggle.faults["ListDataFiles"] = False, [instead(Reply(status=503))] * 6
    with pytest.raises(FoldwiseError, match="an error of its own"):
        foldwise.download(config)


def test_a_proxys_error_does_not_show_the_signed_link_that_it_quotes(kaggle, config):
    kaggle.faults["GET"] = [instead(Reply(b"Blocked: http://storage/all.zip?signature=made-up", 400))]
    with pytest.raises(FoldwiseError, match=r"Blocked: http://storage/all\.zip$"):
        foldwise.download(config)


def test_a_slug_may_be_the_pages_address_and_never_a_path(config):
    assert foldwise.download(config, f"task.competition=https://www.kaggle.com/competitions/{SLUG}/data")[
        "changed"
    ]
    with pytest.raises(InputError, match="not a slug"):
        foldwise.download(config, "task.competition=../elsewhere")


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (".kaggle/access_token", f"{TOKEN}\n"),
        (".kaggle/kaggle.json", json.dumps({"username": USER, "key": KEY})),
        (".config/kaggle/kaggle.json", json.dumps({"username": USER, "key": KEY})),
        (".kaggle/credentials.json", json.dumps({"username": USER, "refresh_token": "made-up-refresh"})),
    ],
)
def test_each_kind_of_key_works_even_behind_a_stale_token(config, monkeypatch, capsys, file, text):
    monkeypatch.delenv("KAGGLE_KEY")
    monkeypatch.setenv("KAGGLE_API_TOKEN", "made-up-stale-token")
    (Path.home() / file).parent.mkdir(parents=True)
    (Path.home() / file).write_text(text)
    assert foldwise.download(config)["changed"]
    assert "rejects the key in KAGGLE_API_TOKEN" in capsys.readouterr().out


def test_the_environment_that_means_production_by_mistake_is_refused(kaggle, config, monkeypatch):
    monkeypatch.setenv("KAGGLE_API_ENVIRONMENT", "TEST")
    with pytest.raises(InputError, match="KAGGLE_API_ENVIRONMENT"):
        foldwise.download(config)
    assert not kaggle.calls


def test_the_command_never_shows_or_stores_a_key(kaggle, config, monkeypatch):
    monkeypatch.setenv("VERBOSE", "1")
    monkeypatch.setenv("KAGGLE_API_TOKEN", TOKEN)
    kaggle.faults["DownloadDataFiles"] = [instead(refusal(400, f"Bad header: Bearer {TOKEN}"))]
    Path("toy.yaml").write_text(json.dumps(config))
    command = [sys.executable, "-m", "foldwise", "download", "toy.yaml"]
    refused, served = (subprocess.run(command, capture_output=True) for _ in range(2))
    assert (refused.returncode, served.returncode) == (1, 0)
    assert b"Bad header" in refused.stderr and b"Traceback" not in refused.stderr
    stored = [path.read_bytes() for path in Path().rglob("*") if path.is_file()]
    for data in (refused.stdout, refused.stderr, served.stdout, served.stderr, *stored):
        assert TOKEN.encode() not in data and KEY.encode() not in data
