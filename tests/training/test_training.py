import shutil
import time

import numpy as np
import pandas as pd
import pytest
import timm
import tiny
import torch
from feeding import render_crop
from safetensors.torch import save_file
from sklearn.metrics import accuracy_score, log_loss
from timm.models._hub import save_for_hf
from workbench import (
    FOLD_0,
    assert_same_weights,
    job_for,
    oof_of,
    stop_at,
    tiny_config,
    train_here,
    weights_of,
)

from foldwise.artifacts.runs import Fit
from foldwise.config.training import DeviceConfig
from foldwise.core.errors import FoldwiseError, InputError, OutOfTime
from foldwise.data.batch import Crop
from foldwise.device import open_device
from foldwise.device.plan import choose
from foldwise.inference.fits import held_out
from foldwise.inference.predict import EvalStep
from foldwise.inference.tta import Views
from foldwise.modeling.checkpoint import load_network, read_checkpoint
from foldwise.runtime.context import WorkerContext
from foldwise.runtime.heartbeat import Heartbeat
from foldwise.training.fold_data import fold_data_for

RICH = (
    "train={epochs: 3, ema: 0.9, mixup: 0.4, cutmix: 1, accumulate: 2, keep: best, schedule: plateau}",
    "model.args.dropout=0.3",
)


def test_it_learns_and_scores_every_held_out_row_once(toy_root, tmp_path):
    job, result = train_here(tiny_config(toy_root, tmp_path, "train.epochs=8"))
    oof, valid = oof_of(job), job.folds.split(0).valid
    assert len(valid) % 8 and list(oof.ids) == list(job.competition.ids[valid])
    assert result.score == accuracy_score(job.competition.labels[valid].argmax(1), oof.values.argmax(1)) > 0.9
    assert (result.compiles, result.fallbacks, result.epoch_choice) == (None, None, "last")
    assert not job.run.fit(FOLD_0).resume.exists()


def test_a_checkpoint_alone_gives_the_same_predictions(toy_root, tmp_path):
    plugin = shutil.copy(tiny.__file__, tmp_path / "mine.py")
    job, _ = train_here(tiny_config(toy_root, tmp_path, f"model.name={plugin}:Tiny"))
    plugin.unlink()
    predictor = EvalStep.load(job.run.fit(FOLD_0).checkpoint, open_device(DeviceConfig(kind="cpu")))
    images = np.stack([render_crop(job.shards.image(row), Crop(), 16) for row in job.folds.split(0).valid])
    assert predictor.spec.task.outputs == ("blue", "green", "red")
    np.testing.assert_allclose(
        predictor.finish(predictor.start(images, [0], pd.DataFrame()))[0], oof_of(job).values, atol=1e-6
    )


@pytest.mark.parametrize("step", [1, 3, 4, 8])
@pytest.mark.parametrize("optimizer", ["adamw", "sgd", "lamb"])
def test_a_stopped_run_ends_like_an_unbroken_one(toy_root, tmp_path, step, optimizer):
    whole, unbroken = train_here(tiny_config(toy_root, tmp_path, *RICH, f"train.optimizer={optimizer}"))
    config = tiny_config(toy_root, tmp_path, *RICH, f"train.optimizer={optimizer}", "name=broken")
    with pytest.raises(OutOfTime, match="Everything is saved"):
        train_here(config, heartbeat=stop_at(step))
    job, resumed = train_here(config)
    assert_same_weights(job, whole)
    assert [(e.loss, e.score) for e in resumed.history] == [(e.loss, e.score) for e in unbroken.history]


