import numpy as np
import pandas as pd
import pytest
import torch
from resident import TRANSFORMS, assert_device_warps_as_the_host
from toy import toy_config
from workbench import FOLD_1, both_folds, oof_of, stop_at, tiny_config, train_here, weights_of

import foldwise
from foldwise.config.training import DeviceConfig
from foldwise.core.errors import OutOfTime
from foldwise.device import cuda, hardware, open_device

pytestmark = pytest.mark.skipif(not hardware.gpus(), reason="needs a GPU")

ALL = "device.cuda=[stream, graphs, shards]"
RICH = (
    "model.name=test_resnet",
    "train={epochs: 10, image_size: 32, progressive: 0.5, batch_size: 4, lr: 1.0e-3, keep: best}",
    "train={ema: 0.9, mixup: 0.4, cutmix: 1, accumulate: 2, clip_norm: 1}",
    # Adam would turn the rounding noise in a gradient of almost 0 into whole steps.
    "train.optimizer={name: adamw, args: {eps: 0.01}}",
    "task.metric=log_loss",
    "augment.transforms=[RandomResizedCrop, Rotate, HueSaturationValue, CoarseDropout]",
    "device={kind: cuda, cores: 1, precision: fp32, cuda: []}",
)


@pytest.fixture
def replays(monkeypatch):
    calls, run = [], cuda._Graph.run
    monkeypatch.setattr(cuda._Graph, "run", lambda *given: calls.append(1) or run(*given))
    return calls


def gpu(*paths):
    return open_device(DeviceConfig(kind="cuda", cuda=paths))


@pytest.mark.parametrize("precision", ["auto", "fp16", "fp32"])
def test_it_learns_and_its_checkpoint_predicts_the_same_on_the_cpu(toy_root, tmp_path, precision):
    config = toy_config(toy_root, tmp_path)
    recipe = "train={epochs: 15, clip_norm: 1, ema: 0.9, accumulate: 2, mixup: 0.2}"
    (fold,) = foldwise.train(config, recipe, f"device={{kind: cuda, precision: {precision}}}", fold=0)[
        "folds"
    ]
    assert fold["score"] > 0.9
    on_cpu = foldwise.predict(config, recipe, "predict.tta=none", fold=0)
    np.testing.assert_allclose(
        pd.read_csv(on_cpu["oof"]).iloc[:, 1:], pd.read_csv(fold["oof"]).iloc[:, 1:], atol=0.05
    )


def test_a_batch_arrives_whole_while_its_buffer_is_reused_and_the_gpu_is_busy():
    device, buffer, sums = gpu("stream"), np.empty((8, 512, 512, 3), np.uint8), []
    busy = torch.randn(4096, 4096, device=device.target)
    for level in range(40):
        buffer[:] = level
        batch = device.put_rows(buffer)
        busy @ busy
        sums.append(torch.stack(batch.aminmax()))
    assert torch.stack(sums).tolist() == [[level, level] for level in range(40)]


@pytest.mark.parametrize("name", TRANSFORMS)
def test_the_warp_on_the_gpu_equals_the_hosts(name):
    assert assert_device_warps_as_the_host(gpu("stream"), TRANSFORMS[name])


def test_so_does_the_compiled_warp():
    (device := gpu("stream")).begin("warp", "fp32", compiles=True)
    for name, transforms in TRANSFORMS.items():
        assert assert_device_warps_as_the_host(device, transforms), name


@pytest.mark.parametrize(("path", "gap"), [("stream", 1e-3), ("graphs", 1e-3), ("shards", 2e-2)])
def test_each_path_learns_what_the_plain_one_does(toy_root, tmp_path, replays, path, gap):
    settings = (*RICH, "model.dropout=0.3")
    plain, expected = train_here(tiny_config(toy_root, tmp_path, *settings, "name=plain"))
    job, result = train_here(tiny_config(toy_root, tmp_path, *settings, f"device.cuda={path}"))
    assert (len(replays) > 60) == (path == "graphs")
    np.testing.assert_allclose([e.loss for e in result.history], [e.loss for e in expected.history], atol=gap)
    np.testing.assert_allclose(oof_of(job).values, oof_of(plain).values, atol=gap)


@pytest.mark.parametrize("precision", ["auto", "fp16"])
def test_all_paths_together_learn_and_resume(toy_root, tmp_path, replays, precision):
    settings = ("model.name=test_resnet", "train={epochs: 15, image_size: 32, lr: 3.0e-3, clip_norm: 1}")
    settings += (f"device={{kind: cuda, cores: 1, precision: {precision}}}", ALL, "loader.workers=1")
    with pytest.raises(OutOfTime):
        train_here(tiny_config(toy_root, tmp_path, *settings), heartbeat=stop_at(14))
    assert train_here(tiny_config(toy_root, tmp_path, *settings))[1].score > 0.9 and replays


def test_a_graph_follows_a_tensor_that_is_replaced_and_spares_a_step_that_waits(replays):
    device = gpu("graphs")
    total, inputs = device.put(np.zeros((), "f4")), {"x": device.put(np.ones((), "f4"))}
    step = device.compile(lambda inputs: total.add_(inputs["x"]), lambda: [total], pure=True)
    assert [step(inputs).item() for _ in range(5)] == [1, 2, 3, 4, 5]
    total.data = device.put(np.array(10, "f4"))
    assert (step(inputs).item(), total.item(), len(replays)) == (11, 11, 3)
    waiting = device.compile(lambda inputs: total.add_(inputs["x"].item()), lambda: [total], pure=True)
    assert [waiting(inputs).item() for _ in range(5)] == [12, 13, 14, 15, 16] and len(replays) == 3


def test_the_compiled_step_learns_what_the_eager_one_does_in_graphs_that_folds_share(toy_root, tmp_path):
    settings = (*RICH, ALL, "train.progressive=[]")
    eager, _ = both_folds(tiny_config(toy_root, tmp_path, *settings, "name=eager"))
    job, (first, second) = both_folds(tiny_config(toy_root, tmp_path, *settings, "device.compile=true"))
    assert (first.compiles, second.compiles) == (4, 0)
    torch.testing.assert_close(weights_of(job, FOLD_1), weights_of(eager, FOLD_1), rtol=0.01, atol=5e-3)
