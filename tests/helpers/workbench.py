"""Run the engine inside the test's own process, which saves starting a child."""

import os
import subprocess
import sys
from pathlib import Path

import psutil
import yaml
from toy import toy_config

from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.runs import Fit
from foldwise.commands.folds import prepare
from foldwise.commands.shards import ensure_shards
from foldwise.config import load_config
from foldwise.device.plan import choose
from foldwise.runtime.context import WorkerContext
from foldwise.runtime.heartbeat import Heartbeat
from foldwise.runtime.job import Job
from foldwise.training.claim import claim_run
from foldwise.training.lineage import parent_keys, sources_for

FOLD_0 = Fit(fold=0, seed=0)


def tiny_config(root, work, *overrides):
    quick = ["model.name=tiny:Faulty", "train.image_size=16", "train.lr=0.03", "loader.workers=0"]
    return load_config(toy_config(root, work), [*quick, *overrides])


def job_for(config, fit=FOLD_0, **fields):
    competition, folds = prepare(config)
    claim_run(config, competition, folds, parent_keys(config))
    sources = {fit: sources_for(config, competition, folds, fit)}
    return Job(config, competition, folds, ensure_shards(config, competition), sources, **fields)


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
