"""The real command on the TPU's code path, with a timm ResNet and its BatchNorm."""

import json
import os
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from workbench import FOLD_0, command, job_for, oof_of, tiny_config

import foldwise

RESNET = (
    "model={name: test_resnet, args: {channels: [8, 8, 8, 8], stem_width: 8}}",
    "train={image_size: 32, lr: 0.01, optimizer: {name: adamw, args: {eps: 1e-3}}}",
    "task.metric=log_loss",
    "predict.tta=dihedral",
)


@pytest.fixture(scope="module")
def eight(toy_root, tmp_path_factory, real_xla):
    config = tiny_config(toy_root, tmp_path_factory.mktemp("eight"), *RESNET, "loader.workers=1")
    flags = f"{os.environ['XLA_FLAGS']} --xla_dump_to={config.paths.data / 'hlo'} --xla_dump_hlo_as_text"
    device = "device={kind: xla-cpu, cores: 8, precision: fp32}"
    done = command(config, "train", device, "--json", XLA_FLAGS=flags)
    assert done.returncode == 0, done.stderr
    return config, json.loads(done.stdout), done.stderr


@pytest.mark.filterwarnings("ignore:The y_prob values do not sum to one")  # They are float32.
def test_every_row_is_scored_once_as_scikit_learn_would(eight, toy_root):
    _, result, _ = eight
    labels = pd.read_csv(toy_root / "train.csv", index_col="image_id").label
    oofs = [pd.read_csv(fold["oof"], index_col="image_id") for fold in result["folds"]]
    assert all(len(oof) % 8 for oof in oofs) and sorted(pd.concat(oofs).index) == sorted(labels.index)
    for fold, oof in zip(result["folds"], oofs, strict=True):
        assert fold["score"] == pytest.approx(
            log_loss(labels[oof.index], oof[["blue", "green", "red"]]), abs=1e-5
        )


def test_two_graphs_serve_every_epoch_and_fold(eight):
    _, result, said = eight
    assert result["cores"] == 8
    assert [(fold["compiles"], fold["fallbacks"]) for fold in result["folds"]] == [(2, []), (0, [])]
    assert "Device: XLA on CPU, 8 cores, fp32 (device.kind is xla-cpu)" in said
    assert "GSPMD" not in said and "Warning" not in said


def test_no_core_gathers_the_rows_of_the_others(eight):
    graphs = "".join(file.read_text() for file in eight[0].paths.data.glob("hlo/*after_optimizations.txt"))
    assert " all-reduce(" in graphs and " all-gather(" not in graphs


def test_eight_cores_predict_what_one_does(eight, toy_root, tmp_path):
    one = tiny_config(toy_root, tmp_path, *RESNET, "device={kind: xla-cpu, cores: 1, precision: fp32}")
    assert foldwise.train(one, fold=0)["cores"] == 1
    np.testing.assert_allclose(oof_of(job_for(one)).values, oof_of(job_for(eight[0])).values, atol=1e-3)


def test_its_checkpoint_predicts_the_same_without_torch_xla(eight, tmp_path):
    config, _, _ = eight
    (tmp_path / "torch_xla.py").write_text("raise ImportError('torch_xla is not installed')")
    variables = {"PYTHONPATH": str(tmp_path)}
    assert subprocess.run(
        [sys.executable, "-c", "import torch_xla"], env=variables, capture_output=True
    ).returncode
    done = command(config, "predict", "predict.tta=none", "--fold", "0", "--json", **variables)
    eager = pd.read_csv(json.loads(done.stdout)["oof"]).iloc[:, 1:4]
    np.testing.assert_allclose(eager, oof_of(job_for(config), FOLD_0).values, atol=1e-4)


def test_bf16_with_tta_gives_a_submission(toy_root, tmp_path):
    config = tiny_config(toy_root, tmp_path, "train.epochs=8", "predict.tta=dihedral", "device.kind=xla-cpu")
    submission = pd.read_csv(foldwise.run(config)["submission"])
    assert (submission.label == pd.read_csv(toy_root / "solution.csv").label).mean() > 0.9
    assert {result.device for result in job_for(config).run.results()} == {"XLA on CPU, 8 cores, bf16"}


def test_a_fold_on_each_xla_core_matches_that_fold_alone(toy_root, tmp_path):
    config = tiny_config(toy_root, tmp_path, "model.args.dropout=0.2", "device.kind=xla-cpu")
    together = foldwise.train(config, "device={mode: folds, cores: 2}", "name=together")
    alone = foldwise.train(config, "device.cores=1", fold=1)
    assert pd.read_csv(together["folds"][1]["oof"]).equals(pd.read_csv(alone["folds"][0]["oof"]))
