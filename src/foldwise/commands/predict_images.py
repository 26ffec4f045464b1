"""Predict a folder of images with a run's finished models. The competition's data is not read."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from foldwise.artifacts.blends import BlendRecord
from foldwise.artifacts.paths import Paths
from foldwise.artifacts.runs import RunRecord
from foldwise.config import ConfigSource
from foldwise.core import console
from foldwise.core.errors import InputError, some
from foldwise.core.files import atomic
from foldwise.core.records import key_of
from foldwise.device.plan import choose
from foldwise.inference.loose import Intake
from foldwise.runtime.pool import Workers
from foldwise.saved.config import checkpoints_of, config_of, open_config, run_at
from foldwise.targets import target_for

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def predict_images(
    source: ConfigSource, overrides: Sequence[str], images: str, table: Path | None, fold: int | None
) -> dict[str, Any]:
    run = run_at(source)
    config = config_of(run, overrides) if run else open_config(source, overrides)
    if not run or run.name != config.name:
        run = Paths(config.paths.data, config.paths.submissions).run(config.name)
    checkpoints, record = checkpoints_of(run, fold), RunRecord.load(run.record)
    # A run's own config names a plug-in's file as it is today, which its checkpoints do not need.
    trained, asked = config_of(run).recipe_keys() if run_at(source) else record.recipe, config.recipe_keys()
    if changed := sorted(key for key in trained | asked if trained.get(key) != asked.get(key)):
        raise InputError(
            f"{run.path} was trained with another {some(changed)} than this config has.",
            f"To use its models as they are, give {run.path} as the config.",
        )
    intake = Intake(config.task.images, record.task.id, config.model.metadata, config.task.remap)
    loose = intake.folder(images, table)
    with Workers() as workers:
        pool = workers.pool(choose(config.device).alone(), config.device, run.log, 1)
        call = checkpoints, record.task, config.predict, loose
        [frame] = pool.map("foldwise.inference.predictor:predict_images", [call])
    blend = Paths(config.paths.data, config.paths.submissions).blend(run.name).record
    frame = target_for(record.task).written(frame, lambda: _tuned(blend, run.name))
    place = images if "://" in images else os.fspath(Path(images).expanduser().resolve())
    path = run.path / "images" / f"{Path(place).name[:80]}-{key_of(place, config.predict, fold)[:8]}.csv"
    # With ./ in front, it is the same file, and no formula to a spreadsheet.
    frame = frame.rename(index=lambda name: f"./{name}" if name.startswith(_FORMULA_STARTS) else name)
    with atomic(path) as temporary:
        frame.to_csv(temporary, float_format="%.9g")
    console.say(f"Wrote {path}: {len(frame):,} images, by the mean of {len(checkpoints)} models.")
    return {"path": str(path), "images": len(frame), "models": len(checkpoints)}


def _tuned(record: Path, run: str) -> Sequence[float] | None:
    """The thresholds that `make ensemble` tuned for this run alone, if it has."""
    blend = BlendRecord.find(record)
    return blend.thresholds if blend and [member.run for member in blend.members] == [run] else None
