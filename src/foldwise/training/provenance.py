"""What a model would be made from today, and how that differs, part by part, from what one was made from."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from foldwise.artifacts.models import Model
from foldwise.artifacts.origin import UNKNOWN, UNREADABLE, Origin, Rows, Seen, among
from foldwise.artifacts.runs import Fit, FitFolder, RunFolder
from foldwise.artifacts.task import Task
from foldwise.config.recipe import Recipe
from foldwise.config.training import TrainConfig
from foldwise.core.contents import content_key
from foldwise.core.errors import InputError, some
from foldwise.data.competition import Competition
from foldwise.data.folds import FoldTable
from foldwise.inference.stored import RunModels

START, TEACHERS = "train.init_from", "train.pseudo_labels.teachers"
_METRIC = "task.metric"


@dataclass(frozen=True)
class Changes:
    """Since a model was begun. Each part is empty if nothing of its sort has changed."""

    settings: list[str]
    folds: str
    """Why today's folds are not those that the model was trained on."""
    other_data: str
    """Why today's training rows are other data, and not the same data mended."""
    data: list[str]
    """With only these, a finished model is still the run's."""


@dataclass(frozen=True)
class Provenance:
    """Today's config and data, in the terms of an Origin."""

    settings: dict[str, Any]
    contents: dict[str, str]
    train: TrainConfig
    competition: Competition
    folds: FoldTable
    rows: Rows

    @classmethod
    def of(
        cls,
        run: RunFolder,
        settings: dict[str, Any],
        recipe: Recipe,
        extra: int,
        competition: Competition,
        folds: FoldTable,
        rows: Rows,
    ) -> Self:
        """`settings` are the recipe's, and `extra` the number of tables in task.extra."""
        file = {"model.pretrained": path} if isinstance(path := recipe.model.pretrained, Path) else {}
        contents = contents_of(settings | file) | parent_contents(run, recipe.train)
        settings = settings | ({"task.extra": f"{extra} table{'s' * (extra > 1)}"} if extra else {})
        return cls(settings, contents, recipe.train, competition, folds, rows)

    def origin(self, fit: Fit) -> Origin:
        """Without what the fit inherits, which is lineage's to add."""
        trained, held_out = self._split(fit)
        settings, contents = self.settings | task_settings(self.competition.task), self.contents
        if self._metric_shapes(fit):
            settings[_METRIC] = metric = self.competition.task.metric.model_dump(exclude_defaults=True)
            contents = contents | contents_of({_METRIC: metric})
            if self.competition.answers is not None:
                settings["task.reduce"] = self.competition.reduce
        return Origin(
            settings=settings,
            contents=contents,
            trained=self.rows.take(trained),
            held_out=self.rows.take(held_out),
            taught=self.rows.take(self.teachable(fit)),
        )

    def teachable(self, fit: Fit) -> np.ndarray:
        """The test rows that teachers may label for `fit`: all but the copies of its validation rows."""
        test = self.competition.test if self.train.pseudo_labels.teachers else self.competition.test[:0]
        return test[~_same_picture(self.rows.pixels[test], self.rows.pixels[self._split(fit)[1]])]

    def changes(self, fit: Fit, then: Origin) -> Changes:
        now = self.origin(fit)
        trained = now.trained.changes_since(then.trained)
        replaced = int((trained.replaced & ~among(now.trained.ids, then.skipped)).sum())
        counts = {
            "labels were changed": trained.labels.sum(),
            "rows were dropped": trained.dropped,
            "rows were added": trained.added.sum(),
            "rows got other values in model.metadata": trained.columns.sum(),
            "images were changed": (trained.pixels & _were_known(now.trained, then.trained)).sum(),
        }
        if self._metric_shapes(fit):
            held_out = now.held_out.changes_since(then.held_out)
            changed = held_out.inputs | held_out.labels
            counts["of the validation rows that steered it were changed"] = changed.sum() + held_out.dropped
        taught = now.taught.changes_since(then.taught)
        counts["of the test rows that teachers labelled were changed"] = taught.pixels.sum() + taught.dropped
        data = [f"{count:,} {what}" for what, count in counts.items() if count]
        other_data = ""
        if replaced:
            other_data = f"other image files: {replaced:,} training images of {fit} were replaced"
        elif (added := int(trained.added.sum())) > len(now.trained) / 2:
            other_data = f"other tables: {added:,} of the {len(now.trained):,} training rows of {fit} are new"
        return Changes(changed_settings(then, now), self._other_folds(fit, then), other_data, data)

    def changes_to_table(self, then: Origin) -> list[str]:
        """For a model of another run, whose folds and extra data need not be today's."""
        trained = then.trained.take(np.flatnonzero(then.trained.tables == 0))
        found = self.rows.take(self.competition.train).changes_since(trained)
        counts = {
            "labels were changed": found.labels.sum(),
            "rows were dropped": found.dropped,
            "images were replaced": found.replaced.sum(),
        }
        return [f"{count:,} {what}" for what, count in counts.items() if count]

    def are_other_images(self, then: Origin) -> bool:
        """Whether most of a model's rows have other files here, as in a copy of the data at another size."""
        return bool(self.rows.changes_since(then.trained).replaced.sum() > len(then.trained) / 2)

    def on_todays_data(self, run: RunFolder, models: Sequence[Model], *, own: bool) -> RunModels:
        """`own` says that today's config is the run's."""
        validation = {m.fit: self.validation_rows(m.fit, m.origin) for m in models if m.fit.fold is not None}
        notes = []
        for model in models:
            origin = model.origin
            if model.is_presumed:
                notes.append(f"an earlier foldwise trained {run.name} on other tables or images than today's")
            elif changes := self.changes(model.fit, origin).data if own else self.changes_to_table(origin):
                notes.append(
                    f"{run.name} is scored on today's labels: since its {model.fit} was trained, "
                    + some(changes)
                )
        return RunModels(run, models, validation, self.competition, self.rows, tuple(notes[:1]))

    def exposed(self, fit: Fit, seen: Seen) -> np.ndarray:
        """The rows that `fit` must not learn from, and that weights which have `seen` these did."""
        own = self.rows.take(self._split(fit)[0])
        return self._exposed(fit, seen, own.pixels)

    def unknown_copies(self, fit: Fit) -> np.ndarray:
        """The validation rows whose very file is among the training rows too, with nothing to tie them."""
        trained, held_out = self._split(fit)
        return held_out[_same_picture(self.rows.pixels[held_out], self.rows.pixels[trained])]

    def validation_rows(self, fit: Fit, then: Origin) -> np.ndarray:
        """The rows that a finished model held out and, on the same folds, the new ones in its fold."""
        rows, train = self.rows, self.competition.train
        chosen = train[among(rows.keys[train], then.held_out.keys)]
        if not self._moved(fit, then):
            chosen = np.union1d(chosen, self._split(fit)[1])
        now, seen = rows.take(chosen), then.seen
        copied = _same_picture(now.pixels, seen.pixels) & ~among(now.pixels, then.held_out.pixels)
        return chosen[~(copied | among(now.ids, seen.ids))]

    def _other_folds(self, fit: Fit, then: Origin) -> str:
        if fit.fold is None:
            return ""
        if fit.fold >= self.folds.count:
            return f"there is no fold {fit.fold} now"
        # Copies that it trained with are no new fault.
        arrived = np.setdiff1d(self.rows.pixels[self._split(fit)[1]], then.held_out.pixels)
        excused = np.setdiff1d(then.trained.pixels, arrived)
        if len(rows := self._exposed(fit, then.seen, excused)):
            return (
                f"{fit} has learned from {len(rows):,} rows that now validate it, or are copies or "
                f"relatives of those ({some(self.competition.ids[rows], 3)})"
            )
        if moved := self._moved(fit, then):
            return f"{moved:,} rows that {fit} held out are now in other folds"
        return ""

    def _moved(self, fit: Fit, then: Origin) -> int:
        trained, held_out = (self.rows.keys[rows] for rows in self._split(fit))
        return int(among(trained, then.held_out.keys).sum() + among(held_out, then.trained.keys).sum())

    def _exposed(self, fit: Fit, seen: Seen, excused_pixels: np.ndarray) -> np.ndarray:
        trained, held_out = self._split(fit)
        train, groups = self.competition.train, self.folds.groups
        related = train[among(groups, groups[held_out])]
        barred = np.setdiff1d(np.union1d(self._labelled, related), trained)
        rows = self.rows.take(barred)
        by_id = among(rows.ids, seen.ids) & ~among(rows.ids, self.rows.ids[trained])
        return barred[by_id | (_same_picture(rows.pixels, seen.pixels) & ~among(rows.pixels, excused_pixels))]

    @cached_property
    def _labelled(self) -> np.ndarray:
        return self.folds.split(None).train

    def _split(self, fit: Fit) -> tuple[np.ndarray, np.ndarray]:
        return self.folds.split(fit.fold if (fit.fold or 0) < self.folds.count else None)

    def _metric_shapes(self, fit: Fit) -> bool:
        train = self.train
        steers = train.keep == "best" or train.early_stopping or train.schedule == "plateau"
        return fit.fold is not None and bool(steers)


