"""Kaggle as users report it: slow datasets, refused statuses, expiring logins, cuts and rate limits."""

import json
import zipfile
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from kaggle_tree import read_tree
from sessions import ledger_of
from stand_in import SLUG, USER, Reply, after_acting, instead, refusal, zipped

import foldwise
from foldwise import FoldwiseError, InputError
from foldwise.commands import kernel as kernel_command
from foldwise.kaggle import datasets, package

RAW, PUSHED = Path("data/raw", SLUG), "pushed.json"
DENIED = refusal(403, "Permission 'kernels.get' was denied")


@pytest.fixture(autouse=True)
def _light_packs(monkeypatch):
    monkeypatch.setattr(kernel_command, "_check", lambda *_: None)
    monkeypatch.setattr(package, "_own_code", dict)


@pytest.fixture
def csv(kaggle, config, competition):
    config["task"]["root"] = str(competition)
    (path := Path("submissions/toy.csv")).parent.mkdir()
    path.write_bytes(kaggle.solution)
    return path


def to_its_end(config, *overrides):
    with pytest.raises(FoldwiseError, match="ended without leaving the run"):
        foldwise.kernel(config, *overrides)


def test_a_crash_that_is_listed_as_complete_fails_the_command(kaggle, config, csv):
    kaggle.crash = "Notebook Threw Exception"
    with pytest.raises(FoldwiseError, match="Notebook Threw Exception"):
        foldwise.submit(config)
    assert [entry.status for entry in ledger_of(config)] == ["error"]


def test_each_notebook_mounts_its_own_version(kaggle, config):
    mounted, kaggle.processing = [], 300

    def run(kernel):
        (files,) = kaggle.datasets.values()
        mounted.append(any(name in kernel["text"] for name in files))
        return {}

    kaggle.run_notebook = run
    to_its_end(config)
    to_its_end(config, "train.epochs=7")
    assert mounted == [True, True] and kaggle.count("SaveKernel") == 2


def test_a_dataset_that_never_gets_ready_gets_no_notebook(kaggle, config):
    kaggle.processing = 1e9
    with pytest.raises(FoldwiseError, match="No notebook was pushed"):
        foldwise.kernel(config)
    assert not kaggle.count("SaveKernel")


def test_an_interrupted_wait_uploads_nothing_again_but_a_deleted_dataset_does(kaggle, config, monkeypatch):
    def interrupt(minutes):
        raise KeyboardInterrupt

    kaggle.processing = 300
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(datasets, "polls", interrupt)
        foldwise.kernel(config)
    to_its_end(config)
    assert kaggle.count("PUT") == 1
    kaggle.datasets.clear()
    to_its_end(config)
    assert (kaggle.count("PUT"), len(kaggle.kernels)) == (2, 2)


def test_a_dataset_that_another_machine_has_replaced_is_uploaded_again(kaggle, config):
    to_its_end(config)
    (files,) = kaggle.datasets.values()
    ours = set(files)
    files.clear()
    to_its_end(config)
    assert [set(files) for files in kaggle.datasets.values()] == [ours]


@pytest.mark.parametrize("reply", [DENIED, refusal(404, "Not found"), Reply(status=503)])
def test_a_refused_status_is_waited_out(kaggle, config, reply):
    kaggle.faults["GetKernelSessionStatus"] = [instead(reply)] * 15
    to_its_end(config)
    assert kaggle.count("SaveKernel") == 1


def test_a_status_that_stays_refused_replaces_nothing(kaggle, config):
    kaggle.faults["GetKernelSessionStatus"] = [instead(DENIED)] * 80
    for overrides in ([], ["train.epochs=7"]):
        with pytest.raises(FoldwiseError, match=rf"(?s)may well be running.*{PUSHED}"):
            foldwise.kernel(config, *overrides)
    to_its_end(config)
    assert kaggle.count("SaveKernel") == 1


@pytest.fixture
def login(kaggle, monkeypatch):
    """It expires after an hour, and the notebook runs for two."""
    monkeypatch.delenv("KAGGLE_KEY")
    soon = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    fields = {"refresh_token": "made-up-refresh", "access_token": "made-up-old", "username": USER}
    (path := Path.home() / ".kaggle/credentials.json").parent.mkdir()
    path.write_text(json.dumps(fields | {"access_token_expiration": soon}))
    kaggle.expiries["made-up-old"] = 3600
    kaggle.GetKernelSessionStatus = lambda _: {"status": "RUNNING" if kaggle.now() < 7200 else "COMPLETE"}
    return fields


