"""What a CPU skips under device.compile=auto: multiplications, padding, and a view that is stored."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from workbench import assert_same_weights, stop_at, tiny_config, train_here, weights_of, work_here

import foldwise
from foldwise.core.errors import OutOfTime
from foldwise.device import shortcuts, winograd
from foldwise.device.plan import choose
from foldwise.inference.predict import EvalStep
from foldwise.runtime.context import WorkerContext
from foldwise.runtime.heartbeat import Heartbeat
from foldwise.session import Session
from foldwise.training.timing import time_recipe

SAMPLES = Path(__file__).parents[1] / "formats" / "format2" / "choices"


def network(num_classes):
    layers = nn.Conv2d(3, 64, 3, 2), nn.SiLU(), nn.Conv2d(64, 64, 3, padding=1), nn.SiLU()
    head = nn.Linear(64, num_classes) if num_classes else nn.Identity()
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), head)


@pytest.fixture
def config(toy_root, tmp_path, monkeypatch):
    monkeypatch.setattr(shortcuts, "_FEWEST_PIXELS", 0)
    return lambda *more: tiny_config(toy_root, tmp_path, f"model.name={__name__}:network", *more)


@pytest.mark.usefixtures("winograd_threads")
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


@pytest.mark.usefixtures("winograd_threads")
def test_embeddings_take_them_and_a_rows_bits_do_not_depend_on_its_chunk(config, monkeypatch, tmp_path):
    def embed(folder, *more, rows=None):
        with Session(config(f"paths.data={tmp_path / folder}", *more)) as session:
            return session.embeddings(rows)

    work_here(monkeypatch)
    plain, whole = embed("plain", "device.compile=false"), embed("whole")
    assert not np.array_equal(whole, plain)
    np.testing.assert_allclose(whole, plain, atol=1e-5)
    np.testing.assert_array_equal(embed("few", rows=[5]), whole[[5]])


@pytest.mark.usefixtures("winograd_threads")
def test_a_step_is_timed_as_its_run_would_take_it(config, monkeypatch):
    settings, calls, call = config(), set(), winograd._call
    pixels = settings.train.batch_size * settings.recipe.input.height * settings.recipe.input.width
    monkeypatch.setattr(shortcuts, "_FEWEST_PIXELS", pixels)
    monkeypatch.setattr(winograd, "_call", lambda name, *arrays: calls.add(name) or call(name, *arrays))
    with WorkerContext(choose(settings.device), Heartbeat()) as context:
        time_recipe(
            context, settings.recipe, Session(settings).competition, settings.train.batch_size // 2, True
        )
        assert calls == {"convolve", "weight_gradient"} and not context.device.shortcuts
