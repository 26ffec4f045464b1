"""The one training loop, for every device and mode."""

import math
import shutil
import time
from contextlib import nullcontext
from dataclasses import replace
from typing import Literal

import numpy as np
from torch import Tensor
from torch.utils._pytree import tree_leaves

from foldwise.artifacts.models import sealed
from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.runs import Epoch, Fit, FitResult, SplitRecord
from foldwise.core import console
from foldwise.core.errors import Diverged, OutOfTime
from foldwise.core.files import locked
from foldwise.data.batch import steps_per_epoch
from foldwise.data.loader import Loader
from foldwise.data.loader.ahead import handed_over
from foldwise.inference.fits import enrol, held_out
from foldwise.inference.predict import Observer
from foldwise.inference.tta import Views
from foldwise.modeling.backbone import Weights
from foldwise.modeling.checkpoint import read_checkpoint, save_checkpoint
from foldwise.modeling.gallery import Gallery
from foldwise.modeling.spec import ModelSpec
from foldwise.runtime.context import WorkerContext
from foldwise.runtime.heartbeat import Stopped
from foldwise.runtime.job import Job
from foldwise.training import resume, schedule
from foldwise.training.choices import settle_choices
from foldwise.training.fold_data import fold_data_for
from foldwise.training.history import History, Scored
from foldwise.training.loggers import Loggers
from foldwise.training.monitor import Monitor
from foldwise.training.state import TrainState

_LOOK_EVERY = 100
"""Updates between looks at the loss. A look waits for the device, so it is rare."""


def train_fit(context: WorkerContext, job: Job, fit: Fit, pause: int | None = None) -> FitResult | None:
    """Train one model to its end, from wherever it was left. None if it paused after `pause` epochs."""
    folder, peers = job.run.fit(fit), context.device.peers
    lock = locked(folder.path, wait=False) if peers.is_main else nullcontext()
    with lock, context.device.one_model(), resume.Checkpointer(folder.resume) as checkpointer:
        if finished := peers.broadcast(FitResult.find(folder.result)):
            return finished
        trainer = Trainer(context, job, fit, checkpointer)
        try:
            while trainer.has_epochs_left():
                if pause and trainer.epochs_done >= pause:
                    trainer.save_early_oof()
                    return None
                trainer.train_epoch()
                trainer.validate()
                trainer.checkpoint()
            return trainer.finish()
        except Stopped as stop:
            trainer.checkpoint()
            raise OutOfTime(f"Stopped {stop}, {trainer.where()}. Everything is saved.") from None
        finally:
            trainer.close()


def save_fit(
    context: WorkerContext,
    job: Job,
    fit: Fit,
    *,
    weights: Weights,
    spec: ModelSpec,
    gallery: Gallery | None,
    oof: Predictions | None,
    metric: str,
    score: float | None,
    history: list[Epoch],
    epoch_choice: Literal["last", "ema", "best"],
) -> FitResult:
    """The first process writes the model, its held-out predictions, and last of all the result."""
    device, counters = context.device, context.device.counters()
    result = FitResult(
        fit=fit,
        score=score,
        metric=metric,
        epoch_choice=epoch_choice,
        history=history,
        device=device.label,
        cores=device.cores,
        compiles=counters.compiles if counters else None,
        fallbacks=list(counters.fallbacks) if counters else None,
    )
    if device.peers.is_main:
        folder, origin = job.run.fit(fit), job.sources[fit].origin
        save_checkpoint(folder.checkpoint, weights, spec, origin, gallery)
        if oof:
            oof.save(folder.oof, job.competition.task)
        (result := sealed(folder, origin, result)).save(folder.result)
    return result


def seed_of(*parts: int) -> int:
    return int(np.random.SeedSequence([part % 2**32 for part in parts]).generate_state(1)[0])


