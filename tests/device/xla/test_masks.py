"""Masks on eight real XLA devices."""

import numpy as np
import pytest
from miniatures_masks import miniature
from workbench import FOLD_0, job_for, oof_of

import foldwise
from foldwise.device.plan import choose
from foldwise.runtime.pool import WorkerPool

DEVICE = "device={kind: xla-cpu, cores: 8, precision: fp32}"


@pytest.mark.slow
def test_masks_keep_their_shapes_and_never_fall_back_to_the_cpu(tmp_path):
    def configure(decoder):
        model = f"model.decoder={{name: {decoder}, args: {{width: 32}}}}"
        train = "train={batch_size: 8, epochs: 2, cutmix: 1, loss: bce+dice+focal+lovasz, resize: pad}"
        return miniature("severstal", tmp_path, DEVICE, model, train, "predict.tta=none", f"name={decoder}")

    device = configure("unet").device
    with WorkerPool(choose(device), device, tmp_path / "train.log") as pool:
        for decoder in ("unet", "deeplabv3+"):
            job = job_for(configure(decoder))
            [result] = pool.map("foldwise.training.trainer:train_fit", [(job, FOLD_0)])
            assert (result.compiles, list(result.fallbacks)) == (2, []), decoder
            oof = oof_of(job)
            eager = foldwise.load(job.run.path).predict(
                [tmp_path / "competition/train_images" / i for i in oof.ids]
            )
            stored = [np.dstack([each.pixels() for each in row]) for row in oof.values]
            np.testing.assert_allclose(eager, stored, atol=2 / 255)
