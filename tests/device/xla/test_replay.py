"""Replaying a step does what tracing it would, or is not done."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import xla_probes  # noqa: F401  It registers tiny_timm.
from workbench import FOLD_0, assert_same_weights, job_for, oof_of, stop_at, tiny_config, train_here

from foldwise.config import load_config
from foldwise.core.errors import OutOfTime
from foldwise.device.plan import choose
from foldwise.runtime.pool import WorkerPool
from foldwise.training.resume import load_state

XLA = "device={kind: xla-cpu, cores: 8, precision: fp32}"
TRACED = "Tracing the step for every batch"


@pytest.fixture(scope="module")
def configure(toy_root, tmp_path_factory):
    work = tmp_path_factory.mktemp("work")
    return lambda name, *overrides: tiny_config(
        toy_root, work, f"name={name}", "model.name=tiny_timm", "train={epochs: 4, lr: 0.002}", *overrides
    )


def train_on(pool, config, replay=True, steps=None):
    job = job_for(config)
    return job, *pool.call("replay_probes:train", job, FOLD_0, replay, steps)


@pytest.mark.parametrize(
    ("habit", "traces", "reason"),
    [
        ("Sound", 5, None),
        ("Caches", 6, None),
        ("attribute", 18, "it changes Late.calls"),
        ("random", 18, "it changes Python's random generator"),
        ("own generator", 18, "it changes Late.own"),
        ("clock", 18, "it calls time()"),
        ("ReadsAVariable", 19, "differ from one batch to the next"),
        ("CountsEpochs", 15, "differ from one epoch to the next"),
        ("IsToldTheEpoch", 10, "differ from one epoch to the next"),
    ],
)
def test_a_plug_in_is_never_frozen(pool, capsys, habit, traces, reason):
    expected, every_step = pool.call("replay_probes:three_epochs", habit, False)
    found, traced = pool.call("replay_probes:three_epochs", habit, True)
    np.testing.assert_allclose(found, expected, rtol=1e-6)
    assert (traced, every_step) == (traces, 18)
    said = capsys.readouterr().out
    assert said.count(TRACED) == bool(reason) and (reason or "") in said


@pytest.mark.parametrize(
    "name",
    [
        "sgd",
        "adafactor",
        *(pytest.param(name, marks=pytest.mark.slow) for name in ("rmsprop", "lamb", "lion", "radam")),
    ],
)
def test_an_optimizer_is_replayed_and_agrees_with_eager(pool, configure, capsys, name):
    job, result, traces = train_on(pool, configure(name, XLA, f"train.optimizer={name}"))
    assert traces == 3 and TRACED not in capsys.readouterr().out  # Its first step, a check, the graph.
    assert result.compiles <= 3 and result.fallbacks == []
    eager, _ = train_here(configure(f"{name} eager", f"train.optimizer={name}"))
    np.testing.assert_allclose(oof_of(job).values, oof_of(eager).values, atol=1e-3)


def test_a_count_is_stored_as_the_optimizer_keeps_it_and_resumes_exactly(pool, configure):
    whole, *_ = train_on(pool, configure("whole", XLA, "train.optimizer=adafactor"))
    job, *_ = train_on(pool, configure("broken", XLA, "train.optimizer=adafactor"), steps=5)
    with pytest.raises(OutOfTime):
        train_here(config := configure("broken eager", "train.optimizer=adafactor"), heartbeat=stop_at(5))
    found, expected = (load_state(j.run.fit(FOLD_0).resume).state for j in (job, job_for(config)))
    assert [(type(each["step"]), each["step"]) for each in found["optimizer"].values()] == [(int, 5)] * 5
    torch.testing.assert_close(found["optimizer"], expected["optimizer"], atol=1e-4, rtol=1e-2)
    train_on(pool, configure("broken", XLA, "train.optimizer=adafactor"))
    assert_same_weights(job, whole)


def test_plug_ins_are_replayed_and_checked_in_every_epoch(pool, configure, capsys):
    own = XLA, "model.name=tiny:Tiny", "train={loss: 'own_pieces:Tempered', accumulate: 2, ema: 0.9}"
    replayed, _, traces = train_on(pool, configure("replayed", *own))
    assert TRACED not in capsys.readouterr().out
    traced, *_ = train_on(pool, configure("traced", *own), replay=False)
    np.testing.assert_allclose(oof_of(replayed).values, oof_of(traced).values, atol=1e-6)
    # Each graph takes two traces, and one in every epoch in which it is used again.
    assert traces == (2 + 4) + (2 + 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "reason"),
    [("habits:InPlace", "needs its rate"), ("own_pieces:Counting", "it changes Counting.")],
)
def test_an_optimizer_that_cannot_be_replayed_is_traced(pool, configure, capsys, name, reason):
    own = f"train={{optimizer: '{name}', accumulate: 2, lr: 0.1}}"
    job, *_ = train_on(pool, configure(name.replace(":", " "), XLA, own))
    said = capsys.readouterr().out
    assert said.count(TRACED) == 1 and reason in said
    eager, _ = train_here(configure(name.replace(":", " eager "), own))
    np.testing.assert_allclose(oof_of(job).values, oof_of(eager).values, atol=1e-3)


@pytest.mark.slow
def test_an_unfinished_run_of_format_1_goes_on(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(shutil.copytree(Path(__file__).parents[2] / "formats/format1", tmp_path / "project"))
    config = load_config("toy.yaml", ["name=unfinished", "device={kind: xla-cpu, cores: 2, precision: fp32}"])
    with WorkerPool(choose(config.device), config.device, tmp_path / "train.log") as there:
        job, *_ = train_on(there, config)
    assert "Resuming in fold 0 at epoch 1, step 1" in (said := capsys.readouterr().out) and TRACED not in said
    finished = pd.read_csv(Path("data/runs/toy", FOLD_0.name, "oof.csv"))
    np.testing.assert_allclose(oof_of(job).values, finished.iloc[:, 1:4], atol=0.02)
