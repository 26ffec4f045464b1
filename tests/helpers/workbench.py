"""Run the engine inside the test's own process, which saves starting a child."""

import os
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
from foldwise.session import Session
from foldwise.training.lineage import sources_for

FOLD_0 = Fit(fold=0, seed=0)


def tiny_config(root, work, *overrides):
    quick = ["model.name=tiny:Faulty", "train.image_size=16", "train.lr=0.03", "loader.workers=0"]
    return load_config(toy_config(root, work), [*quick, *overrides])


def job_for(config, fit=FOLD_0, **fields):
    session = Session(config)
    session.claim()
    sources = {fit: sources_for(session.run, config.train, session.competition, session.folds, fit)}
    return replace(session.job(choose(config.device)), sources=sources, **fields)


def train_here(config, fit=FOLD_0, heartbeat=None, **fields):
    from foldwise.training.trainer import train_fit

    job = job_for(config, fit, **fields)
    with WorkerContext(choose(config.device), heartbeat or Heartbeat()) as context:
        return job, train_fit(context, job, fit)


def oof_of(job, fit=FOLD_0):
    return Predictions.load(job.run.fit(fit).oof, job.competition.task)


def command(config, verb, *arguments, launcher=(), **variables):
    """Run `foldwise VERB` for real, and check that no process outlives it."""
    path = config.paths.data.parent / f"{config.name}.yaml"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(yaml.safe_dump(config.model_dump(mode="json", exclude_unset=True)))
    marked = os.environ | {"PYTHONPATH": str(Path(__file__).parent), "STARTED_FOR": str(path)} | variables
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
