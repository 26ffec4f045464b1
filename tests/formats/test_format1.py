"""format1/ is a small project as format 1 stored it. Never write it again: users' files will not be."""

import hashlib
import json
import os
import shutil
import time
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
import pytest
from sessions import ledger_of
from workbench import FOLD_0, oof_of, train_here

import foldwise
from foldwise.artifacts.blends import BlendRecord
from foldwise.config import load_config
from foldwise.core.records import key_of
from foldwise.data.shards import ShardSet
from foldwise.session import Session

STORED = Path(__file__).with_name("format1")


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "project"))


def test_the_folds_run_and_predictions_are_used_as_they_are(capsys):
    assert Path(foldwise.folds("toy.yaml")["path"]).parent.name == "3a8144f689b17464"
    blend = BlendRecord.load(Path("submissions/toy.json"))
    Path("submissions/toy.csv").unlink()
    assert foldwise.run("toy.yaml")["score"] == blend.score
    assert Path("submissions/toy.csv").read_text() == (STORED / "submissions/toy.csv").read_text()
    assert "Device" not in (said := capsys.readouterr().out) and "Predicting" not in said


def test_the_shards_hold_their_pixels():
    shards = ShardSet(next(Path("data/shards").glob("*/raw")))
    original = cv2.imread("competition/test_images/test0002.png", cv2.IMREAD_COLOR_RGB)
    np.testing.assert_array_equal(shards.image(14), original)


def test_an_unfinished_fold_goes_on_to_the_same_result(capsys):
    job, _ = train_here(load_config("toy.yaml", ["name=unfinished"]))
    assert "Resuming in fold 0 at epoch 1, step 1" in capsys.readouterr().out
    finished = pd.read_csv(Path("data/runs/toy", FOLD_0.name, "oof.csv"))
    np.testing.assert_allclose(oof_of(job).values, finished.iloc[:, 1:4], atol=0.02)


def test_the_bundle_and_its_checkpoints_predict_the_same(monkeypatch):
    shutil.copytree("competition", "kaggle/input/competitions/toy")
    Path("kaggle/working").mkdir()
    monkeypatch.setenv("FOLDWISE_KAGGLE_ROOT", str(Path("kaggle").absolute()))
    result = foldwise.infer("bundle")
    assert result["predicted"] == 3
    assert Path(result["submission"]).read_text() == (STORED / "submissions/toy.csv").read_text()


def test_the_ledger_opens():
    assert [(entry.name, entry.public_score) for entry in ledger_of("toy.yaml")] == [("toy", 0.5)]


@pytest.mark.parametrize("replaced", [False, True])
def test_shards_are_kept_while_their_files_are_untouched(replaced):
    """A checkout has other paths and times than the sample, so its record is rewritten by format 1's rule."""
    store = Session(load_config("toy.yaml")).shard_store
    files = [Path(source.show(row)) for source in store.files.sources for row in range(len(source.sizes))]
    facts = [repr((file.name, file.stat().st_size, str(file.stat().st_mtime_ns))).encode() for file in files]
    stamps = [int.from_bytes(hashlib.blake2b(text, digest_size=8).digest()) for text in facts]
    stored = next(Path("data/shards").glob("*/raw"))
    shard = stored.parent.rename(store._folder) / "raw/0000.shard"
    record = json.loads(shard.with_suffix(".json").read_text())
    record["source"] = key_of(np.array(stamps, np.uint64), {})
    shard.with_suffix(".json").write_text(json.dumps(record))
    shard.touch()
    written = shard.stat().st_mtime_ns
    if replaced:
        time.sleep(0.02)  # A file system's clock moves in ticks.
        before = files[3].stat()
        files[3].write_bytes(files[3].read_bytes())
        os.utime(files[3], ns=(before.st_atime_ns, before.st_mtime_ns))
    Session(load_config("toy.yaml")).shard_store.ensure()
    assert (shard.stat().st_mtime_ns != written) == replaced
    assert Session(load_config("toy.yaml")).shard_store.is_packed()
