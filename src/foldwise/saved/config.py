"""A run's folder as a config: what it was trained with, and its paths as they are from here."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foldwise.artifacts.models import usable_checkpoint
from foldwise.artifacts.notebook_plugins import with_saved_plugins
from foldwise.artifacts.paths import Paths
from foldwise.artifacts.runs import PredictionRecord, RunFolder, RunRecord
from foldwise.config import Config, ConfigSource, load_config
from foldwise.core import host
from foldwise.core.errors import InputError, some
from foldwise.core.plugins import plugin_file
from foldwise.core.records import DamagedRecord

_TIMM_FOLDER = "local-dir:"


def open_config(source: ConfigSource, overrides: Iterable[str] = ()) -> Config:
    """Like `load_config`, and it takes a run's folder and a notebook's plug-ins too."""
    config = _from_file_or_run(source, overrides)
    given = config.model_dump(mode="json", exclude_unset=True)
    saved = with_saved_plugins(given, Paths(config.paths.data, config.paths.submissions), config.name)
    return config if saved == given else load_config(saved)


def _from_file_or_run(source: ConfigSource, overrides: Iterable[str]) -> Config:
    if not (run := run_at(source)):
        return load_config(source, overrides)
    if run.path.parent.name != "runs":
        raise InputError(
            f"{source} is not in a folder called runs, where its folds and other runs would be found.",
            f"Move it to data/runs/{run.name}. Only `predict --images` works on a run that stands alone.",
        )
    return config_of(run, overrides)


def run_at(source: ConfigSource) -> RunFolder | None:
    """None for a config of any other sort."""
    if not isinstance(source, str | os.PathLike) or not (path := Path(source).expanduser()).is_dir():
        return None
    if (run := RunFolder(_absolute(path))).record.is_file():
        return run
    if inside := [found.parent for found in sorted(path.glob("*/run.json"))]:
        raise InputError(f"{source} holds runs, and is not one.", f"Name one of: {some(inside)}.")
    if any(path.glob("*/result.json")):
        raise InputError(f"{run.record} is missing.", "Restore it, or name the run's config file.")
    return None


def config_of(run: RunFolder, overrides: Iterable[str] = ()) -> Config:
    record = RunRecord.load(run.record)
    stored = load_config(record.config)
    # A notebook's device says nothing about this machine, and what the run took over is in its folder now.
    from_notebook = stored.paths.data.is_relative_to("/kaggle") and not host.on_kaggle()
    outdated: dict[str, Any] = {"train": {"resume_from"}} | ({"device": True} if from_notebook else {})
    move = _Move.of(Path(record.directory).absolute(), stored.paths.data, run.path.parents[1])
    tree = move.applied(stored.model_dump(exclude_unset=True, exclude=outdated))
    if (root := stored.task.root) and "://" not in root:
        tree["task"]["root"] = str(move.found(Path(root)))
    with suppress(DamagedRecord):  # Predictions can be made again.
        if predicted := PredictionRecord.find(run.predictions):
            tree["predict"] = predicted.predict.model_dump(exclude_defaults=True)
    paths = {"data": move.output(stored.paths.data), "submissions": move.output(stored.paths.submissions)}
    return load_config(tree | {"name": run.name, "paths": paths}, overrides)


def checkpoints_of(run: RunFolder, fold: int | None) -> list[Path]:
    """Of every finished model, or of one fold's."""
    if not (results := [result for result in run.results() if fold in (None, result.fit.fold)]):
        which = "" if fold is None else f" for fold {fold}"
        raise InputError(f"{run.path} holds no finished model{which}.", "Train it first.")
    return [usable_checkpoint(run, result) for result in results]


@dataclass(frozen=True)
class _Move:
    """A run's files are taken to have moved as its paths.data did, or else to have stayed."""

    directory: Path
    """Where the run was started from."""
    old_data: Path
    data: Path

    @classmethod
    def of(cls, directory: Path, old_data: Path, data: Path) -> "_Move":
        old_data = _absolute(directory / old_data.expanduser())
        return cls(directory, old_data, old_data if old_data.resolve() == data.resolve() else data)

    def applied(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self.applied(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self.applied(item) for item in value]
        if isinstance(value, str) and (file := plugin_file(value)):
            found = self.found(file)
            return value if found == file else f"{found}:{value.rpartition(':')[2]}"
        if isinstance(value, str) and value.startswith(_TIMM_FOLDER):
            return _TIMM_FOLDER + self.applied(Path(value.removeprefix(_TIMM_FOLDER))).as_posix()
        if isinstance(value, Path) or (isinstance(value, str) and value.startswith("/")):
            return type(value)(self.found(Path(value)))
        return value

    def found(self, path: Path) -> Path:
        stayed = _absolute(self.directory / path.expanduser())
        places = self._moved(stayed), stayed, _absolute(self.data.parent / path), _absolute(path)
        return _spelled(
            path, next(filter(os.path.exists, places), stayed if path.is_absolute() else places[0])
        )

    def output(self, path: Path) -> Path:
        """It need not exist yet, and a copy of a project must not write into the original."""
        stayed = _absolute(self.directory / path.expanduser())
        places = (place for place in (self._moved(stayed), stayed) if place.parent.is_dir())
        return _spelled(path, next(places, self.data.parent / path.name))

    def _moved(self, path: Path) -> Path:
        return _absolute(self.data / os.path.relpath(path, self.old_data))


def _spelled(stored: Path, place: Path) -> Path:
    return stored if _absolute(stored) == place else place


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 (data/ is often a link, which `resolve` would leave)
