import numpy as np
import pandas as pd
import pytest
from toy import toy_config

import foldwise
from foldwise.device import hardware

pytestmark = pytest.mark.skipif(not hardware.gpus(), reason="needs a GPU")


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
