"""Another run, as a command needs it to blend that run, compare it or learn from it."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

from foldwise.artifacts.models import Model
from foldwise.artifacts.origin import Rows
from foldwise.artifacts.runs import FitResult, PredictionRecord, RunFolder
from foldwise.config import Config
from foldwise.core import console
from foldwise.core.errors import InputError
from foldwise.inference.stored import RunModels, StoredOof
from foldwise.saved.config import config_of
from foldwise.training.claim import Claim, find_record, open_models
from foldwise.training.lineage import Lineage


class OpenRun(Protocol):
    """What is needed here of a Session, which lives above."""

    config: Config
    is_other: bool

    @property
    def root(self) -> str: ...
    @property
    def rows(self) -> Rows: ...
    @property
    def lineage(self) -> Lineage: ...
    @property
    def folder_claim(self) -> Claim: ...
    def models(self, results: Sequence[FitResult]) -> RunModels: ...
    def predict(self, results: Sequence[FitResult]) -> PredictionRecord: ...


@dataclass(frozen=True)
class OtherRuns:
    """Each by its own recipe, on our data, folds and device. One of format 1 is first brought up to date."""

    ours: OpenRun
    open: Callable[[Config], OpenRun]

    def models(self, run: RunFolder) -> list[Model]:
        self._adopt(run)
        return open_models(run, self.ours.lineage.today)

    def predict(self, run: RunFolder) -> PredictionRecord:
        if all(result.fit.fold is None for result in run.results()):
            raise InputError(f'The run "{run.name}" has no finished fold.', "Train it, or leave it out.")
        return self._opened(run).predict(run.results())

    def stored_oof(self, run: RunFolder) -> StoredOof:
        return self._opened(run).models(run.results()).stored_oof()

    def _opened(self, run: RunFolder) -> OpenRun:
        self._adopt(run)
        theirs = _on_this_machine(run, self.ours.config)
        other = self.open(_on_our_data(theirs, self.ours.config))
        today = other.lineage.today
        if any(today.are_other_images(model.origin) for model in open_models(run, today)[:1]):
            with suppress(InputError):
                if theirs.task != other.config.task and (own := self.open(theirs)).rows.pixels.any():
                    console.say(f"{run.name} was trained on other files, so it reads those in {own.root}.")
                    other = own
        other.is_other = True
        return other

    def _adopt(self, run: RunFolder) -> None:
        if (record := find_record(run)) and record.is_format1:
            for config in _under_either_root(_on_this_machine(run, self.ours.config), self.ours.config):
                with suppress(InputError):
                    if self.open(config).folder_claim.adopt():
                        return


def _on_this_machine(run: RunFolder, ours: Config) -> Config:
    theirs = config_of(run)
    shards = theirs.shards.model_copy(update={"folder": ours.shards.folder})
    return theirs.model_copy(update={"paths": ours.paths, "device": ours.device, "shards": shards})


def _on_our_data(theirs: Config, ours: Config) -> Config:
    """Its recipe and its way of reading an image, with our tables and folds."""
    skips = "skip" in (theirs.task.on_missing, ours.task.on_missing)
    hooks = ours.task.hooks.model_copy(update={"pixels": theirs.task.hooks.pixels})
    task = ours.task.model_copy(
        update={"images": theirs.task.images, "hooks": hooks, "on_missing": "skip" if skips else "error"}
    )
    return theirs.model_copy(update={"task": task, "folds": ours.folds})


def _under_either_root(theirs: Config, ours: Config) -> list[Config]:
    roots = dict.fromkeys([ours.task.root, theirs.task.root])
    return [theirs.model_copy(update={"task": theirs.task.model_copy(update={"root": r})}) for r in roots]


def has_same_rows(one: Config, other: Config) -> bool:
    ours, theirs = ((c.task, c.paths, c.model.metadata, c.train.label_columns) for c in (one, other))
    return ours == theirs
