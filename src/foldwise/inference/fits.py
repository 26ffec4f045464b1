"""In a worker: one fit's predictions for the rows that it held out, and for the test rows."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from foldwise.artifacts.models import PLAIN
from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.runs import DeviceChoices, Fit, FitFolder
from foldwise.core import top_k
from foldwise.core.errors import Diverged, OutOfTime
from foldwise.core.records import DamagedRecord
from foldwise.core.top_k import TopK, Values
from foldwise.data.batch import steps_per_epoch
from foldwise.inference.embeddings import Probe
from foldwise.inference.predict import EvalStep, Observer, predict
from foldwise.inference.stored import Request
from foldwise.inference.tta import Views
from foldwise.modeling.gallery import Gallery
from foldwise.runtime.context import WorkerContext
from foldwise.runtime.heartbeat import Stopped
from foldwise.runtime.job import Job
from foldwise.targets import target_for


def predict_fit(context: WorkerContext, job: Job, fit: Fit, requests: list[Request]) -> None:
    """Write a finished fit's predictions, each file with its receipt."""
    context.heartbeat.beat("loading a checkpoint", slow=True)
    folder, competition, device = job.run.fit(fit), job.competition, context.device
    path = folder.checkpoint
    with device.one_model(shortcuts=_took_shortcuts(folder)):
        model = Probe.load(context, job, path) if job.recipe.model.probe else EvalStep.load(path, device)
        for request in requests:
            try:
                values = _answer(context, job, model, request)
            except Stopped as stop:
                problem = f"Stopped {stop}, while predicting with {fit}. The training is saved."
                raise OutOfTime(problem) from None
            if device.peers.is_main:
                _, rows, file, is_held_out = request
                folds = np.full(len(rows), fit.fold) if is_held_out else None
                Predictions(competition.ids[rows], values, folds).save(file.path, competition.task)
                file.seal()


def _took_shortcuts(folder: FitFolder) -> bool:
    """They change only the rounding, so a finished model predicts without a record that is damaged."""
    with suppress(DamagedRecord):
        return bool((choices := DeviceChoices.find(folder.choices)) and choices.shortcuts)
    return False


def _answer(context: WorkerContext, job: Job, model: EvalStep | Probe, request: Request) -> Values:
    """With shortcuts, the view that validation has stored is not predicted again."""
    (fit, rows, file, is_held_out), task = request, job.competition.task
    views, plain = Views.of(file.options), replace(file, path=job.run.fit(fit).oof, options=PLAIN)
    others = Views(flips=views.flips[1:])
    can_reuse = context.device.shortcuts and is_held_out and not (task.top_k or task.masks)
    if can_reuse and others.flips and views.crops == others.crops:
        holds = plain.holds()
        if context.device.peers.broadcast(holds is not None and holds.all()):
            rest = _predict_rows(context, job, fit, model, rows, others)
            first = Predictions.load(plain.path, task).take(job.competition.ids[rows]).values
            return (first + len(others.flips) * rest) / len(views.flips)
    return _predict_rows(context, job, fit, model, rows, views)


def held_out(
    context: WorkerContext,
    job: Job,
    fit: Fit,
    model: EvalStep | Probe,
    views: Views,
    observe: Observer | None = None,
) -> Predictions:
    rows = job.folds.split(fit.fold).valid
    values = _predict_rows(context, job, fit, model, rows, views, observe)
    return Predictions(job.competition.ids[rows], values, np.full(len(rows), fit.fold))


def enrol(context: WorkerContext, job: Job, fit: Fit, model: EvalStep, rows: np.ndarray) -> None:
    """Give a model that embeds its gallery: the plain view of `rows`, which are those that it trains on."""
    competition, model.gallery = job.competition, None
    beat = _beat(context, job, len(rows), f"{fit}, embedding the training rows")
    embeddings = predict([model], context.loader(job), rows, Views(), competition.columns, beat)
    model.gallery = Gallery.of(embeddings, top_k.highest(TopK(competition.labels.cells[rows]))[0])


def _beat(context: WorkerContext, job: Job, rows: int, title: str) -> Callable[[int], None]:
    total = steps_per_epoch(rows, job.recipe.train.batch_size)

    def beat(step: int) -> None:
        context.heartbeat.check(job.deadline, context.device.peers)
        context.heartbeat.beat("predicting", slow=step < 2, done=min(step, total), total=total, title=title)

    return beat


def _predict_rows(
    context: WorkerContext,
    job: Job,
    fit: Fit,
    model: EvalStep | Probe,
    rows: np.ndarray,
    views: Views,
    observe: Observer | None = None,
) -> Values:
    """A row whose image was skipped gets the mean training label."""
    competition, usable = job.competition, job.shards.usable[rows]
    beat, kept = _beat(context, job, int(usable.sum()), f"{fit}, predicting"), competition.task.top_k
    fold = fit.fold if (fit.fold or 0) < job.folds.count else None  # Another run may have more folds.
    target = target_for(competition.task)
    prior = target.prior(competition.labels.take(job.folds.split(fold).train))
    if isinstance(model, Probe):
        values = model.predict(rows[usable], views, kept)
    else:
        values = predict(
            [model], context.loader(job), rows[usable], views, competition.columns, beat, observe, kept
        )
    if not top_k.finite_rows(values := target.filled(values, usable, prior)).all():
        raise Diverged(
            f"{fit}: the model predicts NaN. The last good checkpoint is kept.",
            "Under a new name, lower train.lr, set train.clip_norm=1, or use device.precision=fp32.",
        )
    return values
