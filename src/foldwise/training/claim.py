"""Claiming a run's folder: the same config goes on with it, and another one never overwrites or adopts it."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from foldwise.artifacts.models import Model, find_origin, models_of, origin_of
from foldwise.artifacts.runs import Fit, RunFolder, RunRecord
from foldwise.core.errors import InputError, some
from foldwise.core.files import locked
from foldwise.core.records import DamagedRecord
from foldwise.data.shards.store import ShardStore
from foldwise.runtime.job import Sources
from foldwise.training.earlier_output import take_over
from foldwise.training.format1 import Format1, presumed_models
from foldwise.training.lineage import Lineage
from foldwise.training.provenance import Provenance, changed_settings


@dataclass(frozen=True)
class Claim:
    run: RunFolder
    today: Provenance
    format1: Format1

    @classmethod
    def of(cls, lineage: Lineage, recipe_keys: dict[str, Any], shards: ShardStore) -> Self:
        return cls(lineage.own, lineage.today, Format1(lineage, recipe_keys, shards.format1_fingerprint))

    def take(self, record: RunRecord, resume_from: Path | None, inputs: Path) -> None:
        """Earlier work of the same run is taken from `resume_from`, or else a notebook's `inputs`."""
        run = self.run
        with locked(run.path):
            found = find_record(run)
            if difference := self._difference(run):
                raise self._refusal(difference)
            if found and run.begun():
                self._adopt(found)
                record = record.model_copy(update={"key": found.key})
            elif found and found.key != record.key:
                _require_idle(run)
            for other in take_over(run, resume_from, inputs, self._difference):
                if (theirs := find_record(other)) and theirs.is_format1:
                    self._adopt(theirs)
                    record = record.model_copy(update={"key": theirs.key})
            # A metric that steered a model of format 1 is known only now.
            if found and found.is_format1 and (difference := self._difference(run)):
                raise self._refusal(difference)
            if found != record:
                record.save(run.record)

    def adopt(self) -> bool:
        """Bring a run of format 1 up to date, if today's config and data are those that it was made from."""
        with locked(self.run.path):
            found = RunRecord.load(self.run.record)
            if found.is_format1 and not self.format1.difference(found):
                self._adopt(found)
                (found := found.model_copy(update={"images": None})).save(self.run.record)
        return not found.is_format1

    def require_same_data(self) -> None:
        """Models of one name are all of one state of the data."""
        for fit in self.run.begun():
            if changes := self.today.changes(fit, origin_of(self.run, fit)).data:
                name = self.run.name
                raise InputError(
                    f'The run "{name}" cannot be trained on: since {fit} was begun, {some(changes)}.',
                    f"Train under another name, as in name={name}-2. What {name} has finished stays usable: "
                    f"with `predict`, in `runs`, and in ensemble.members.",
                )

    def begin(self, fit: Fit, sources: Sources, skipped: np.ndarray) -> Sources:
        """Record what `fit` is made from or, if it is under way, hold it to what was recorded."""
        origin = sources.origin.model_copy(update={"skipped": skipped})
        with locked(self.run.path):
            if fit in self.run.begun():
                recorded = origin_of(self.run, fit)
                if changed := changed_settings(recorded, origin):
                    raise self._refusal(f"another {some(changed)}")
                origin = recorded.model_copy(update={"held_out": origin.held_out})
            elif not (found := find_origin(folder := self.run.fit(fit))) or found.dumps() != origin.dumps():
                with locked(folder.path, wait=False):  # It may be training on other data, with nothing saved.
                    origin.save(folder.origin)
        return replace(sources, origin=origin)

    def _adopt(self, found: RunRecord) -> None:
        if found.is_format1:
            self.format1.adopt(self.run, found)

    def _difference(self, run: RunFolder) -> str:
        """What makes the work in `run` another run's. Empty if nothing does."""
        found, fits = find_record(run), run.begun()
        if found and found.is_format1:
            unknown = [fit for fit in fits if not find_origin(run.fit(fit))]
            if unknown and (difference := self.format1.difference(found)):
                return difference
            fits = [fit for fit in fits if fit not in unknown]
        changes = [self.today.changes(fit, origin_of(run, fit)) for fit in fits]
        if settings := dict.fromkeys(setting for change in changes for setting in change.settings):
            return f"another {some(settings)}"
        if folds := next((change.folds for change in changes if change.folds), None):
            return f"other tables, folds or duplicates: {folds}"
        return next((change.other_data for change in changes if change.other_data), "")

    def _refusal(self, difference: str) -> InputError:
        name = self.run.name
        return InputError(
            f'{self.run.path} holds a run called "{name}" that was trained with {difference}.',
            f"Undo the change, or give this one its own name, as in name={name}-2.",
        )


def find_record(run: RunFolder) -> RunRecord | None:
    """A damaged one is as good as none: each model's own origin says what it was made from."""
    with suppress(DamagedRecord):
        return RunRecord.find(run.record)
    return None


def open_models(run: RunFolder, today: Provenance) -> list[Model]:
    record = find_record(run)
    return presumed_models(run, today) if record and record.is_format1 else models_of(run)


def _require_idle(run: RunFolder) -> None:
    """Another config of this name may be training, with nothing saved yet."""
    for lock in run.path.glob("*/.lock"):
        with locked(lock.parent, wait=False):
            pass
