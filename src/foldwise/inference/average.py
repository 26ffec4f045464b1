"""A run's predictions: the mean of its fits', and what TTA did to their score."""

import math
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.runs import FitResult, PredictionRecord, RunFolder
from foldwise.config.training import PredictConfig
from foldwise.core import console
from foldwise.core.files import locked
from foldwise.data.competition import Competition
from foldwise.inference.tta import Views
from foldwise.metrics.metric import Metric


def average_fits(
    run: RunFolder,
    results: Sequence[FitResult],
    options: PredictConfig,
    key: str,
    competition: Competition,
    metric: Metric,
) -> PredictionRecord:
    """Write the run's oof.csv and test.csv from what its fits predicted under `key`, unless that is done."""
    fits, task = [result.fit for result in results], competition.task
    validated = [run.fit(fit) for fit in fits if fit.fold is not None]

    def mean(files: list[Path]) -> Predictions:
        return Predictions.mean([Predictions.load(file, task) for file in files])

    def score(oof: Predictions) -> float | None:
        rows = competition.train[pd.Index(competition.ids[competition.train]).get_indexer(oof.ids)]
        value = metric(competition.labels[rows], oof.values)
        return value if math.isfinite(value) else None

    with locked(run.path):
        record = PredictionRecord.find(run.predictions) if run.oof.is_file() and run.test.is_file() else None
        if not record or (record.key, set(record.fits)) != (key, set(fits)):
            oof = mean([folder.tta(key, "oof") for folder in validated])
            run.predictions.unlink(missing_ok=True)
            oof.save(run.oof, task)
            mean([run.fit(fit).tta(key, "test") for fit in fits]).save(run.test, task)
            record = PredictionRecord(
                key=key,
                fits=fits,
                predict=options,
                views=Views.of(options).names,
                score=score(oof),
                score_without_tta=score(mean([folder.oof for folder in validated])),
                epoch_choice=results[0].epoch_choice,
            )
            record.save(run.predictions)
    _say_what_tta_did(record, task.metric.name)
    return record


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
