"""TorchTPU's real device against eager torch."""

import numpy as np
import pytest
import torch
import xla_probes  # noqa: F401  It registers tiny_timm.
from safetensors.torch import load_file
from workbench import FOLD_0, job_for, oof_of, tiny_config, train_here

from foldwise.artifacts.runs import Fit
from foldwise.config.training import DeviceConfig
from foldwise.core.errors import OutOfTime
from foldwise.device import open_device
from foldwise.inference.predict import EvalStep
from foldwise.runtime.heartbeat import Heartbeat

TPU = "device={kind: tpu, cores: 1, precision: fp32}"
RESNET = "model={name: test_resnet, args: {channels: [8, 8, 8, 8], stem_width: 8}}", "train.image_size=32"


@pytest.fixture(scope="module")
def configure(toy_root, tmp_path_factory):
    work = tmp_path_factory.mktemp("work")
    return lambda name, *overrides: tiny_config(
        toy_root, work, f"name={name}", "model.name=tiny_timm", "train.epochs=3", *overrides
    )


def train_on(pool, config, fit=FOLD_0):
    job = job_for(config, fit)
    return job, pool.call("xla_probes:train", job, fit, True)[0]


def weights_of(job):
    return load_file(job.run.fit(FOLD_0).checkpoint)


def test_gradients_and_running_statistics_are_eager_torchs(pool, configure):
    # After one step with so large an epsilon, a weight has moved by its gradient.
    step = (
        "train={epochs: 1, batch_size: 32, lr: 1000, schedule: constant, warmup_epochs: 0, weight_decay: 0}"
    )
    recipe = (*RESNET, step, "train.optimizer={name: adamw, args: {eps: 1000}}")
    job, result = train_on(pool, configure("resnet", TPU, *recipe))
    eager = weights_of(train_here(configure("resnet eager", *recipe))[0])
    torch.testing.assert_close(weights_of(job), eager, atol=2e-5, rtol=1e-4)
    assert (eager["backbone.bn1.running_var"] != 1).all()
    assert (result.compiles, result.device) == (2, "TPU through TorchTPU, 1 core, fp32")


@pytest.mark.parametrize(
    "options",
    [
        "train={mixup: 0.4, cutmix: 1, ema: 0.9, accumulate: 2, clip_norm: 0.1, head_lr: 0.1}",
        pytest.param(
            "train={loss: focal, freeze_batchnorm: true, class_weights: balanced}", marks=pytest.mark.slow
        ),
        pytest.param("train={loss: bi_tempered, label_smoothing: 0.1}", marks=pytest.mark.slow),
    ],
)
def test_each_step_is_one_program_and_agrees_with_eager(pool, configure, options, capsys, request):
    name = f"options {request.node.callspec.indices['options']}"
    job, result = train_on(pool, configure(name, TPU, options))
    assert result.compiles <= 2 + ("accumulate" in options)
    assert "cannot make one program" not in capsys.readouterr().out
    eager, _ = train_here(configure(f"{name} eager", options))
    np.testing.assert_allclose(oof_of(job).values, oof_of(eager).values, atol=1e-4)


def test_a_step_launches_one_program_and_draws_by_its_seed(pool):
    launches, first, again, other = pool.call("xla_probes:dropout_on_torch_tpu")
    assert launches <= 1 and first == again != other


def test_a_traced_step_stops_compiling_and_agrees_with_eager(pool, configure, capsys):
    plain = "model.name=tiny:Tiny", "train={optimizer: sgd, epochs: 5}"
    job, result = train_on(pool, configure("traced", TPU, *plain))
    assert result.compiles <= 6 and "has compiled" not in capsys.readouterr().out
    eager, _ = train_here(configure("traced eager", *plain))
    np.testing.assert_allclose(oof_of(job).values, oof_of(eager).values, atol=1e-4)


@pytest.mark.slow
def test_without_compiling_it_learns_the_same(pool, configure):
    job = job_for(configure("uncompiled", TPU, "device.compile=false", "train.ema=0.9"))
    pool.call("xla_probes:train_uncompiled", job, FOLD_0)
    eager, _ = train_here(configure("uncompiled eager", "train.ema=0.9"))
    np.testing.assert_allclose(oof_of(job).values, oof_of(eager).values, atol=1e-4)


def test_a_run_moves_from_the_cpu_to_the_chip_and_back(pool, configure, capsys):
    def stop_at(phase):
        heartbeat = Heartbeat(lambda beat: setattr(heartbeat, "asked_to_stop", beat.phase == phase))
        return heartbeat

    with pytest.raises(OutOfTime):
        train_here(configure("moved", "train.ema=0.9"), heartbeat=stop_at("predicting"))
    job = job_for(configure("moved", TPU, "train.ema=0.9"))
    pool.call("xla_probes:train_until", job, FOLD_0, "epoch 3")
    moved, _ = train_here(configure("moved", "train.ema=0.9"))
    said = capsys.readouterr().out
    assert "Resuming in fold 0 at epoch 1, step 3" in said and "Resuming in fold 0 at epoch 3, step 1" in said
    stayed, _ = train_here(configure("stayed", "train.ema=0.9"))
    torch.testing.assert_close(weights_of(moved), weights_of(stayed), atol=1e-4, rtol=1e-3)


def test_every_flip_predicts_what_the_cpu_does(pool, configure):
    checkpoint = train_here(configure("flips"))[0].run.fit(FOLD_0).checkpoint
    images = np.random.default_rng(0).integers(0, 256, (8, 16, 16, 3), np.uint8)
    on_cpu = EvalStep.load(checkpoint, open_device(DeviceConfig(kind="cpu")))
    found, compiles = pool.call("xla_probes:predict_flips", checkpoint, images)
    np.testing.assert_allclose(found, on_cpu.finish(on_cpu.start(images, range(8), None)), atol=1e-5)
    assert compiles <= 1


def test_a_finished_fold_leaves_nothing_on_the_chip(pool, configure):
    for fit in (Fit(fold=fold, seed=0) for fold in range(2)):
        train_on(pool, configure("freed", TPU, "train.epochs=1"), fit)
        assert pool.call("xla_probes:bytes_held") == 0


def test_a_late_compile_is_not_taken_for_a_hang(pool):
    assert "compiling" in pool.call("xla_probes:phases_of_a_compile")


def test_a_batch_buffer_is_free_once_it_is_handed_over(pool):
    assert pool.call("xla_probes:after_overwriting", (64, 512, 512, 3)) == [1]
