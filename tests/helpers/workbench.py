"""Run the engine inside the test's own process, which saves starting a child."""

import os
import pkgutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import psutil
import yaml
from toy import toy_config

from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.runs import Fit
from foldwise.config import load_config
from foldwise.device.plan import choose
from foldwise.runtime.context import WorkerContext
from foldwise.runtime.heartbeat import Heartbeat
from foldwise.runtime.pool import WorkerPool
from foldwise.session import Session

FOLD_0, FOLD_1 = Fit(fold=0, seed=0), Fit(fold=1, seed=0)


def tiny_config(root, work, *overrides):
    quick = ["model.name=tiny:Faulty", "train.image_size=16", "train.lr=0.03", "loader.workers=0"]
    return load_config(toy_config(root, work), [*quick, *overrides])


def job_for(config, fit=FOLD_0, **fields):
    session = Session(config)
    session.claim()
    return replace(session.training_job([fit], choose(config.device)), **fields)


def train_here(config, fit=FOLD_0, heartbeat=None, **fields):
    from foldwise.training.trainer import train_fit

    job = job_for(config, fit, **fields)
    with WorkerContext(choose(config.device), heartbeat or Heartbeat()) as context:
        return job, train_fit(context, job, fit)


def work_here(monkeypatch):
    """Let every command do its workers' part in this process. Returns the calls that it will have made."""
    calls = []

    def map_here(pool, target, arguments):
        calls.extend([target.rpartition(":")[2]] * len(arguments))
        with WorkerContext(pool._plan, Heartbeat()) as context:
            return [pkgutil.resolve_name(target)(context, *each) for each in arguments]

    monkeypatch.setattr(WorkerPool, "map", map_here)
    monkeypatch.setattr(WorkerPool, "start", lambda pool: None)
    return calls


def both_folds(config):
    """In one worker's context. Returns the second fold's job, and both results."""
    from foldwise.training.trainer import train_fit

    jobs = {fit: job_for(config, fit) for fit in (FOLD_0, FOLD_1)}
    with WorkerContext(choose(config.device), Heartbeat()) as context:
        return jobs[FOLD_1], [train_fit(context, job, fit) for fit, job in jobs.items()]


def oof_of(job, fit=FOLD_0):
    return Predictions.load(job.run.fit(fit).oof, job.competition.task)


def stop_at(step):
    """A heartbeat that is signalled during its `step`-th training step."""
    seen = []

    def count(beat):
        seen.extend([beat] * (beat.phase == "training"))
        heartbeat.asked_to_stop = len(seen) >= step

    heartbeat = Heartbeat(count)
    return heartbeat


def weights_of(job, fit=FOLD_0):
    from foldwise.modeling.checkpoint import read_checkpoint

    return read_checkpoint(job.run.fit(fit).checkpoint)[0]


def assert_same_weights(first, second):
    import torch

    torch.testing.assert_close(weights_of(first), weights_of(second), rtol=0, atol=0)


def command(config, verb, *arguments, launcher=(), **variables):
    """Run `foldwise VERB` for real, and check that no process outlives it."""
    path = config.paths.data.parent / f"{config.name}.yaml"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump(config.model_dump(mode="json", exclude_unset=True)))
    marked = os.environ | {"PYTHONPATH": str(Path(__file__).parent), "STARTED_FOR": str(path)} | variables
    marked["PYTHONPATH"] += f"{os.pathsep}{Path(__file__).parents[2] / 'src'}"  # Other stacks install none.
    line = [sys.executable, *launcher, "-m", "foldwise", verb, str(path), *arguments]
    done = subprocess.run(line, env=marked, capture_output=True, text=True, timeout=900, check=False)
    mine = [
        p
        for p in psutil.process_iter(["environ"])
        if (p.info["environ"] or {}).get("STARTED_FOR") == str(path)
    ]
    _, alive = psutil.wait_procs(mine, timeout=10)
    assert not [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]
    assert launcher or "Traceback" not in done.stderr, done.stderr
    return done
