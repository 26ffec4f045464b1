"""format2/volumes/ holds shards and a checkpoint of float16 volumes. Never write it again."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from feeding import loader_of
from workbench import FOLD_0

from foldwise.artifacts.models import for_any_folder
from foldwise.config.images import AugmentConfig
from foldwise.config.training import DeviceConfig
from foldwise.data.augment import Pipeline
from foldwise.data.shards import ShardSet
from foldwise.device import open_device
from foldwise.inference.predict import EvalStep, predict
from foldwise.inference.tta import Views
from foldwise.modeling.checkpoint import load_network

STORED = Path(__file__).with_name("format2") / "volumes"


def test_the_checkpoint_predicts_the_same_from_the_shards():
    model = EvalStep.load(STORED / "model.safetensors", open_device(DeviceConfig(kind="cpu")))
    shards, oof = ShardSet(STORED / "shards"), pd.read_csv(STORED / "oof.csv")
    assert (shards.image(0).shape, shards.image(0).dtype) == ((2, 8, 8, 1), np.float16)
    rows = oof.id.str.removeprefix("train").astype(int).to_numpy()
    with loader_of(shards, Pipeline(AugmentConfig(), model.spec.input)) as loader:
        found = predict([model], loader, rows, Views(), pd.DataFrame(index=range(len(shards))))
    np.testing.assert_allclose(found[:, 0], oof.label, atol=1e-5)


@pytest.mark.parametrize(("transforms", "resize"), [(["Resize"], "squash"), (["Blur"], "crop")])
def test_a_format_1_model_that_trained_with_a_resize_now_squashes(tmp_path, monkeypatch, transforms, resize):
    monkeypatch.chdir(shutil.copytree(STORED.parents[1] / "format1", tmp_path / "project"))
    record = json.loads((path := Path("data/runs/toy/run.json")).read_text())
    record["config"]["augment"] = {"transforms": transforms}
    path.write_text(json.dumps(record))
    checkpoint = path.with_name(FOLD_0.name) / "model.safetensors"
    copy = for_any_folder(checkpoint)
    (tmp_path / "copy").write_bytes(copy.read_bytes() if isinstance(copy, Path) else copy)
    assert [load_network(each)[1].input.resize for each in (checkpoint, tmp_path / "copy")] == [resize] * 2
