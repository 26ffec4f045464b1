"""Train in a Kaggle notebook: push it, follow it, and bring the run home."""

import json
import re
import shutil
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from foldwise.artifacts.blends import BlendRecord
from foldwise.artifacts.paths import Paths
from foldwise.artifacts.runs import RunFolder, RunRecord
from foldwise.config import Config
from foldwise.core import console
from foldwise.core.errors import FoldwiseError, InputError, OutOfTime, some
from foldwise.core.files import locked
from foldwise.data.folds.folder import DEAL, FoldsFolder
from foldwise.data.folds.history import blank_deal, deals_like, stored_folders
from foldwise.data.folds.table import check_fold
from foldwise.data.readers import is_image, is_tfrecord
from foldwise.kaggle import kernels, libraries, notebooks
from foldwise.kaggle.archive import covers
from foldwise.kaggle.client import Kaggle, Refused
from foldwise.kaggle.competitions import first_files
from foldwise.kaggle.credentials import require_credentials
from foldwise.kaggle.download import competition_slug
from foldwise.kaggle.kernels import Pushed
from foldwise.kaggle.package import Files, tree, write_package
from foldwise.kaggle.remote_config import RemoteConfig, blends_alone, pack_config
from foldwise.kaggle.wheels import wheels_for
from foldwise.session import Session
from foldwise.targets import kinds


def kernel(config: Config, fold: int | None = None) -> dict[str, Any]:
    require_credentials()
    paths = Session(config).paths
    run, state = paths.run(config.name), paths.notebook(config.name, "train")
    remote = pack_config(config, run, _local_root(config, paths))
    key = remote.key(fold)
    with locked(state, wait=False):
        pushed = Pushed.find(record := state / "pushed.json")
        if pushed and pushed.key == key and pushed.pulled and run.record.is_file():
            console.say(f"{run.path} already holds the output of {pushed.url}. Nothing was pushed.")
            return _result(config.name, paths, pushed)
        kaggle = Kaggle(config.kaggle.timeout_seconds)
        if pushed and pushed.key != key and not pushed.pulled:
            if not kernels.has_ended(kaggle, pushed, record):
                raise FoldwiseError(
                    f"{pushed.url} is still running, with another config or fold.",
                    "Run the earlier command to follow it, cancel it on Kaggle, or use another name.",
                )
            console.say(f"First fetching what the earlier command's version {pushed.version} has left.")
            _collect(config, paths, kaggle, pushed, record, minutes=None)
        if not pushed or pushed.key != key:
            _check(config, run, fold)
            for_kind = kinds()[config.task.kind].libraries if config.task.kind else frozenset()
            spare = wheels_for(remote.libraries | _for_images(config, kaggle) | for_kind, paths.wheels)
            notebook = _notebook(config, run, replace(remote, files=remote.files | spare), fold, state)
            (pushed := kernels.push(kaggle, notebook, key, state)).save(record)
        if unfinished := _collect(config, paths, kaggle, pushed, record, config.kaggle.wait_minutes):
            raise unfinished
    console.say(f"The run is in {run.path}.")
    return _result(config.name, paths, pushed)


def _check(config: Config, run: RunFolder, fold: int | None) -> None:
    """Whatever can be found wrong here should not wait for a TPU."""
    from foldwise.data.augment import Pipeline
    from foldwise.modeling.network import build_network, build_segmenter

    record = RunRecord.find(run.record) if run.begun() else None
    if record and (changed := record.changed_keys(config.recipe_keys())):
        raise InputError(
            f"{run.path} holds a run with another config: it differs in {some(changed)}.",
            "Undo the change, or give this one another name (name=NEW).",
        )
    if not config.folds.file:
        check_fold(fold, config.folds.count)
    recipe = config.recipe.changed(model={"pretrained": False})
    Pipeline(recipe.augment, recipe.input).check()
    # A plug-in may need a package that only Kaggle has.
    if ":" not in config.model.name:
        (build_segmenter if config.task.has_masks else build_network)(recipe.model, recipe.input, 2)


def _local_root(config: Config, paths: Paths) -> Path | None:
    if root := config.task.root:
        return None if "://" in root else Path(root).expanduser()
    return paths.raw(competition_slug(config.task))


def _for_images(config: Config, kaggle: Kaggle) -> set[str]:
    """The libraries that read the images, judged by the copy that is here or else by Kaggle's list."""
    task = config.task
    folders = task.train_images, task.test_images
    elsewhere = any(
        str(extra.root).startswith("/kaggle/") or "://" in str(extra.root) for extra in task.extra
    )
    needed = libraries.for_unseen_files() if elsewhere else set()
    if (root := Session(config).source.at_hand()) or task.root:
        return needed | libraries.for_folders(root, folders)
    names, is_whole = first_files(kaggle, competition_slug(task), most_pages=10)
    images = [name for name in names if is_image(name) or is_tfrecord(name)]
    is_shown = images and (is_whole or all(any(covers([f or "."], name) for name in images) for f in folders))
    return needed | libraries.for_names(images) | (set() if is_shown else libraries.for_unseen_files())


