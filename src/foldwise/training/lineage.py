"""What a run takes from earlier runs. A fold takes only from models that never saw its validation rows."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from foldwise.artifacts.models import Model, origin_of
from foldwise.artifacts.origin import Origin, Seen, spec_inside
from foldwise.artifacts.runs import Fit, PredictionRecord, RunFolder
from foldwise.core import console
from foldwise.core.contents import checksum_of
from foldwise.core.errors import InputError, some, suggest
from foldwise.core.records import key_of
from foldwise.runtime.job import Sources
from foldwise.training.provenance import (
    START,
    TEACHERS,
    Provenance,
    parent_contents,
    parent_label,
    task_settings,
)

_FILE = "model.pretrained"


@dataclass(frozen=True)
class Lineage:
    own: RunFolder
    today: Provenance
    pretrained: bool | Path
    open_run: Callable[[RunFolder], list[Model]]
    predict: Callable[[RunFolder], PredictionRecord]
    """Brings a run's predictions up to date."""
    _sources: dict[Fit, Sources] = field(default_factory=dict)
    _models: dict[RunFolder, list[Model]] = field(default_factory=dict)

    def sources(self, fit: Fit) -> Sources:
        """What `fit` starts from and learns from. Any of it that has seen its validation rows is refused."""
        if fit not in self._sources:
            self._sources[fit] = self._checked_sources(fit)
        return self._sources[fit]

    def _checked_sources(self, fit: Fit) -> Sources:
        if self._has_outlived_its_start(fit):
            return Sources(origin_of(self.own, fit))
        origin, start, teachers = self.origin(fit), self._start(fit), self._teachers(fit)
        if len(rows := self.today.exposed(fit, origin.inherited)):
            raise InputError(
                f"{_FILE}: {self.pretrained} has learned from {len(rows):,} of the rows that validate {fit}, "
                f"or from their copies ({self._ids(rows)}), so the score would lie.",
                f"Name its run in {START} instead, so that each fold starts from its own model.",
            )
        self._warn(fit, [model for model in (start, *teachers) if model])
        files = [self._test_predictions(teacher) for teacher in teachers]
        taught = {f"{TEACHERS}' predictions": key_of(list(map(checksum_of, files)))} if files else {}
        origin = origin.model_copy(update={"contents": origin.contents | taught})
        return Sources(
            origin, start.folder.checkpoint if start else None, tuple(files), self.today.teachable(fit)
        )

    def origin(self, fit: Fit) -> Origin:
        origin, start = self.today.origin(fit), self._start(fit)
        taken = [*([(START, start)] if start else []), *((TEACHERS, m) for m in self._teachers(fit))]
        inherited = Seen() if start else self._seen_by_file()
        for _, model in taken:
            inherited |= self._seen(model.origin)
        offered = parent_contents(self.own, self.today.train)
        contents = {key: value for key, value in origin.contents.items() if key not in offered}
        contents |= {parent_label(key, model.folder): model.checksum for key, model in taken}
        return origin.model_copy(update={"inherited": inherited, "contents": contents})

    def _has_outlived_its_start(self, fit: Fit) -> bool:
        """A fit with a sound saved state needs the run that it started from no more."""
        train = self.today.train
        if not train.init_from or train.pseudo_labels.teachers or self.own.beside(train.init_from).results():
            return False
        return any(
            path.stem.endswith(checksum_of(path)[:16]) for path in self.own.fit(fit).resume.glob("*.pt")
        )

    def _start(self, fit: Fit) -> Model | None:
        if not (name := self.today.train.init_from):
            return None
        models = self._unexposed(START, name, fit)
        return min(models, key=lambda model: (model.fit.fold != fit.fold, model.fit.seed != fit.seed))

    def _teachers(self, fit: Fit) -> list[Model]:
        teachers, ours = [], task_settings(self.today.competition.task)
        for name in self.today.train.pseudo_labels.teachers:
            teachers += self._unexposed(TEACHERS, name, fit)
            if any(teachers[-1].origin.settings.get(key) != value for key, value in ours.items()):
                raise InputError(
                    f'{TEACHERS}: "{name}" predicts other classes, or has them in another order.',
                    "Name a run of this task.",
                )
        return teachers

    def _test_predictions(self, teacher: Model) -> Path:
        run = RunFolder(teacher.folder.path.parent)
        if not run.predictions.is_file():
            raise InputError(
                f'{TEACHERS}: {teacher.fit} of "{run.name}" has not predicted the test rows.',
                "Run `make predict` with that run's config first.",
            )
        return teacher.folder.tta(self.predict(run).key, "test")

    def _unexposed(self, key: str, name: str, fit: Fit) -> list[Model]:
        run = self.own.beside(name)
        if name == self.own.name or not (run.record.is_file() or run.begun()):
            others = [other.name for other in self.own.all_runs() if other.name != self.own.name]
            remedy = f"Train it first. {suggest(name, others) if others else ''}"
            raise InputError(f'{key}: there is no earlier run "{name}" in {run.path.parent}.', remedy)
        exposed = [(model, self.today.exposed(fit, self._seen(model.origin))) for model in self._open(run)]
        if models := [model for model, rows in exposed if not len(rows)]:
            return models
        cause = ""
        if exposed:
            nearest, rows = min(exposed, key=lambda pair: len(pair[1]))
            cause = (
                f" Its {nearest.fit} has learned from {len(rows):,} of them, or of their copies or relatives "
                f"({self._ids(rows)})."
            )
        raise InputError(
            f'{key}: "{name}" has no finished model that never saw the validation rows of {fit}, '
            f"so the score would lie.{cause}",
            "Train that fold of it first, with the same tables and the same `folds` settings.",
        )

    def _seen_by_file(self) -> Seen:
        """What model.pretrained has seen, if foldwise trained it."""
        if not isinstance(path := self.pretrained, Path) or not spec_inside(path):
            return Seen()
        origin = Origin.inside(path)
        homes = [RunFolder(path.parent.parent), *self.own.all_runs()]
        for run, checkpoint in ((r, c) for r in homes for c in r.path.glob("*-seed*/model.safetensors")):
            is_copy = not origin and checksum_of(checkpoint) == checksum_of(path)
            if checkpoint.samefile(path) or is_copy:
                found = [m for m in self._open(run) if m.folder.checkpoint == checkpoint and m.checksum]
                origin = found[0].origin if found else origin
        if not origin:
            console.warn(
                f"{_FILE}: nothing says which rows {path} was trained on. If it saw rows that validate this "
                "run, the score will be too good."
            )
        return self._seen(origin) if origin else Seen()

    def _seen(self, origin: Origin) -> Seen:
        """Row 17 of another competition is not row 17 of this one."""
        competition, seen = self.today.competition, origin.seen
        is_foreign = set(origin.settings["task.classes"]).isdisjoint(
            task_settings(competition.task)["task.classes"]
        )
        if is_foreign and all(
            name.partition(".")[0].isdigit() for name in competition.ids[competition.train]
        ):
            return Seen(pixels=seen.pixels)
        return seen

    def _ids(self, rows: np.ndarray) -> str:
        return some(self.today.competition.ids[rows], 3)

    def _open(self, run: RunFolder) -> list[Model]:
        if run not in self._models:
            self._models[run] = self.open_run(run)
        return self._models[run]

    def _warn(self, fit: Fit, parents: list[Model]) -> None:
        picked = {m.folder.path.parent.name for m in parents if m.result.epoch_choice == "best"}
        for name in sorted(picked) if fit.fold is not None else ():
            console.warn(
                f'"{name}" picked its epoch on the rows that score {fit}, which flatters it a little.'
            )
        if len(rows := self.today.unknown_copies(fit)):
            console.warn(
                f"{len(rows):,} validation images of {fit} are byte for byte among its training images "
                f"({self._ids(rows)}), which flatters its score. "
                "folds.hash_distance=0 finds copies, so that they can be kept together. "
                "It leaves out crowds of blank images, which give nothing away."
            )