def parents_named(train: TrainConfig) -> list[tuple[str, str]]:
    """Each run that `train` takes from, after the key that names it."""
    named = [(START, train.init_from), *((TEACHERS, name) for name in train.pseudo_labels.teachers)]
    return [(key, name) for key, name in named if name]


def parent_contents(own: RunFolder, train: TrainConfig) -> dict[str, str]:
    """The checksum of each model that could be taken from. A parent that is gone has none."""
    contents: dict[str, str] = {}
    for key, name in parents_named(train):
        with suppress(InputError):
            run = own.beside(name)
            contents |= {parent_label(key, run.fit(r.fit)): r.checksum for r in run.results() if r.checksum}
    return contents


def parent_label(key: str, folder: FitFolder) -> str:
    return f"{key}'s {folder.path.parent.name}/{folder.path.name}"


def task_settings(task: Task) -> dict[str, Any]:
    """What a model's outputs mean, in their order."""
    meaning: dict[str, Any] = {"task.kind": task.kind, "task.classes": list(task.classes or task.outputs)}
    if task.bounds:
        meaning["task.bounds"] = list(task.bounds)
    for head in task.heads:
        own = task_settings(head.task).items()
        meaning |= {key.replace("task.", f"task.heads.{head.name}."): value for key, value in own}
    return meaning | ({"task.target": list(task.outputs)} if task.classes else {})


