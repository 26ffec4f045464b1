"""A run's stored predictions: which of them hold for today's models and rows, and which must be made."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from foldwise.artifacts.models import PLAIN, Model, PredictionFile
from foldwise.artifacts.origin import Rows
from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.runs import Fit, PredictionRecord, RunFolder
from foldwise.config.training import PredictConfig
from foldwise.core import console
from foldwise.core.errors import InputError
from foldwise.core.records import key_of
from foldwise.data.competition import Competition


class Request(NamedTuple):
    """One file of one model's predictions."""

    fit: Fit
    rows: np.ndarray
    file: PredictionFile
    is_held_out: bool


class StoredOof(NamedTuple):
    """A run's out-of-fold predictions, as far as they hold for today's rows."""

    oof: Predictions | None
    """None until a fold is finished."""
    plain: Predictions | None
    """The same without TTA."""
    options: PredictConfig | None
    """The TTA of `oof`; None if the run has not been predicted."""
    notes: tuple[str, ...]


@dataclass(frozen=True)
class RunModels:
    """Finished models of one run, on today's data."""

    run: RunFolder
    models: Sequence[Model]
    validation: dict[Fit, np.ndarray]
    """The rows that may validate each model that has a fold."""
    competition: Competition
    rows: Rows
    notes: tuple[str, ...]
    """How the data has changed since they were trained."""

    def plain(self) -> list[Request]:
        return [self._held_out(m, m.folder.oof, PLAIN) for m in self.models if m.fit in self.validation]

    def oof(self, options: PredictConfig) -> list[Request]:
        models = (model for model in self.models if model.fit in self.validation)
        return [self._held_out(m, m.folder.tta(key_of(options), "oof"), options) for m in models]

    def test(self, options: PredictConfig) -> list[Request]:
        test, key = self.competition.test, key_of(options)
        return [self._request(m, m.folder.tta(key, "test"), options, test, False) for m in self.models]

    def requests(self, options: PredictConfig) -> list[Request]:
        """All that a run's averaged predictions are made of."""
        return [*self.plain(), *self.oof(options), *self.test(options)]

    def read(self, request: Request) -> Predictions:
        """For a request that is not `outdated`."""
        found = Predictions.load(request.file.path, self.competition.task)
        return found.take(self.competition.ids[request.rows])

    def stored_oof(self) -> StoredOof:
        """Nothing is predicted. A row that is new or has changed is left out, and damage is refused."""
        record = PredictionRecord.find(self.run.predictions)
        if record and (damaged := record.damaged_files(self.run)):
            raise _damage(damaged[0])
        plain = self._valid_part(self.plain())
        if not plain:
            return StoredOof(None, None, None, self.notes)
        tta = self._valid_part(self.oof(record.predict)) if record else []
        if record and {request.fit for request in tta} >= {request.fit for request in plain}:
            return StoredOof(self.mean(tta), self.mean(plain), record.predict, self._notes(tta))
        notes = (*self._notes(plain), "without TTA: not predicted yet")
        return StoredOof(mean := self.mean(plain), mean, None, notes)

    def mean(self, requests: Sequence[Request]) -> Predictions:
        models = {model.fit: model for model in self.models}
        absent = [models[request.fit].absent for request in requests] if self.competition.task.top_k else []
        return Predictions.mean([self.read(request) for request in requests], absent=absent)

    def _valid_part(self, requests: list[Request]) -> list[Request]:
        presumed = {model.fit for model in self.models if model.is_presumed}
        parts = []
        for request in requests:
            if request.file.is_damaged:
                raise _damage(request.file.path)
            if (holds := request.file.holds()) is not None:
                parts.append(request._replace(rows=request.rows[holds]))
            elif request.fit in presumed and request.file.path.is_file():
                parts.append(request)
        return parts

    def _notes(self, valid: list[Request]) -> tuple[str, ...]:
        wanted, found = (
            np.concatenate(list(self.validation.values())),
            np.concatenate([r.rows for r in valid]),
        )
        stale = np.setdiff1d(wanted, found)
        left_out = f"{len(stale):,} rows are new, changed or not predicted: `make predict` brings them in"
        return (*self.notes, left_out) if len(stale) else self.notes

    def _held_out(self, model: Model, path: Path, options: PredictConfig) -> Request:
        return self._request(model, path, options, self.validation[model.fit], True)

    def _request(
        self, model: Model, path: Path, options: PredictConfig, rows: np.ndarray, is_held_out: bool
    ) -> Request:
        file = PredictionFile(
            path, model.checksum, options, self.rows.take(rows), bool(self.competition.task.top_k)
        )
        return Request(model.fit, rows, file, is_held_out)


def outdated(requests: Sequence[Request]) -> dict[Fit, list[Request]]:
    """Those that must be predicted, by their model."""
    pending: dict[Fit, list[Request]] = {}
    for request in requests:
        if request.file.is_damaged:
            console.warn(f"{request.file.path} is missing, cut short or damaged, so it is predicted again.")
        if (holds := request.file.holds()) is None or not holds.all():
            pending.setdefault(request.fit, []).append(request)
    return pending


def _damage(path: Path) -> InputError:
    return InputError(
        f"{path} is missing, cut short or damaged.", "Run `make predict` on that run, which makes it again."
    )
