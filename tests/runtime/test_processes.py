"""The real command, with its child processes, signals and watchdog."""

import json
import signal
from multiprocessing import Pipe
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from full_disk import files_of_at_most
from workbench import (
    FOLD_0,
    assert_same_weights,
    command,
    job_for,
    oof_of,
    tiny_config,
    train_here,
    weights_of,
)

import foldwise
from foldwise.artifacts.runs import Fit
from foldwise.core.files import locked
from foldwise.modeling.checkpoint import save_checkpoint
from foldwise.runtime.pool import WorkerPool
from foldwise.runtime.process import WorkerProcess
from foldwise.training.fold_data import fold_data_for
from foldwise.training.resume import Position, Saved, save_state

RICH = ("train={epochs: 4, ema: 0.9, mixup: 0.4}", "model.args.dropout=0.3", "loader.workers=1")


def test_every_kind_of_death_resumes_to_the_same_bits(toy_root, tmp_path):
    whole, _ = train_here(tiny_config(toy_root, tmp_path, *RICH, "name=whole"))
    config, shared_memory = tiny_config(toy_root, tmp_path, *RICH), set(Path("/dev/shm").iterdir())

    stopped = command(config, "train", "--fold", "0", FAULT="SIGTERM@2")
    assert stopped.returncode == 1
    assert "Stopped as asked, in fold 0 at epoch 1, step 2" in stopped.stdout
    assert "Run the same command again" in stopped.stdout

    interrupted = command(config, "train", "--fold", "0", FAULT="SIGINT@2")
    assert interrupted.returncode == 130

    torn = command(config, "train", "--fold", "0", FAULT="kill-in-write@3")
    assert torn.returncode == -9 and "Resuming in fold 0 at epoch 2, step 1" in torn.stdout

    killed = command(config, "train", "--fold", "0", FAULT="kill@2")
    assert killed.returncode == 1
    assert "out of memory" in killed.stderr and "loader.workers" in killed.stderr

    orphaned = command(config, "train", "--fold", "0", FAULT="SIGKILL@5")
    assert orphaned.returncode == -9

    done = command(config, "train", "--fold", "0", "--json")
    (fold,) = json.loads(done.stdout)["folds"]
    assert "Resuming in fold 0 at epoch 4, step 0" in done.stderr
    assert Path(fold["oof"]).read_bytes() == whole.run.fit(FOLD_0).oof.read_bytes()
    assert not list(tmp_path.rglob("*.partial"))
    assert not [path for path in set(Path("/dev/shm").iterdir()) - shared_memory if "foldwise" in path.name]


def test_ctrl_c_in_the_middle_of_a_message_leaves_the_next_one_readable():
    child = object.__new__(WorkerProcess)
    child.connection, worker = Pipe()
    with child.connection, worker:
        worker.send(("say", "training"))
        worker.send(("error", "saved"))

        def read_the_length(size):
            del child.connection._recv
            length = child.connection._recv(size)
            signal.raise_signal(signal.SIGINT)
            return length

        child.connection._recv = read_the_length
        with pytest.raises(KeyboardInterrupt):
            child.receive()
        assert child.receive() == ("error", "saved")


def test_a_hang_prints_every_stack_and_ends(toy_root, tmp_path):
    # It hangs within the first epoch, so that only one sound step has to meet the timeout.
    settings = "loader.workers=1", "device.step_timeout=5", "train.batch_size=4"
    config = tiny_config(toy_root, tmp_path, *settings)
    hung = command(config, "train", FAULT="hang@5")
    assert hung.returncode == 1
    for part in ("last seen training", "in _strike", "loader worker ---", "pool.py", "device.step_timeout"):
        assert part in hung.stderr


def test_a_second_command_keeps_out_of_a_fold(toy_root, tmp_path):
    job = job_for(config := tiny_config(toy_root, tmp_path))
    with locked(job.run.fit(FOLD_0).path):
        with pytest.raises(foldwise.FoldwiseError, match="being written by another foldwise command"):
            train_here(config)
        with pytest.raises(foldwise.FoldwiseError, match="being written by another foldwise command"):
            job_for(tiny_config(toy_root, tmp_path, "train.lr=0.5"))


def test_a_model_typo_is_found_before_any_image_is_packed(toy_root, tmp_path):
    refused = command(tiny_config(toy_root, tmp_path, "model.name=resnet81"), "train")
    assert refused.returncode == 2 and 'Did you mean "resnet18"' in refused.stderr
    assert not (tmp_path / "data" / "shards").exists()


def test_the_time_budget_returns_and_says_how_to_go_on(toy_root, tmp_path, on_kaggle):
    result = foldwise.run(tiny_config(toy_root, tmp_path, f"shards.folder={tmp_path}"), "train.hours=1e-6")
    assert "before the time limit" in result["stopped"] and "as an input" in result["stopped"]


@pytest.mark.parametrize("room", [2_000, 6_000])
def test_a_full_disk_is_a_message(toy_root, tmp_path, room):
    config = tiny_config(toy_root, tmp_path)

    weights, spec = {"big": torch.zeros(100_000)}, fold_data_for(job_for(config), FOLD_0).spec
    with files_of_at_most(room):
        with pytest.raises(foldwise.FoldwiseError, match="the disk is full"):
            save_state(tmp_path / "out", Saved(Position(), weights, None))
        with pytest.raises(foldwise.FoldwiseError, match="the disk is full"):
            save_checkpoint(tmp_path / "out" / "model.safetensors", weights, spec)
    assert not list((tmp_path / "out").iterdir())


