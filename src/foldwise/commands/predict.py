"""Predict the out-of-fold and test rows with TTA, and average the run's models."""

import math
import time
from pathlib import Path
from typing import Any

import pandas as pd

from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.runs import Fit, PredictionRecord, RunFolder, RunRecord
from foldwise.artifacts.task import Task
from foldwise.commands.folds import Prepared, prepare
from foldwise.commands.shards import ensure_shards
from foldwise.commands.train import Trained, ensure_trained, saying_how_to_go_on
from foldwise.config import Config, load_config
from foldwise.core import console
from foldwise.core.errors import InputError, some
from foldwise.core.files import locked
from foldwise.core.records import key_of
from foldwise.data.competition import Competition
from foldwise.device.plan import check_batch, choose, launched_ranks
from foldwise.inference.tta import view_names
from foldwise.runtime import deadline as budget
from foldwise.runtime.job import Job
from foldwise.runtime.pool import WorkerPool
from foldwise.targets import metric_for


def predict(config: Config, fold: int | None = None, prepared: Prepared | None = None) -> dict[str, Any]:
    return _predict_with(config, ensure_trained(config, fold, prepared))


def predict_run(config: Config, name: str) -> dict[str, Any]:
    """Predict with what another run has finished, by its own config, on this config's data and device."""
    run = RunFolder.of(config, name)
    record, results = RunRecord.load(run.record), run.results()
    if all(result.fit.fold is None for result in results):
        raise InputError(f'The run "{name}" has no finished fold.', "Train it, or leave it out.")
    theirs = load_config(record.config)
    here = {"task": theirs.task.model_copy(update={"root": config.task.root}), "name": name}
    theirs = theirs.model_copy(update=here | {"paths": config.paths, "device": config.device})
    competition, folds = prepare(theirs)
    for result in results:
        valid = competition.ids[folds.split(result.fit.fold).valid]
        if len(valid) and set(valid) != set(Predictions.load(run.fit(result.fit).oof, record.task).ids):
            raise InputError(
                f'The run "{name}" was trained on other tables or folds than those here.',
                "Run `make predict` with its own config first.",
            )
    return _predict_with(theirs, Trained(competition, folds, record, results, time.time()))


def _predict_with(config: Config, trained: Trained) -> dict[str, Any]:
    run = RunFolder.of(config)
    fits, key = [result.fit for result in trained.results], key_of(trained.record.key, config.predict)
    if pending := [fit for fit in fits if not run.fit(fit).tta(key, "test").is_file()]:
        _predict_fits(config, trained, pending, key)
    with locked(run.path):
        record = PredictionRecord.find(run.predictions)
        if not (
            record
            and (record.key, set(record.fits)) == (key, set(fits))
            and run.oof.is_file()
            and run.test.is_file()
        ):
            record = _average(config, trained, key)
    _say_what_tta_did(record, trained.competition.task.metric.name)
    scores = record.model_dump(include={"score", "score_without_tta", "views"})
    return {"oof": str(run.oof), "test": str(run.test), **scores}


def _predict_fits(config: Config, trained: Trained, fits: list[Fit], key: str) -> None:
    plan = choose(config.device)
    if launched_ranks() > 1:  # The other ranks left when the training ended.
        plan = plan.one_core()
    if plan.mode == "data":
        check_batch(config.train.batch_size, plan.cores)
    shards = ensure_shards(config, trained.competition)
    console.say(f"Predicting on {plan.label}. Views: {some(view_names(config.predict), 8)}.")
    deadline = budget.deadline(config, plan, trained.started)
    with (
        WorkerPool(plan, config.device, RunFolder.of(config).log, tasks=len(fits)) as pool,
        saying_how_to_go_on(),
    ):
        job = Job(config, trained.competition, trained.folds, shards, {}, deadline, pool.processes)
        pool.map("foldwise.inference.rows:predict_fit", [(job, fit, key) for fit in fits])


def _average(config: Config, trained: Trained, key: str) -> PredictionRecord:
    run, task = RunFolder.of(config), trained.competition.task
    fits = [result.fit for result in trained.results]
    validated = [run.fit(fit) for fit in fits if fit.fold is not None]
    oof = _mean_by_id([folder.tta(key, "oof") for folder in validated], task)
    run.predictions.unlink(missing_ok=True)
    oof.save(run.oof, task)
    _mean_by_id([run.fit(fit).tta(key, "test") for fit in fits], task).save(run.test, task)
    record = PredictionRecord(
        key=key,
        fits=fits,
        predict=config.predict,
        views=view_names(config.predict),
        score=_score(oof, trained.competition),
        score_without_tta=_score(
            _mean_by_id([folder.oof for folder in validated], task), trained.competition
        ),
        epoch_choice=trained.results[0].epoch_choice,
    )
    record.save(run.predictions)
    return record


def _mean_by_id(files: list[Path], task: Task) -> Predictions:
    return Predictions.mean([Predictions.load(file, task) for file in files])


def _score(oof: Predictions, competition: Competition) -> float | None:
    rows = competition.train[pd.Index(competition.ids[competition.train]).get_indexer(oof.ids)]
    score = metric_for(competition.task)(competition.labels[rows], oof.values)
    return score if math.isfinite(score) else None


def _say_what_tta_did(record: PredictionRecord, metric: str) -> None:
    if record.score is None or record.score_without_tta is None:
        return
    change = record.score - record.score_without_tta
    tta = f" with {len(record.views)} views, {record.score_without_tta:.4f} without TTA ({change:+.4f})"
    epoch = {
        "last": "the last epoch",
        "ema": "the moving average at the last epoch",
        "best": "the best epoch, picked on these same rows, so it is optimistic",
    }[record.epoch_choice]
    console.say(f"Out-of-fold {metric}: {record.score:.4f}{tta * (record.views != ['plain'])}, from {epoch}.")
