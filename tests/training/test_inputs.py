"""Each kind of input is learned from, and holds through resuming, the report and the bundle."""

import json
import re
import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import load_file
from signals import VOLUME, edge, one_slice, one_tile, order_of_slices, planted, sixth_channel
from workbench import FOLD_0, oof_of, train_here, work_here

import foldwise
from foldwise.core.errors import InputError, OutOfTime
from foldwise.runtime.heartbeat import Heartbeat

# In so few steps, BatchNorm's running statistics lag too far for one odd slice.
NO_NORM = ["task.images.channels=3", "model={name: 'tiny:Tiny', args: {batchnorm: false}}", "train.lr=0.03"]
BANDS = "task.images={channels: 6, dtype: uint16}"


@pytest.mark.parametrize(
    ("write", "overrides", "sees"),
    [
        (edge, [], False),
        (edge, ["augment.transforms=[Resize]"], True),
        (edge, ["train={resize: pad, image_size: 32}"], True),
        (edge, ["train.image_size=[16, 64]"], True),
        (sixth_channel, [BANDS], True),
        (one_slice, [VOLUME, *NO_NORM, "model.items=attention"], True),
        (order_of_slices, [VOLUME, "model.items=max"], False),
        (order_of_slices, [VOLUME, "model.items=gru"], True),
        (order_of_slices, [VOLUME, "model.items=3d"], True),
        (one_tile, ["task.images={tile: 32, items: 3}"], True),
    ],
)
def test_a_signal_is_learned_only_by_the_input_that_shows_it(tmp_path, write, overrides, sees):
    score = train_here(planted(write, tmp_path, *overrides))[1].score
    assert (score > 0.95) if sees else (score < 0.8), score


def test_scaling_comes_from_the_folds_training_rows_and_travels_with_the_weights(tmp_path):
    job, _ = train_here(planted(sixth_channel, tmp_path, BANDS, "train.epochs=1", "predict.tta=none"))
    with safe_open(job.run.fit(FOLD_0).checkpoint, "pt") as file:
        spec = json.loads(file.metadata()["foldwise"])
    trained = np.stack([job.shards.image(row) for row in job.folds.split(0).train])
    np.testing.assert_allclose(spec["mean"], trained.mean((0, 1, 2)) / 65535, 1e-6)
    arrays = [np.load(tmp_path / f"competition/train/{id_}.npy") for id_ in oof_of(job).ids]
    np.testing.assert_allclose(foldwise.load(job.run.path).predict(arrays), oof_of(job).values, atol=1e-5)


@pytest.mark.parametrize("items", ["lstm", "3d"])
def test_a_stopped_run_on_volumes_ends_like_an_unbroken_one(tmp_path, items):
    rich = [VOLUME, f"model.items={items}", "train={epochs: 2, cutmix: 1, ema: 0.9}"]
    rich += ["augment.transforms=[ItemFlip, ShiftScaleRotate, GaussianBlur, CoarseDropout]"]
    whole, _ = train_here(planted(one_slice, tmp_path, *rich))
    config = planted(one_slice, tmp_path, *rich, "name=broken")
    heartbeat = Heartbeat(lambda beat: setattr(heartbeat, "asked_to_stop", "epoch 2" in beat.title))
    with pytest.raises(OutOfTime):
        train_here(config, heartbeat=heartbeat)
    weights = (load_file(job.run.fit(FOLD_0).checkpoint) for job in (whole, train_here(config)[0]))
    torch.testing.assert_close(*weights, atol=0, rtol=0)


HOOK = """
import numpy as np

def pixels(row, paths):
    volume = np.load(paths[0])[::-1]
    volume[0, 0, 0] = np.nan
    return volume
"""


def test_a_hook_reads_volumes_for_the_doctor_the_report_and_the_bundle(tmp_path, monkeypatch, capsys):
    work_here(monkeypatch)
    (hook := tmp_path / "hook.py").write_text(HOOK)
    config = planted(one_slice, tmp_path, VOLUME, f"task.hooks.pixels={hook}:pixels", "train.epochs=1")
    checks = foldwise.doctor(config)["findings"]
    assert not [check for check in checks if check["level"] == "fail"]
    submission = pd.read_csv(foldwise.run(config)["submission"])
    assert "52 NaN or infinite values, in 52 images" in " ".join("".join(capsys.readouterr()).split())
    page = (tmp_path / foldwise.report(config)["path"]).read_text()
    assert len(re.findall("data:image/jpeg", page)) >= 32
    bundle = foldwise.bundle(config)["path"]

    hook.write_text(HOOK.replace("::-1", ":"))
    with pytest.raises(InputError, match=r"task\.hooks\.pixels"):
        foldwise.train(config)
    hook.unlink()
    shutil.rmtree(tmp_path / "data/shards")
    for source in (bundle, tmp_path / "data/runs/run"):
        found = foldwise.load(source).predict(tmp_path / "competition/test")
        np.testing.assert_allclose(found.iloc[:, 0], submission.label, atol=1e-5)