class Trainer:
    """One fit under way. Its randomness is a function of the seed, fold, epoch and step, so none is saved."""

    def __init__(self, context: WorkerContext, job: Job, fit: Fit, checkpointer: resume.Checkpointer) -> None:
        self._checkpointer = checkpointer
        self._context, self._job, self._fit, self._train = context, job, fit, job.recipe.train
        self._folder, self._peers = job.run.fit(fit), context.device.peers
        self._key = (fit.seed, -1 if fit.fold is None else fit.fold)
        context.loader(job)  # Its workers start while the model is built.
        context.heartbeat.beat("building the model", slow=True)
        self._fold_data = fold_data_for(job, fit)
        self._steps = steps_per_epoch(len(self._fold_data.train), self._train.batch_size)
        self._updates_per_epoch = math.ceil(self._steps / self._train.accumulate)
        self._picks_best = fit.fold is not None and bool(
            self._train.keep == "best" or self._train.early_stopping
        )

        saved = self._peers.broadcast(resume.load_state(self._folder.resume) if self._peers.is_main else None)
        position = saved.position if saved else resume.Position()
        self._step = min(position.step * job.parts, self._steps)
        self._oof: Predictions | None = None
        self._rate, self._saved_at, self._steps_here = 0.0, time.monotonic(), 0
        self._choices = settle_choices(context, job, fit, self._fold_data)
        self._monitor = Monitor(context, position.seconds)
        self._history = History(
            job, fit, self._monitor, Scored(position.history, saved.best if saved else None)
        )

        start = job.sources[fit].start
        first = read_checkpoint(start)[0] if start else None
        self._state = TrainState(self._train, self._fold_data, context.device, seed_of(*self._key), first)
        rows = f"{len(self._fold_data.train):,} training and {len(self._fold_data.valid):,} validation rows"
        console.say(f"{fit}: {rows}, {self._steps:,} steps an epoch.")
        if saved:
            self._state.load_state_dict(saved.state)
            self._state.reset_loss(position.loss_sum)
            console.say(f"Resuming {self.where()}.")
        loggers = self._train.loggers if self._peers.is_main else ()
        self._loggers = Loggers(loggers, job.run, fit, self._history.metric.name, resumed=bool(saved))
        self._loggers.catch_up(position.history)

    def where(self) -> str:
        return f"in {self._fit} at epoch {len(self._history) + 1}, step {self._step} of {self._steps}"

    @property
    def epochs_done(self) -> int:
        return len(self._history)

    def has_epochs_left(self) -> bool:
        patience = self._train.early_stopping
        if patience and self._picks_best and self._epochs_without_gain() >= patience:
            console.say(f"{self._fit}: stopping early, with no gain in {patience} epochs.")
            return False
        return len(self._history) < self._train.epochs

    def train_epoch(self) -> None:
        epoch, accumulate, heartbeat = len(self._history), self._train.accumulate, self._context.heartbeat
        title = f"{self._fit}, epoch {epoch + 1}/{self._train.epochs}"
        key, unwatched = (*self._key, epoch), 0
        merits = self._history.merits() if self._train.schedule == "plateau" else []
        spec = schedule.input_at(self._job.recipe, epoch)
        if spec != schedule.input_at(self._job.recipe, max(epoch - 1, 0)):
            self._steps_here = 0  # A new size compiles anew.
        batches = self._loader(epoch).train(
            self._fold_data.train,
            key,
            weights=self._fold_data.sampling_weights,
            marked=self._fold_data.positives,
            start_step=self._step,
        )
        put = self._context.device.put_rows_in_thread
        batches = handed_over(batches, put, lambda: self._monitor.timing("step"))
        self._loader(min(epoch + 1, self._train.epochs - 1))  # A new size's workers start meanwhile.
        self._monitor.settle()
        while self._step < self._steps:
            if self._step % accumulate == 0:  # Between updates there is no half-summed gradient to save.
                heartbeat.check(self._job.deadline, self._peers)
                if unwatched >= _LOOK_EVERY * accumulate or self._checkpoint_is_due():
                    self._look(unwatched)
                    unwatched = 0
            self._log()
            heartbeat.beat("waiting for data", slow=self._steps_here == 0)
            with self._monitor.timing("data"):
                batch = next(batches)
            # The second update compiles too, where an optimizer's state did not exist in the first.
            warming_up = self._steps_here <= 2 * accumulate
            heartbeat.beat("training", slow=warming_up, done=self._step, total=self._steps, title=title)
            updates = epoch * self._updates_per_epoch + self._step // accumulate
            self._rate = schedule.rate_factor(self._train, updates, self._updates_per_epoch, merits)
            update = (self._step + 1) % accumulate == 0 or self._step + 1 == self._steps
            with self._monitor.timing("step", may_compile=warming_up):
                self._state.train_step(
                    batch, seed_of(*key, self._step), rate=self._rate, updates=updates, update=update
                )
            self._step, self._steps_here, unwatched = self._step + 1, self._steps_here + 1, unwatched + 1
        self._monitor.watch_steps(unwatched)

    def validate(self) -> None:
        loss, meter = self._loss_sum() / len(self._fold_data.train), self._state.loss_meter()
        if self._fit.fold is not None:
            with self._monitor.timing("valid", may_compile=True):
                self._oof = self._predict_held_out(meter.add)
        seconds = {
            f"{name}_seconds": self._monitor.seconds.pop(name, 0.0)
            for name in ("data", "compile", "step", "valid")
        }
        number, images = len(self._history), len(self._fold_data.train)
        epoch = Epoch(
            epoch=number,
            loss=loss,
            valid_loss=meter.mean(),
            score=None,
            lr=self._train.lr * self._rate,
            images=images,
            **seconds,
        )
        self._step = 0
        self._state.reset_loss()
        self._history.add(epoch, self._oof, self._state.weights() if self._picks_best else None)

    def checkpoint(self) -> None:
        self._context.heartbeat.beat("saving a checkpoint", slow=True)
        parts = self._job.parts  # The position counts whole batches, so that it holds under another split.
        position = resume.Position(
            step=math.ceil(self._step / parts), loss_sum=self._loss_sum(), seconds=self._monitor.seconds
        )
        state = self._state.state_dict()
        weights = tree_leaves(state["network"])
        if any(tensor.isnan().any() for tensor in weights if isinstance(tensor, Tensor)):
            raise self._diverged("the weights")
        if self._peers.is_main:
            if self._choices:
                self._choices.save(self._folder.choices)
            if not self._is_ready_to_save():
                self._checkpointer.save(position, state, self._history.scored)
            if parts > 1:
                SplitRecord(batch_size=self._train.batch_size * parts, parts=parts).save(self._folder.split)
        self._log()
        self._saved_at = time.monotonic()

    def save_early_oof(self) -> None:
        self._history.scored()
        oof = self._oof or self._predict_held_out()
        if self._peers.is_main:
            oof.save(self._folder.early_oof, self._job.competition.task)

    def finish(self) -> FitResult:
        epochs, best = self._history.scored()
        if best and schedule.epochs_since_best(self._history.merits()):
            self._state.predict_with(best)
            self._oof = None
        score = epochs[-1].score
        if self._oof is None and self._fit.fold is not None:
            self._oof = self._predict_held_out()
            score = self._history.score(self._oof)
        if self._fit.fold is None and self._state.spec.head.embeds:
            self._enrol()
        self._context.heartbeat.beat("saving the model", slow=True)
        self._checkpointer.wait()
        result = save_fit(
            self._context,
            self._job,
            self._fit,
            weights=self._state.weights(),
            spec=self._state.spec,
            gallery=self._state.eval_step.gallery,
            oof=self._oof,
            metric=self._history.metric.name,
            score=score,
            history=epochs,
            epoch_choice="best" if self._picks_best else "ema" if self._train.ema else "last",
        )
        self._loggers.catch_up(epochs)
        if self._peers.is_main and self._folder.resume.exists():
            shutil.rmtree(self._folder.resume)
        return result

    def close(self) -> None:
        try:
            self._history.close()
            self._checkpointer.wait()
            self._log()
        finally:
            self._loggers.close()

    def _is_ready_to_save(self) -> bool:
        """Whether `finish` follows with nothing to predict, so that no state is worth writing first."""
        return len(self._history) == self._train.epochs and self._oof is not None and not self._picks_best

    def _log(self) -> None:
        """Only what is saved, so that no point is ever taken back."""
        self._loggers.catch_up(self._checkpointer.written())

    def _loader(self, epoch: int) -> Loader:
        recipe = self._job.recipe
        recipe = replace(recipe, input=schedule.input_at(recipe, epoch))
        return self._context.loader(replace(self._job, recipe=recipe))

    def _epochs_without_gain(self) -> int:
        """Only those at the full size count."""
        recipe = self._job.recipe
        full = sum(schedule.input_at(recipe, epoch) == recipe.input for epoch in range(len(self._history)))
        return min(schedule.epochs_since_best(self._history.merits()), full)

    def _look(self, steps: int) -> None:
        self._monitor.watch_steps(steps)
        self._loss_sum()
        if self._checkpoint_is_due():
            self.checkpoint()
        self._monitor.settle()

    def _checkpoint_is_due(self) -> bool:
        due = time.monotonic() - self._saved_at > 60 * self._train.checkpoint_minutes
        return bool(self._peers.all_reduce_max(due and self._step > 0))

    def _loss_sum(self) -> float:
        with self._monitor.timing("step"):
            total = self._state.loss_sum()
        if not math.isfinite(total):
            raise self._diverged("the loss")
        return total

    def _diverged(self, what: str) -> Diverged:
        self._checkpointer.wait()
        kept = "The last good checkpoint is kept." if self._folder.resume.exists() else "Nothing was saved."
        return Diverged(
            f"Training diverged: {what} turned NaN {self.where()}. {kept}",
            "Lower train.lr, set train.clip_norm=1, or use device.precision=fp32.",
        )

    def _enrol(self) -> None:
        enrol(self._context, self._job, self._fit, self._state.eval_step, self._fold_data.train)

    def _predict_held_out(self, observe: Observer | None = None) -> Predictions:
        # The weights may have changed in eval mode, in which a model such as LeViT keeps what it derives.
        self._state.eval_step.network.train()
        if self._state.spec.head.embeds:
            self._enrol()
            observe = None  # The loss takes no embeddings, and knows no new individual.
        return held_out(self._context, self._job, self._fit, self._state.eval_step, Views(), observe)