@pytest.mark.parametrize("expired", [DENIED, refusal(401, "Unauthenticated")], ids=["403", "401"])
def test_a_login_is_refreshed_during_a_long_wait(kaggle, config, login, expired):
    kaggle.expired = expired
    kaggle.faults["GetDatasetStatus"] = [instead(Reply(status=400))]  # A 403 would refresh it too soon.
    to_its_end(config)
    assert kaggle.now() >= 7200 and kaggle.count("GenerateAccessToken") == 1


def test_a_revoked_login_is_named_and_the_notebook_remembered(kaggle, config, login):
    kaggle.expired = DENIED
    kaggle.faults["GetDatasetStatus"] = [instead(Reply(status=400))]
    kaggle.faults["GenerateAccessToken"] = [instead(refusal(401, "Revoked"))]
    with pytest.raises(InputError, match=r"credentials\.json"):
        foldwise.kernel(config)
    assert list(Path("data").rglob(PUSHED))


def test_a_cut_download_goes_on_from_the_link_in_hand(kaggle, config):
    kaggle.faults["GET"] = [after_acting(cut=5000)]
    foldwise.download(config)
    assert kaggle.count("DownloadDataFiles") == 1 and read_tree(RAW) == kaggle.files


def test_a_link_that_has_expired_is_asked_for_again(kaggle, config):
    kaggle.faults["GET"] = [after_acting(cut=5000), instead(refusal(400, "ExpiredToken"))]
    foldwise.download(config)
    assert kaggle.count("DownloadDataFiles") == 2 and kaggle.requests("GET")[-1]["Range"] == "bytes=5000-"


def test_a_cut_upload_sends_no_byte_twice(kaggle, config, csv):
    kaggle.upload_cuts = [10] * 12
    assert foldwise.submit(config)["public_score"] == 1
    assert (kaggle.uploaded, kaggle.count("StartSubmissionUpload")) == (csv.stat().st_size, 1)


def test_a_cut_dataset_arrives_whole(kaggle, config):
    kaggle.upload_cuts = [100, 0, 100]
    to_its_end(config)
    (pack,) = Path("data").rglob("*.pack")
    assert zipfile.is_zipfile(pack) and list(kaggle.datasets.values()) == [{pack.name: pack.read_bytes()}]
    assert kaggle.uploaded == pack.stat().st_size


@pytest.mark.parametrize(
    ("faults", "places"),
    [([after_acting(status=503)], 1), ([instead(Reply(status=503)), instead(Reply(status=410))], 2)],
    ids=["its answer is lost", "its place expires"],
)
def test_an_upload_begins_again_only_if_it_must(kaggle, config, csv, faults, places):
    kaggle.faults["PUT"] = list(faults)
    assert foldwise.submit(config)["public_score"] == 1
    assert kaggle.count("StartSubmissionUpload") == places


@pytest.mark.parametrize("zips", [True, False])
def test_with_no_archive_the_files_come_one_by_one(kaggle, config, zips):
    kaggle.has_archive, kaggle.zips_files, kaggle.files_a_window = False, zips, 25
    odd = {"a b.zip": zipped({"x": b"x"}), "a.xlsx": zipped({"x": b"x"}), "a.xml": b"<a/>", "empty": b""}
    kaggle.files |= {f"train_images/{name}": data for name, data in odd.items()}
    wanted = dict(kaggle.files)
    kaggle.files["unused/a.png"] = b"a"
    foldwise.download(config)
    assert read_tree(RAW) == wanted
    assert kaggle.count("DownloadDataFile") - len(wanted) < 10
    assert not foldwise.download(config)["changed"]


def test_a_download_by_files_goes_on_where_it_stopped(kaggle, config):
    kaggle.has_archive = False
    kaggle.faults["DownloadDataFile"] = [lambda act: act()] * 9 + [instead(refusal(400, "No"))]
    with pytest.raises(FoldwiseError):
        foldwise.download(config)
    foldwise.download(config)
    assert read_tree(RAW) == kaggle.files and kaggle.count("GET") == len(kaggle.files)


def test_a_single_file_that_is_cut_with_no_length_is_fetched_again(kaggle, config):
    kaggle.has_archive = kaggle.zips_files = False
    kaggle.faults["GET"] = [after_acting(cut=30, length=False)]
    foldwise.download(config)
    assert read_tree(RAW) == kaggle.files


def test_a_listed_file_cannot_land_outside(kaggle, config):
    kaggle.has_archive, kaggle.files["../evil.csv"] = False, b"evil"
    with pytest.raises(FoldwiseError, match="would land outside"):
        foldwise.download(config)
    assert not kaggle.count("GET")
