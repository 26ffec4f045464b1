"""Predict rows through the feed: each exactly once, whatever the batch size and the core count."""

from collections.abc import Sequence

import numpy as np

from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.runs import Fit
from foldwise.config.training import PredictConfig
from foldwise.core.errors import FoldwiseError, OutOfTime
from foldwise.data.batch import Crop
from foldwise.data.order import steps_per_epoch
from foldwise.inference import tta
from foldwise.inference.eval_step import EvalStep, Predictor
from foldwise.runtime.context import WorkerContext
from foldwise.runtime.heartbeat import Stopped
from foldwise.runtime.job import Job

NO_TTA = PredictConfig(tta="none")


def predict_fit(context: WorkerContext, job: Job, fit: Fit, key: str) -> None:
    """Write one finished fit's TTA predictions for its held-out rows and the test rows."""
    folder, competition = job.run.fit(fit), job.competition
    context.heartbeat.beat("loading a checkpoint", slow=True)
    predictor = Predictor(folder.checkpoint, context.device)
    try:
        if fit.fold is not None:
            valid = job.folds.split(fit.fold).valid
            held_out(context, job, fit, predictor, valid, job.config.predict).save(
                folder.tta(key, "oof"), competition.task
            )
        values = predict_rows(context, job, fit, predictor, competition.test, job.config.predict)
    except Stopped as stop:
        raise OutOfTime(f"Stopped {stop}, while predicting with {fit}. The training is saved.") from None
    Predictions(competition.ids[competition.test], values).save(folder.tta(key, "test"), competition.task)


def held_out(
    context: WorkerContext,
    job: Job,
    fit: Fit,
    forward: EvalStep,
    rows: np.ndarray,
    views: PredictConfig = NO_TTA,
) -> Predictions:
    values = predict_rows(context, job, fit, forward, rows, views)
    return Predictions(job.competition.ids[rows], values, np.full(len(rows), fit.fold))


def predict_rows(
    context: WorkerContext, job: Job, fit: Fit, forward: EvalStep, rows: np.ndarray, views: PredictConfig
) -> np.ndarray:
    """The mean over `views` for each of `rows`. One whose image was skipped gets the mean training label."""
    competition = job.competition
    values = np.empty((len(competition.ids), len(competition.task.outputs)), np.float32)
    values[rows] = competition.labels[job.folds.split(fit.fold).train].mean(0)
    own = _predict_share(context, job, forward, rows[job.shards.usable[rows]], views, f"{fit}, predicting")
    for share in context.device.peers.gather(own):
        for batch_rows, batch_values in share:
            values[batch_rows] = batch_values
    if not np.isfinite(values[rows]).all():
        raise FoldwiseError(
            f"{fit}: the model predicts NaN. The last good checkpoint is kept.",
            "Under a new name, lower train.lr, set train.clip_norm=1, or use device.precision=fp32.",
        )
    return values[rows]


def _predict_share(
    context: WorkerContext, job: Job, forward: EvalStep, rows: np.ndarray, views: PredictConfig, title: str
) -> Sequence[tuple[np.ndarray, np.ndarray]]:
    flips, windows = tta.flips(views), [Crop(*window) for window in tta.windows(views)]
    total = steps_per_epoch(len(rows), job.config.train.batch_size)
    columns = job.competition.columns[[column.name for column in forward.spec.metadata.columns]]
    started = []
    for step, batches in enumerate(context.feed(job).evaluate(rows, windows)):
        context.heartbeat.check(job.deadline, context.device.peers)
        context.heartbeat.beat("predicting", slow=step < 2, done=step, total=total, title=title)
        first = batches[0]
        logits = [
            each for batch in batches for each in forward.start(batch.images, flips, columns.iloc[first.rows])
        ]
        started.append((first.rows, first.mask, logits))
    # Read only now, so that the device never waits for the host between batches.
    context.heartbeat.beat("reading predictions")
    return [(rows[mask], forward.finish(logits).mean(0)[mask]) for rows, mask, logits in started]
