"""A run's predictions: the mean of its fits', and what TTA did to their score."""

import math
from contextlib import suppress

import numpy as np
import pandas as pd

from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.runs import PredictionRecord
from foldwise.config.training import PredictConfig
from foldwise.core import console
from foldwise.core.contents import checksum_of
from foldwise.core.files import locked
from foldwise.core.records import DamagedRecord, key_of
from foldwise.data.competition import Competition
from foldwise.inference.stored import RunModels
from foldwise.inference.tta import Views
from foldwise.metrics.metric import Metric
from foldwise.targets import target_for


def average_fits(models: RunModels, options: PredictConfig, metric: Metric) -> PredictionRecord:
    """Write the run's oof.csv and test.csv from its fits' files, unless that is done, and score them."""
    run, competition, task = models.run, models.competition, models.competition.task
    held_out, test = models.oof(options), models.test(options)
    with locked(run.path):
        sources = key_of(task.id, [(checksum_of(r.file.path), r.file.rows.ids) for r in (*held_out, *test)])
        stored, oof = None, models.mean(held_out)
        with suppress(DamagedRecord):
            stored = PredictionRecord.find(run.predictions)
        for path in (damaged := stored.damaged_files(run) if stored else []):
            console.warn(f"{path} is missing, cut short or changed, so it is averaged again.")
        if damaged or not stored or stored.sources != sources:
            run.predictions.unlink(missing_ok=True)
            oof.save(run.oof, task)
            models.mean(test).save(run.test, task)
        record = PredictionRecord(
            key=key_of(options),
            fits=[model.fit for model in models.models],
            models={model.fit.name: model.checksum for model in models.models},
            sources=sources,
            checksums={path.name: checksum_of(path) for path in (run.oof, run.test)},
            notes=models.notes,
            predict=options,
            views=Views.of(options).names,
            score=score_of(oof, competition, metric),
            score_without_tta=score_of(models.mean(models.plain()), competition, metric),
            epoch_choice=models.models[0].result.epoch_choice,
        )
        if damaged or record != stored:
            record.save(run.predictions)
    return record


def score_of(oof: Predictions, competition: Competition, metric: Metric) -> float | None:
    """By today's labels."""
    rows = competition.train[pd.Index(competition.ids[competition.train]).get_indexer(oof.ids)]
    folds = np.zeros(len(rows)) if oof.folds is None else oof.folds
    labels = target_for(competition.task).held_out(competition.labels, rows, folds)
    answers = competition.answers_of(competition.train)
    labels, leading = answers.labels(oof.ids, labels), answers.leading(oof.ids)
    value = metric(labels[leading], answers.pooled(oof).values[leading])
    return value if math.isfinite(value) else None


def say_score(record: PredictionRecord, metric: str) -> None:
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