def contents_of(settings: dict[str, Any]) -> dict[str, str]:
    return {key: content for key, value in settings.items() if (content := content_key(value))}


def changed_settings(then: Origin, now: Origin) -> list[str]:
    """Content decides where both know it. So a file may move or go, and may not change."""
    known = then.contents.keys() & now.contents.keys()
    changed = {key for key in known if then.contents[key] != now.contents[key]}
    changed |= {
        k
        for k in (then.settings | now.settings).keys() - known
        if then.settings.get(k) != now.settings.get(k)
    }
    return [_describe(key, then.settings.get(key), now.settings.get(key)) for key in sorted(changed)]


def _describe(key: str, then: Any, now: Any) -> str:
    if then == now:
        return f"{key} (the contents{f' of {_shown(then)}' if then else ''} have changed)"
    return f"{key} ({_shown(then)}, now {_shown(now)})"


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return f"[{some(map(_shown, value), 8)}]"
    if isinstance(value, dict) and value.keys() == {"name"}:
        return value["name"]
    return "default" if value is None else str(value)


def _same_picture(pixels: np.ndarray, others: np.ndarray) -> np.ndarray:
    return among(pixels, others) & (pixels > UNREADABLE)


def _were_known(now: Rows, then: Rows) -> np.ndarray:
    return among(now.keys, then.keys[then.pixels != UNKNOWN])
