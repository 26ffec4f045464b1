"""Predict rows through the feed: each exactly once, whatever the batch size and the core count."""

from collections.abc import Sequence

import numpy as np

from foldwise.core.config.training import PredictConfig
from foldwise.core.errors import FoldwiseError, OutOfTime
from foldwise.core.predictions import Predictions
from foldwise.core.runs import Fit
from foldwise.data.batch import Window
from foldwise.data.order import steps_per_epoch
from foldwise.engine.job import Job
from foldwise.engine.predictor import Forward, Predictor
from foldwise.engine.pulse import Stopped
from foldwise.engine.workshop import Workshop
from foldwise.modeling import tta

NO_TTA = PredictConfig(tta="none")


def predict_fit(shop: Workshop, job: Job, fit: Fit, key: str) -> None:
    """Write one finished fit's TTA predictions for its held-out rows and the test rows."""
    folder, competition = job.run.fit(fit), job.competition
    shop.pulse.beat("loading a checkpoint", slow=True)
    predictor = Predictor(folder.checkpoint, shop.device)
    try:
        if fit.fold is not None:
            valid = job.folds.split(fit.fold).valid
            held_out(shop, job, fit, predictor, valid, job.config.predict).save(
                folder.tta(key, "oof"), competition.task
            )
        values = predict_rows(shop, job, fit, predictor, competition.test, job.config.predict)
    except Stopped as stop:
        raise OutOfTime(f"Stopped {stop}, while predicting with {fit}. The training is saved.") from None
    Predictions(competition.ids[competition.test], values).save(folder.tta(key, "test"), competition.task)


def held_out(
    shop: Workshop, job: Job, fit: Fit, forward: Forward, rows: np.ndarray, views: PredictConfig = NO_TTA
) -> Predictions:
    values = predict_rows(shop, job, fit, forward, rows, views)
    return Predictions(job.competition.ids[rows], values, np.full(len(rows), fit.fold))


def predict_rows(
    shop: Workshop, job: Job, fit: Fit, forward: Forward, rows: np.ndarray, views: PredictConfig
) -> np.ndarray:
    """The mean over `views` for each of `rows`. One whose image was skipped gets the mean training label."""
    competition = job.competition
    values = np.empty((len(competition.ids), len(competition.task.outputs)), np.float32)
    values[rows] = competition.labels[job.folds.split(fit.fold).train].mean(0)
    own = _predict_share(shop, job, forward, rows[job.shards.usable[rows]], views, f"{fit}, predicting")
    for share in shop.device.peers.gather(own):
        for batch_rows, batch_values in share:
            values[batch_rows] = batch_values
    if not np.isfinite(values[rows]).all():
        raise FoldwiseError(
            f"{fit}: the model predicts NaN. The last good checkpoint is kept.",
            "Under a new name, lower train.lr, set train.clip_norm=1, or use device.precision=fp32.",
        )
    return values[rows]


def _predict_share(
    shop: Workshop, job: Job, forward: Forward, rows: np.ndarray, views: PredictConfig, title: str
) -> Sequence[tuple[np.ndarray, np.ndarray]]:
    flips, windows = tta.flips(views), [Window(*window) for window in tta.windows(views)]
    total = steps_per_epoch(len(rows), job.config.train.batch_size)
    columns = job.competition.columns[[column.name for column in forward.card.metadata.columns]]
    started = []
    for step, batches in enumerate(shop.feed(job).evaluate(rows, windows)):
        shop.pulse.check(job.deadline, shop.device.peers)
        shop.pulse.beat("predicting", slow=step < 2, done=step, total=total, title=title)
        first = batches[0]
        logits = [
            each for batch in batches for each in forward.start(batch.images, flips, columns.iloc[first.rows])
        ]
        started.append((first.rows, first.mask, logits))
    # Read only now, so that the device never waits for the host between batches.
    shop.pulse.beat("reading predictions")
    return [(rows[mask], forward.finish(logits).mean(0)[mask]) for rows, mask, logits in started]
