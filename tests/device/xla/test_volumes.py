"""Channels, slices and volumes on eight real XLA devices."""

import numpy as np
import pytest
from signals import VOLUME, one_slice, planted
from workbench import FOLD_0, job_for, oof_of

import foldwise
from foldwise.device.plan import choose
from foldwise.runtime.pool import WorkerPool

WIDE = ["train={image_size: [32, 40], resize: pad, epochs: 2, lr: 1e-3, cutmix: 1}", "predict.tta=none"]


@pytest.mark.slow
def test_volumes_keep_their_shapes_and_never_fall_back_to_the_cpu(tmp_path):
    def configure(items):
        device = "device={kind: xla-cpu, cores: 8, precision: fp32}"
        return planted(one_slice, tmp_path, VOLUME, *WIDE, device, f"name={items}", f"model.items={items}")

    device = configure("mean").device
    with WorkerPool(choose(device), device, tmp_path / "train.log") as pool:
        for items in ("lstm", "3d"):
            job = job_for(configure(items))
            [result] = pool.map("foldwise.training.trainer:train_fit", [(job, FOLD_0)])
            assert (result.compiles, list(result.fallbacks)) == (2, []), items
            paths = [tmp_path / f"competition/train/{id_}.npy" for id_ in oof_of(job).ids]
            np.testing.assert_allclose(
                foldwise.load(job.run.path).predict(paths), oof_of(job).values, atol=1e-3
            )
