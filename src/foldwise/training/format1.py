"""Runs of format 1, which knew one key of all their inputs, and no checksum."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.artifacts.models import PLAIN, Model, PredictionFile, find_origin, needs_squash
from foldwise.artifacts.origin import Origin, among
from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.runs import Fit, FitResult, PredictionRecord, RunFolder, RunRecord
from foldwise.artifacts.task import Task
from foldwise.config.training import PredictConfig
from foldwise.core.contents import checksum_of
from foldwise.core.errors import InputError, some
from foldwise.core.records import key_of
from foldwise.training.lineage import Lineage
from foldwise.training.provenance import Provenance, parents_named, task_settings


@dataclass(frozen=True)
class Format1:
    lineage: Lineage
    recipe: dict[str, object]
    images: Callable[[], str | None]
    """The images' fingerprint, as format 1 took it."""

    def difference(self, found: RunRecord) -> str:
        """What keeps today's config and data from being those of `found`. Empty if nothing does."""
        today, own = self.lineage.today, self.lineage.own
        if keys := found.changed_keys(self.recipe):
            then, now = found.recipe, self.recipe
            return "another " + some(
                f"{k} ({then.get(k, 'default')}, now {now.get(k, 'default')})" for k in keys
            )
        parents = [RunRecord.find(own.beside(name).record) for _, name in parents_named(today.train)]
        keys = [parent.key for parent in parents if parent]
        if found.key != key_of(self.recipe, today.competition.key, today.folds.key, keys):
            return "other tables, folds or parent runs (an earlier foldwise did not record which)"
        return "other image files" if found.images and self.images() not in (None, found.images) else ""

    def adopt(self, run: RunFolder, found: RunRecord) -> None:
        """Give each model the records that it lacks. Only for a run with no `difference` from today."""
        predicted, metric = None, found.task.metric.name.rpartition(":")[2]
        with suppress(InputError):
            predicted = PredictionRecord.find(run.predictions)
        options = predicted.predict if predicted else PredictConfig(**found.config.get("predict", {}))
        for fit in run.begun():
            folder = run.fit(fit)
            if find_origin(folder):
                continue
            result = FitResult.find(folder.result)
            if result and folder.checkpoint.is_file():
                checksum = checksum_of(folder.checkpoint)
                self._adopt_predictions(run, fit, checksum, found, options)
                result.model_copy(update={"checksum": checksum, "metric": metric}).save(folder.result)
            self._origin(fit, found).save(folder.origin)

    def _origin(self, fit: Fit, found: RunRecord) -> Origin:
        origin = self.lineage.today.origin(fit)
        with suppress(InputError):
            origin = self.lineage.origin(fit)
        if "task.metric" in origin.settings:  # The key left it out.
            metric = {"task.metric": found.task.metric.model_dump(exclude_defaults=True)}
            if not metric.items() <= origin.settings.items():
                contents = {key: value for key, value in origin.contents.items() if key not in metric}
                return origin.model_copy(update={"settings": origin.settings | metric, "contents": contents})
        return origin

    def _adopt_predictions(
        self, run: RunFolder, fit: Fit, model: str, found: RunRecord, options: PredictConfig
    ) -> None:
        today, folder = self.lineage.today, run.fit(fit)
        if needs_squash(folder.checkpoint):  # They were made from the middle square, so they are made again.
            return
        old, new = (folder.tta(key, "test").parent for key in (key_of(found.key, options), key_of(options)))
        if old.is_dir() and not new.exists():
            old.rename(new)
        valid, test = today.folds.split(fit.fold).valid, today.competition.test
        files = (
            (folder.oof, PLAIN, valid),
            (new / "oof.csv", options, valid),
            (new / "test.csv", options, test),
        )
        for path, views, rows in files:
            stored = whole_predictions(path, found.task)
            if stored and np.array_equal(stored.ids, today.competition.ids[rows]):
                PredictionFile(path, model, views, today.rows.take(rows)).seal()


def presumed_models(run: RunFolder, today: Provenance) -> list[Model]:
    """For a run that cannot be adopted: each model has seen every training row that it did not hold out."""
    found, models = RunRecord.load(run.record), []
    train, ids = today.competition.train, today.competition.ids
    for result in run.results():
        folder, held_out = run.fit(result.fit), np.zeros(len(train), bool)
        if result.fit.fold is not None:
            if not (oof := whole_predictions(folder.oof, found.task)):
                raise InputError(
                    f"{folder.oof} is missing or damaged, so nothing says which rows that model held out.",
                    "Restore it, or leave the run out.",
                )
            held_out = among(ids[train], oof.ids)
        trained, valid = today.rows.take(train[~held_out]), today.rows.take(train[held_out])
        origin = Origin(
            settings=task_settings(found.task),
            contents={},
            trained=trained,
            held_out=valid,
            taught=today.rows.take(train[:0]),
        )
        models.append(Model(folder, result, origin, is_presumed=True))
    return models


def whole_predictions(path: Path, task: Task) -> Predictions | None:
    """What a file without a checksum holds, unless it shows damage."""
    with suppress(ValueError, OSError):
        found = Predictions.load(path, task)
        is_sound = found.values.shape[1] == len(task.outputs) and np.isfinite(found.values).all()
        if is_sound and pd.Index(found.ids).is_unique and path.read_bytes().endswith(b"\n"):
            return found
    return None