def test_a_damaged_checkpoint_falls_back_to_the_one_before(toy_root, tmp_path, capsys):
    whole, _ = train_here(tiny_config(toy_root, tmp_path, *RICH))
    config = tiny_config(toy_root, tmp_path, *RICH, "name=broken")
    with pytest.raises(OutOfTime):
        train_here(config, heartbeat=stop_at(5))
    newest = max(tmp_path.glob("data/runs/broken/*/resume/*.pt"))
    content = bytearray(newest.read_bytes())
    content[len(content) // 2] ^= 1
    newest.write_bytes(content)
    assert_same_weights(train_here(config)[0], whole)
    said = capsys.readouterr().out
    assert "is damaged. Going back to the one before it" in said
    assert "Resuming in fold 0 at epoch 2, step 0" in said


def test_the_timer_saves_inside_an_epoch(toy_root, tmp_path, monkeypatch):
    monkeypatch.setenv("FAULT", "raise@3")
    with pytest.raises(RuntimeError, match="planted"):
        train_here(tiny_config(toy_root, tmp_path, "train.checkpoint_minutes=1e-9"))
    assert max(tmp_path.glob("data/runs/toy/*/resume/*.pt")).name.startswith("epoch00000-step00000002")


def test_a_run_goes_on_from_a_read_only_output(toy_root, tmp_path, monkeypatch, capsys):
    whole, _ = train_here(tiny_config(toy_root, tmp_path / "whole"))
    earlier = tmp_path / "kaggle/input/notebooks/me/first"
    with pytest.raises(OutOfTime):
        train_here(tiny_config(toy_root, earlier), heartbeat=stop_at(4))
    before = {path: path.stat().st_mtime_ns for path in earlier.rglob("*")}
    monkeypatch.setenv("FOLDWISE_KAGGLE_ROOT", str(tmp_path / "kaggle"))
    assert_same_weights(train_here(tiny_config(toy_root, tmp_path / "second"))[0], whole)
    assert "Resuming in fold 0 at epoch 2, step 1" in capsys.readouterr().out
    assert before == {path: path.stat().st_mtime_ns for path in earlier.rglob("*")}
    with pytest.raises(InputError, match="was trained with another config"):
        job_for(tiny_config(toy_root, tmp_path / "third", f"train.resume_from={earlier}", "train.lr=0.5"))


def test_a_passed_deadline_stops_with_the_state_saved(toy_root, tmp_path):
    with pytest.raises(OutOfTime, match="before the time limit"):
        train_here(tiny_config(toy_root, tmp_path), deadline=time.time())
    assert train_here(tiny_config(toy_root, tmp_path))[1].score is not None


def test_nan_stops_the_run_and_keeps_the_last_good_checkpoint(toy_root, tmp_path, monkeypatch):
    monkeypatch.setenv("FAULT", "nan@5")
    with pytest.raises(FoldwiseError, match=r"the loss turned NaN .* last good checkpoint is kept"):
        train_here(tiny_config(toy_root, tmp_path))
    (kept,) = tmp_path.glob("data/runs/toy/*/resume/*.pt")
    assert all(tensor.isfinite().all() for tensor in torch.load(kept)["learner"]["network"].values())


def test_another_config_never_overwrites_a_run(toy_root, tmp_path):
    job, _ = train_here(tiny_config(toy_root, tmp_path))
    before = job.run.record.read_bytes()
    with pytest.raises(InputError, match=r"train.lr \(0.03, now 0.5\)"):
        job_for(tiny_config(toy_root, tmp_path, "train.lr=0.5"))
    with pytest.raises(InputError, match="other tables, folds"):
        job_for(tiny_config(toy_root, tmp_path, "folds.seed=1"))
    assert job.run.record.read_bytes() == before
    job_for(
        tiny_config(toy_root, tmp_path, "train.seeds=[0, 1]", "predict.tta=none", "device.precision=bf16")
    )


def test_accumulation_equals_the_larger_batch(toy_root, tmp_path):
    plain = ("model.args.batchnorm=false", "augment.transforms=[]")
    large, _ = train_here(tiny_config(toy_root, tmp_path, *plain, "name=large"))
    small, _ = train_here(tiny_config(toy_root, tmp_path, *plain, "train={batch_size: 4, accumulate: 2}"))
    torch.testing.assert_close(weights_of(small), weights_of(large), atol=1e-4, rtol=0)


def test_early_stopping_keeps_the_best_epoch_and_says_so(toy_root, tmp_path):
    wild = "train={epochs: 30, early_stopping: 2, lr: 3, schedule: constant}"
    job, result = train_here(tiny_config(toy_root, tmp_path, wild, "task.metric=log_loss"))
    scores = [epoch.score for epoch in result.history]
    assert len(scores) < 30 and np.argmin(scores) == len(scores) - 3
    assert (result.score, result.epoch_choice) == (min(scores), "best")
    truth = job.competition.labels[job.folds.split(0).valid].argmax(1)
    assert log_loss(truth, oof_of(job).values) == pytest.approx(result.score, rel=1e-3, abs=1e-5)


def test_frozen_batchnorm_and_the_head_rate(toy_root, tmp_path):
    job, _ = train_here(
        tiny_config(toy_root, tmp_path, "train={freeze_batchnorm: true, lr: 1e-12, head_lr: 0.1}")
    )
    still, _ = train_here(
        tiny_config(toy_root, tmp_path, "train={freeze_batchnorm: true, lr: 1e-12}", "name=still")
    )
    weights, first = weights_of(job), weights_of(still)
    assert (weights["backbone.layers.1.running_mean"] == 0).all()
    moved = {key for key in weights if not torch.allclose(weights[key], first[key])}
    assert moved == {"backbone.layers.6.weight", "backbone.layers.6.bias"}
    assert (
        EvalStep.load(job.run.fit(FOLD_0).checkpoint, open_device(DeviceConfig(kind="cpu"))).spec.image_size
        == 16
    )


def test_a_later_run_starts_from_the_same_fold_at_a_larger_size(toy_root, tmp_path):
    vit = "model={name: test_vit, args: {depth: 1}}"
    first, _ = train_here(tiny_config(toy_root, tmp_path, vit, "train={epochs: 1, image_size: 32}"))
    later = (vit, "name=later", "train={init_from: toy, image_size: 48, epochs: 1, lr: 1e-12}")
    weights, before = weights_of(train_here(tiny_config(toy_root, tmp_path, *later))[0]), weights_of(first)
    changed = [key for key in weights if weights[key].shape != before[key].shape]
    assert changed == ["backbone.pos_embed"]
    assert all(torch.allclose(weights[key], before[key]) for key in weights.keys() - set(changed))
    with pytest.raises(InputError, match="never saw the validation rows of fold 1"):
        job_for(tiny_config(toy_root, tmp_path, *later), Fit(fold=1, seed=0))
    with pytest.raises(InputError, match="never saw the validation rows of fold 0"):
        job_for(tiny_config(toy_root, tmp_path, *later, "name=other", "folds.seed=1"))


def test_a_checkpoint_needs_neither_the_folder_nor_the_hub_that_described_its_model(toy_root, tmp_path):
    arguments = {"channels": [8, 8, 8, 8], "stem_width": 8, "num_classes": 7}
    save_for_hf(timm.create_model("test_resnet", **arguments), tmp_path / "model", None, arguments, True)
    model = f"model={{name: 'local-dir:{tmp_path / 'model'}', pretrained: true}}"
    job, _ = train_here(tiny_config(toy_root, tmp_path, model, "train={image_size: 32, epochs: 1}"))
    shutil.rmtree(tmp_path / "model")
    network, spec = load_network(job.run.fit(FOLD_0).checkpoint)
    assert spec.model.name == "test_resnet" and network.backbone.num_features == 8


def test_pretrained_weights_come_from_a_local_file(toy_root, tmp_path):
    given = timm.create_model("test_resnet").state_dict()
    save_file(given, tmp_path / "first.safetensors")
    model = f"model={{name: test_resnet, pretrained: {tmp_path / 'first.safetensors'}}}"
    job, _ = train_here(tiny_config(toy_root, tmp_path, model, "train={epochs: 1, lr: 1e-12}"))
    assert torch.allclose(weights_of(job)["backbone.layer1.0.conv1.weight"], given["layer1.0.conv1.weight"])
    with pytest.raises(InputError, match="do not fit test_vit"):
        train_here(tiny_config(toy_root, tmp_path, model, "model.name=test_vit", "name=other"))


def with_columns(toy_root, folder, **columns):
    """A copy of the toy competition whose tables have more columns, each a function of the solution."""
    root = shutil.copytree(toy_root, folder)
    for source, target in (("train.csv", "train.csv"), ("solution.csv", "test.csv")):
        table = pd.read_csv(root / source).assign(**columns)
        (table if source == target else table[["image_id", "hint"]]).to_csv(root / target, index=False)
    return root


def test_metadata_is_learned_from_and_fitted_on_the_training_rows(toy_root, tmp_path):
    root = with_columns(
        toy_root, tmp_path / "root", hint=lambda t: t.index % 2 * 50.0, odd=lambda t: t.index % 2
    )
    pd.read_csv(root / "test.csv")[["image_id"]].assign(odd=0.5).to_csv(
        root / "sample_submission.csv", index=False
    )
    task = "task={target: odd, kind: binary, metric: auc}"
    job, result = train_here(tiny_config(root, tmp_path, task, "model.metadata=hint", "train.epochs=6"))
    assert result.score == 1
    (column,) = read_checkpoint(job.run.fit(FOLD_0).checkpoint)[1].metadata.columns
    hints = job.competition.columns["hint"]
    assert column.mean == hints.iloc[job.folds.split(0).train].astype(float).mean()
    with pytest.raises(InputError, match='no test row has a value for "label"'):
        fold_data_for(job_for(tiny_config(root, tmp_path, task, "model.metadata=label", "name=leak")), FOLD_0)


def test_a_finer_label_is_trained_and_one_class_is_submitted(toy_root, tmp_path):
    root = with_columns(toy_root, tmp_path / "root", hint=0, red=lambda t: (t.label == "red") * 1)
    pd.read_csv(root / "test.csv")[["image_id"]].assign(red=0.5).to_csv(
        root / "sample_submission.csv", index=False
    )
    task = "task={target: red, kind: binary, metric: auc}"
    job, result = train_here(tiny_config(root, tmp_path, task, "train={fine_label: label, epochs: 6}"))
    head = read_checkpoint(job.run.fit(FOLD_0).checkpoint)[1].head
    assert (head.names, head.to_task) == (["blue", "green", "red"], [[0], [0], [1]])
    assert oof_of(job).values.shape[1] == 1 and result.score == 1


def test_regression_predicts_in_the_targets_own_units(toy_root, tmp_path):
    root = with_columns(toy_root, tmp_path / "root", hint=0, mass=lambda t: 5000.5 + t.index % 3 * 100)
    pd.read_csv(root / "test.csv")[["image_id"]].assign(mass=0.5).to_csv(
        root / "sample_submission.csv", index=False
    )
    task = "task={target: mass, kind: regression, metric: rmse}"
    assert train_here(tiny_config(root, tmp_path, task, "train.epochs=12"))[1].score < 40


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("model.name=resnet81", 'Did you mean "resnet18"'),
        ("model.name=resnet18.a9_in1k", 'no weights "resnet18.a9_in1k"'),
        ("model={name: test_resnet, args: {depht: 3}}", "depht"),
        ("model={name: test_resnet, pretrained: absent.pth}", "there is no file absent.pth"),
        ("model={name: 'local-dir:absent', pretrained: true}", "needs the model's config.json"),
        ("model.name=tiny:Tinny", 'Did you mean "Tiny"'),
        ("model.metadata=age", 'no other column "age"'),
        ("train.optimizer=adamv", "timm has none called"),
        ("train.optimizer={name: sgd, args: {nope: 1}}", "nope"),
        ("train.loss=focall", 'Did you mean "focal"'),
        ("train.loss={name: bi_tempered, args: {t1: 2}}", "t1 must be"),
        ("train.class_weights={rde: 2}", 'Did you mean "red"'),
        ("train.init_from=absent", 'no earlier run "absent"'),
    ],
)
def test_mistakes_get_a_message(toy_root, tmp_path, override, message):
    with pytest.raises(InputError, match=message):
        train_here(tiny_config(toy_root, tmp_path, override))


def test_validation_sees_the_present_average_in_a_model_that_caches(toy_root, tmp_path):
    config = tiny_config(toy_root, tmp_path, "model.name=tiny:Caching", "train={epochs: 3, ema: 0.5}")
    job, _ = train_here(config)
    oof = oof_of(job)
    with WorkerContext(choose(config.device), Heartbeat()) as context:
        saved = EvalStep.load(job.run.fit(FOLD_0).checkpoint, context.device)
        np.testing.assert_allclose(
            held_out(context, job, FOLD_0, saved, Views()).values, oof.values, atol=1e-6
        )
