"""What a CPU skips under device.compile=auto: multiplications, padding, and a view that is stored."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch
from torch import nn
from workbench import assert_same_weights, stop_at, tiny_config, train_here, weights_of, work_here

import foldwise
from foldwise.core.errors import OutOfTime
from foldwise.device import winograd
from foldwise.inference.predict import EvalStep
from foldwise.training import choices

SAMPLES = Path(__file__).parents[1] / "formats" / "format2" / "choices"


def network(num_classes):
    layers = nn.Conv2d(3, 64, 3, 2), nn.SiLU(), nn.Conv2d(64, 64, 3, padding=1), nn.SiLU()
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(64, num_classes))


@pytest.fixture
def config(toy_root, tmp_path, monkeypatch):
    monkeypatch.setattr(choices, "_FEWEST_PIXELS", 0)
    return lambda *more: tiny_config(toy_root, tmp_path, f"model.name={__name__}:network", *more)


@pytest.mark.skipif(not winograd._library(), reason="needs a C compiler with OpenMP, and AVX2")
def test_they_change_only_the_rounding_and_resume_exactly(config):
    plain, _ = train_here(config("name=plain", "device.compile=false"))
    whole, _ = train_here(config("name=whole"))
    with pytest.raises(AssertionError):
        assert_same_weights(whole, plain)
    torch.testing.assert_close(weights_of(whole), weights_of(plain), rtol=0, atol=1e-4)
    with pytest.raises(OutOfTime):
        train_here(config(), heartbeat=stop_at(2))
    shutil.copy(SAMPLES / "shortcuts.json", next(whole.run.path.parent.glob("toy/*/device.json")))
    assert_same_weights(train_here(config())[0], whole)


def test_a_run_that_began_without_them_ends_so(config):
    plain, _ = train_here(config("name=plain", "device.compile=false"))
    with pytest.raises(OutOfTime):
        train_here(config("device.compile=false"), heartbeat=stop_at(2))
    next(plain.run.path.parent.glob("toy/*/device.json")).unlink()
    assert_same_weights(train_here(config())[0], plain)


@pytest.mark.parametrize(("tta", "views"), [("hflip", 2), ("flips", 4)])
def test_no_padding_and_no_stored_view_is_predicted(config, monkeypatch, tta, views):
    work_here(monkeypatch)
    plain = foldwise.predict(config("name=plain", "device.compile=false", f"predict.tta={tta}"), fold=0)
    foldwise.train(config(), fold=0)
    seen, start = [], EvalStep.start
    monkeypatch.setattr(EvalStep, "start", lambda *a: seen.append(len(a[1]) * len(a[2])) or start(*a))
    quick = foldwise.predict(config(f"predict.tta={tta}"), fold=0)
    oof, test = (pd.read_csv(quick[part]) for part in ("oof", "test"))
    assert sum(seen) == (views - 1) * len(oof) + views * len(test)
    pd.testing.assert_frame_equal(oof, pd.read_csv(plain["oof"]), atol=1e-4)
    pd.testing.assert_frame_equal(test, pd.read_csv(plain["test"]), atol=1e-4)