def test_a_fold_on_each_core_matches_that_fold_alone_and_survives_a_failure(toy_root, tmp_path):
    config = tiny_config(
        toy_root, tmp_path, "folds.count=3", "device={mode: folds, cores: 2, fill_cores: true}"
    )
    with locked(job_for(config).run.fit(FOLD_0).path):
        failed = command(config, "train")
    assert failed.returncode == 1 and "3 of the models finished, and are kept" in failed.stderr
    result = foldwise.train(config)
    assert result["cores"] == 2
    assert [(fit["fold"], fit["seed"]) for fit in result["folds"]] == [(0, 0), (1, 0), (2, 0), (0, 1)]
    for found in result["folds"]:
        fit = Fit(fold=found["fold"], seed=found["seed"])
        alone, _ = train_here(tiny_config(toy_root, tmp_path, "folds.count=3", "name=alone"), fit)
        assert Path(found["oof"]).read_bytes() == alone.run.fit(fit).oof.read_bytes()


def test_two_gloo_processes_match_one_and_resume_its_work(toy_root, tmp_path, monkeypatch):
    settings = (
        "model.name=tiny:Branching",
        "train={epochs: 3, clip_norm: 0.5, accumulate: 2, batch_size: 4}",
    )
    one, alone = train_here(tiny_config(toy_root, tmp_path, *settings, "name=one"))
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="planted"):
        patch.setenv("FAULT", "raise@8")
        train_here(tiny_config(toy_root, tmp_path, *settings))
    config = tiny_config(toy_root, tmp_path, *settings, "device.cores=2")
    assert foldwise.train(config, fold=0)["cores"] == 2
    two = job_for(config)
    rare = weights_of(one)["backbone.rare"]
    assert rare.any() and weights_of(two)["backbone.rare"].allclose(rare, atol=1e-4)
    assert list(oof_of(two).ids) == list(oof_of(one).ids)
    np.testing.assert_allclose(oof_of(two).values, oof_of(one).values, atol=1e-4)
    assert two.run.results()[0].history[-1].loss == pytest.approx(alone.history[-1].loss, abs=1e-4)


@pytest.mark.slow
def test_two_gloo_processes_resume_to_the_same_bits(toy_root, tmp_path):
    settings = (
        "model.name=tiny:Branching",
        "train={accumulate: 2, batch_size: 4, ema: 0.9}",
        "device.cores=2",
    )
    whole, broken = (tiny_config(toy_root, tmp_path, *settings, f"name={name}") for name in "ab")
    assert command(whole, "train", "--fold", "0").returncode == 0
    assert command(broken, "train", "--fold", "0", FAULT="raise@9").returncode == 1
    done = command(broken, "train", "--fold", "0")
    assert "Resuming" in done.stdout + done.stderr
    assert_same_weights(job_for(whole), job_for(broken))


def test_torchrun_trains_on_every_rank_and_speaks_once(toy_root, tmp_path):
    one, _ = train_here(tiny_config(toy_root, tmp_path, "name=one"))
    torchrun = (
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        "--master-port=29617",
    )
    done = command(tiny_config(toy_root, tmp_path), "run", "--fold", "0", "--json", launcher=torchrun)
    assert done.returncode == 0, done.stderr
    assert len(pd.read_csv(json.loads(done.stdout)["submission"])) == 11
    assert done.stderr.count("epoch 1/2") == 1 and "CPU, 2 cores" in done.stderr
    np.testing.assert_allclose(
        oof_of(job_for(tiny_config(toy_root, tmp_path))).values, oof_of(one).values, atol=1e-4
    )


def test_seeds_refit_tta_and_pseudo_labels(toy_root, tmp_path):
    config = tiny_config(
        toy_root, tmp_path, "train={seeds: [0, 1], refit: true}", "predict={tta: dihedral, scales: [1, 0.8]}"
    )
    result = foldwise.predict(config)
    run = tmp_path / "data" / "runs" / "toy"
    tests = [pd.read_csv(path, index_col=0) for path in run.glob("*/tta-*/test.csv")]
    assert len(tests) == 6 and len(result["views"]) == 16
    pd.testing.assert_frame_equal(pd.read_csv(result["test"], index_col=0), sum(tests) / 6, atol=1e-6)
    assert sorted(pd.read_csv(result["oof"]).image_id) == sorted(pd.read_csv(toy_root / "train.csv").image_id)

    fit = Fit(fold=1, seed=0)
    student = job_for(
        tiny_config(toy_root, tmp_path, "name=student", "train.pseudo_labels.teachers=toy"), fit
    )
    teachers = student.sources[fit].teachers
    assert [path.parents[1].name for path in teachers] == ["fold1-seed0", "fold1-seed1"]
    fold_data, test = fold_data_for(student, fit), student.competition.test
    assert set(test) <= set(fold_data.train) and not set(fold_data.valid) & set(fold_data.train)
    taught = np.mean([pd.read_csv(path, index_col=0) for path in teachers], 0)
    np.testing.assert_allclose(fold_data.targets[test], taught, atol=1e-6)


@pytest.mark.parametrize("verb", [foldwise.train, foldwise.run])
def test_the_worker_starts_before_the_folds_are_made(toy_root, tmp_path, monkeypatch, verb):
    monkeypatch.setattr(WorkerPool, "start", lambda pool: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        verb(tiny_config(toy_root, tmp_path))
    assert not list(tmp_path.rglob("folds.csv"))