def _notebook(
    config: Config, run: RunFolder, remote: RemoteConfig, fold: int | None, state: Path
) -> kernels.Notebook:
    # What is here of this run goes along, so that the notebook goes on where the last one stopped.
    files = remote.files | tree(run.path, f"runs/{config.name}")
    files |= _folds(config)
    package = write_package(state / "dataset", "train", remote.settings, files)
    return kernels.Notebook(
        slug=kernels.notebook_slug(config.name, config.task.competition, "train"),
        text=notebooks.render("train", PACK=package.pack.name, CONFIG="config.yaml", OVERRIDES=[], FOLD=fold),
        package=package,
        accelerator=config.kaggle.accelerator,
        internet=True,  # For pretrained weights.
        competitions=(competition_slug(config.task),) if config.task.competition else (),
        datasets=config.kaggle.datasets,
    )


def _folds(config: Config) -> Files:
    """Dealt afresh from a mended table, the notebook's folds would not be the ones that runs here share."""
    session = Session(config)
    stored, root = stored_folders(session.paths), _local_root(config, session.paths)
    if root and root.exists() and any(FoldsFolder(path).is_unrecorded() for path in stored):
        with suppress(InputError):  # The copy here may lack what the notebook will have.
            stored = [session.folds.path.parent]
    latest = deals_like(blank_deal(config.folds, config.task), stored)[:1]
    return {f"runs/{config.name}/{DEAL}": folder / DEAL for folder, _ in latest}


def _collect(
    config: Config, paths: Paths, kaggle: Kaggle, pushed: Pushed, record: Path, minutes: float | None
) -> FoldwiseError | None:
    """Wait for the notebook and bring its output home. Return why its run is unfinished, if it is."""
    failure, stopped = kernels.follow(kaggle, pushed, minutes, record), None
    # A notebook that failed may still have left checkpoints, or may be gone altogether.
    with suppress(Refused) if failure else nullcontext():
        stopped = _bring_home(config, paths, kaggle, pushed, record.with_name(f"output-v{pushed.version}"))
    run = paths.run(config.name)
    if failure or stopped or not run.record.is_file():
        record.unlink()
        return _unfinished(pushed, run, failure, stopped)
    pushed.model_copy(update={"pulled": True}).save(record)
    return None


def _bring_home(config: Config, paths: Paths, kaggle: Kaggle, pushed: Pushed, output: Path) -> str | None:
    """Move the run and its submission into place. Return the notebook's words if it ran out of time."""
    name = re.escape(config.name)
    wanted = re.compile(rf"result\.json|submissions/{name}\.(csv|json)|(data/)?(runs|blends)/{name}/.+")
    kernels.pull(kaggle, pushed, output, lambda path: bool(wanted.fullmatch(path)) and "/." not in path)
    result = json.loads((output / "result.json").read_text()) if (output / "result.json").is_file() else {}
    data = output / "data" if (output / "data").is_dir() else output
    _merge_run(RunFolder(data / "runs" / config.name), paths.run(config.name))
    if blends_alone(config):
        _move(output / "submissions", config.paths.submissions)
        _move(data / "blends", config.paths.data / "blends")
    shutil.rmtree(output, ignore_errors=True)
    return result.get("stopped")


def _merge_run(pulled: RunFolder, local: RunFolder) -> None:
    if not pulled.path.is_dir():
        return
    with locked(local.path, wait=False):
        ours = RunRecord.find(local.record) if local.begun() else None
        theirs = RunRecord.find(pulled.record)
        here = {result.fit: result.checksum for result in local.results() if result.checksum}
        overwrites = any(
            here.get(result.fit, result.checksum) != result.checksum for result in pulled.results()
        )
        if overwrites or (ours and theirs and ours.key != theirs.key):
            raise InputError(
                f"{local.path} holds a run with another config or other models. "
                f"The notebook's run is kept in {pulled.path}.",
                "Rename the first, then run the same command again.",
            )
        for fit in pulled.path.iterdir():
            shutil.rmtree(local.path / fit.name / "resume", ignore_errors=True)
        _move(pulled.path, local.path)


def _move(source: Path, target: Path) -> None:
    """Records go last, since each one vouches for the files beside it."""
    for file in sorted((p for p in source.rglob("*") if p.is_file()), key=lambda p: p.suffix == ".json"):
        (moved := target / file.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(file, moved)


def _unfinished(pushed: Pushed, run: RunFolder, failure: str | None, stopped: str | None) -> FoldwiseError:
    go_on = f"Run the same command to push a notebook that goes on from {run.path}."
    if stopped and not failure:
        return OutOfTime(f"{pushed.url} stopped before its time limit, with everything saved.", go_on)
    if failure:
        return FoldwiseError(failure, go_on if run.begun() else "Correct that, then run it again.")
    return FoldwiseError(
        f"{pushed.url} ended without leaving the run {run.name}.", "Its log is on that page."
    )


def _result(name: str, paths: Paths, pushed: Pushed) -> dict[str, Any]:
    submission, record, _ = paths.blend(name)
    blend = BlendRecord.find(record)
    return {
        "url": pushed.url,
        "version": pushed.version,
        "run": str(paths.run(name).path),
        "submission": str(submission) if submission.is_file() else None,
        "score": blend.score if blend else None,
    }
