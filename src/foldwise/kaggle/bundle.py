"""Pack the blend for a code competition's offline rerun. Nothing is sent."""

import io
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np

from foldwise.artifacts.blends import BlendMember, BlendRecord
from foldwise.artifacts.models import for_any_folder, is_of_todays_models
from foldwise.artifacts.paths import Paths
from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.runs import PredictionRecord, RunRecord
from foldwise.artifacts.task import Task
from foldwise.blending.plausibility import summary
from foldwise.config.section import Spec
from foldwise.config.task import TaskConfig
from foldwise.core import console
from foldwise.core.contents import checksum_of
from foldwise.core.errors import InputError, some
from foldwise.core.plugins import is_plugin
from foldwise.core.probabilities import as_numbers
from foldwise.kaggle.archive import is_inside
from foldwise.kaggle.offline.records import BundledRun, BundleRecord
from foldwise.kaggle.package import Package, write_package
from foldwise.kaggle.upload_files import UploadFiles
from foldwise.kaggle.wheels import wheels_for
from foldwise.targets import metric_for, target_for

_TEST_PATHS = ("test", "sample_submission", "test_images")
_TEST_KEYS = {*_TEST_PATHS, "id", "target", "group", "remap", "pattern", "long", "answer", "reduce", "hooks"}


def build_bundle(name: str, settings: dict[str, Any], paths: Paths, libraries: set[str]) -> Package:
    """Pack the stored blend called `name`, with `libraries`. `settings` come from `rerun_settings`."""
    blend, uploads = BlendRecord.load(paths.blend(name).record), UploadFiles()
    members = [_member(name, blend.task, member, paths, uploads) for member in _strongest_first(blend)]
    record = BundleRecord(
        task=_carried(blend.task, uploads),
        method=blend.method,
        thresholds=blend.thresholds,
        members=[member for member, _ in members],
        prior=np.mean([prior for _, prior in members], axis=0).tolist(),
        stacker=blend.stacker,
    )
    if hooks := settings["task"].get("hooks"):
        settings = settings | {"task": settings["task"] | {"hooks": uploads.carry(hooks)}}
    files = uploads.files | {"bundle.json": record.dumps().encode()}
    files |= wheels_for(libraries | uploads.libraries() | target_for(blend.task).libraries, paths.wheels)
    package = write_package(paths.bundle(name), "bundle", settings, files)
    models = sum(len(member.checkpoints) for member in record.members)
    names = some(member.name for member in record.members)
    console.say(
        f"{package.pack.parent} holds {models} checkpoints of {names} ({console.size(package.size)})."
    )
    return package


def rerun_settings(name: str, tables: TaskConfig, metadata: Sequence[str], hours: float) -> dict[str, Any]:
    """The part of the config that finds and reads the hidden test set."""
    task = tables.model_dump(mode="json", include=_TEST_KEYS, exclude_unset=True)
    for key in _TEST_PATHS:
        if task.get(key) and ("://" in task[key] or not is_inside(task[key])):
            raise InputError(
                f"task.{key}: {task[key]} is outside the competition, so the rerun would not find it.",
                "Give a path from the competition's root.",
            )
    return {
        "name": name,
        "task": task | {"competition": tables.competition},
        "model": {"metadata": metadata},
        "kaggle": {"rerun_hours": hours},
    }


def _carried(task: Task, uploads: UploadFiles) -> Task:
    heads = tuple(head.model_copy(update={"task": _carried(head.task, uploads)}) for head in task.heads)
    return task.model_copy(update={"metric": Spec(**uploads.carry(task.metric.model_dump())), "heads": heads})


def _strongest_first(blend: BlendRecord) -> list[BlendMember]:
    sign = 1 if metric_for(blend.task).higher_is_better else -1
    used = [member for member in blend.members if member.weight > 0 or blend.stacker]
    return sorted(used, key=lambda member: (-member.weight, -sign * (member.score or 0.0)))


def _member(
    blend: str, task: Task, member: BlendMember, paths: Paths, uploads: UploadFiles
) -> tuple[BundledRun, np.ndarray]:
    """The member, with its checkpoints added to `uploads`, and its mean out-of-fold prediction."""
    if member.run is None:
        raise InputError(
            f'ensemble.members: "{member.name}" is made of CSV files, so it cannot predict new images.',
            "Blend only runs for a code competition, then run `make ensemble` again.",
        )
    folder = paths.run(member.run)
    predicted = PredictionRecord.find(folder.predictions)
    if not predicted or predicted.identity != member.key or not is_of_todays_models(folder, predicted):
        raise InputError(
            f"{folder.path} has changed or gone since {paths.blend(blend).record} was made.",
            "Run `make ensemble`, so that the bundle holds the models that were scored.",
        )
    if damaged := predicted.damaged_files(folder):
        raise InputError(f"{damaged[0]} is missing, cut short or damaged.", "Run `make ensemble` again.")
    run, checkpoints = RunRecord.load(folder.record), [folder.fit(fit).checkpoint for fit in predicted.fits]
    model = run.config.get("model", {})
    uploads.carry(model.get("args"))
    if is_plugin(model.get("name", "")):  # A checkpoint names any other model as timm itself does.
        uploads.carry(model["name"])
    names = [f"checkpoints/{member.run}/{path.parent.name}.safetensors" for path in checkpoints]
    files = list(map(for_any_folder, checkpoints))
    uploads.files |= dict(zip(names, files, strict=True))
    oof, summed_up = Predictions.load(folder.oof, task).values, io.BytesIO()
    np.save(summed_up, summary(oof))
    uploads.files[oof_name := f"checkpoints/{member.run}/oof.npy"] = summed_up.getvalue()
    packed = BundledRun(
        name=member.name,
        weight=member.weight,
        checkpoints=tuple(names),
        checksums=tuple(checksum_of(f) if isinstance(f, Path) else sha256(f).hexdigest() for f in files),
        predict=predicted.predict,
        oof=oof_name,
    )
    return packed, as_numbers(oof).mean(axis=0, dtype=np.float64)
