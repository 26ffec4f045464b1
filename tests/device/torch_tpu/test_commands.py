"""The commands themselves on TorchTPU."""

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors.torch import load_file
from workbench import tiny_config

import foldwise

FP32 = "device={kind: tpu, precision: fp32}"


def test_a_process_a_chip_learns_what_the_cpu_does(toy_root, tmp_path):
    config = tiny_config(toy_root, tmp_path, "train.clip_norm=1")
    chips = foldwise.train(config, FP32, "name=chips", fold=0)
    (eager,) = foldwise.train(config, fold=0)["folds"]
    assert chips["cores"] == 2
    weights = [load_file(fold["checkpoint"]) for fold in (*chips["folds"], eager)]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=1e-3)
    np.testing.assert_allclose(
        *(pd.read_csv(f["oof"]).iloc[:, 1:] for f in (*chips["folds"], eager)), atol=1e-4
    )


@pytest.mark.slow
def test_a_fold_a_chip_in_bf16_with_tta_gives_a_submission(toy_root, tmp_path):
    config = tiny_config(toy_root, tmp_path, "train.epochs=8", "predict.tta=dihedral")
    submission = pd.read_csv(foldwise.run(config, "device={kind: auto, mode: folds}")["submission"])
    assert (submission.label == pd.read_csv(toy_root / "solution.csv").label).mean() > 0.9


@pytest.mark.slow
def test_the_watchdog_stops_a_hung_chip(toy_root, tmp_path, monkeypatch):
    monkeypatch.setenv("FAULT", "hang@6")
    config = tiny_config(toy_root, tmp_path, "device={kind: tpu, cores: 1, step_timeout: 5}")
    with pytest.raises(foldwise.FoldwiseError, match=r"(?s)in _strike.*The run hung"):
        foldwise.train(config, fold=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "warned"),
    [
        ("{name: test_resnet}", {}),
        (
            "{name: 'planted:model', args: {before: [Peek, Slide]}}",
            {"transfers": "Peek", "recompiles": "Slide"},
        ),
    ],
)
def test_the_doctor_names_what_stalls_the_chip(toy_root, tmp_path, model, warned):
    config = tiny_config(toy_root, tmp_path, f"model={model}", "train.image_size=32")
    findings = {f["check"]: f for f in foldwise.doctor(config, "device={kind: tpu, cores: 1}")["findings"]}
    assert "TorchTPU" in findings["versions"]["message"]
    for check in ("step", "transfers", "recompiles"):
        assert findings[check]["level"] == ("warn" if check in warned else "ok"), findings[check]
        assert warned.get(check, "") in findings[check]["message"]
