"""`foldwise report`: one HTML page about every run of the competition."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from foldwise.artifacts.blends import BlendRecord, oof_path, record_path
from foldwise.artifacts.ledger import read_ledger
from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.task import Task
from foldwise.blending.members import Truth, same_outputs
from foldwise.commands.folds import prepare
from foldwise.commands.shards import ensure_shards, is_packed
from foldwise.config import Config
from foldwise.core import console
from foldwise.core.errors import FoldwiseError
from foldwise.core.files import write_text
from foldwise.data.competition import Competition
from foldwise.data.readers import ImageFiles, UnreadableImage
from foldwise.data.shards import stored_size
from foldwise.report.page import Findings, Page, Subject, render
from foldwise.report.photos import ReadImage
from foldwise.report.runs import Run, gather
from foldwise.targets import metric_for


def report(config: Config) -> dict[str, Any]:
    competition, table = prepare(config)
    train, metric = competition.train, metric_for(competition.task)
    truth = Truth.of(competition.ids[train], competition.labels[train], table.folds, table.groups)
    runs, left_out = gather(config, metric, truth)
    blend = _blend(config, competition.task)
    sent = [entry for entry in read_ledger(config) if config.task.competition in (None, entry.competition)]
    subject = _subject(config, truth, runs, blend)
    text = render(
        Findings(config, metric, truth, runs, left_out, blend, subject, sent, _images(config, competition))
    )

    path = config.paths.data / "reports" / f"{config.name}.html"
    write_text(path, text)
    for reason in left_out:
        console.warn(f"left out of the report: {reason}")
    console.say(f"Wrote {path} ({len(runs)} run{'s' * (len(runs) != 1)}, {console.size(len(text))}).")
    return Page(text, path=str(path), runs=[run.name for run in runs])


def _blend(config: Config, task: Task) -> BlendRecord | None:
    """This config's blend, unless that is only the run itself."""
    record = BlendRecord.find(record_path(config))
    if (
        record
        and same_outputs(task, record.task)
        and [member.run for member in record.members] != [config.name]
    ):
        return record
    return None


def _subject(config: Config, truth: Truth, runs: list[Run], blend: BlendRecord | None) -> Subject | None:
    """This config's blend, or else its run, or else the best run."""
    if blend and oof_path(config).is_file():
        oof = Predictions.load(oof_path(config), blend.task)
        if truth.covered_by(oof).any():
            return Subject(f"the blend {config.name}", blend, oof)
    for run in sorted(runs, key=lambda run: run.name != config.name):
        if run.alone and run.oof:
            return Subject(f"the run {run.name}", run.alone, run.oof)
    return None


def _images(config: Config, competition: Competition) -> ReadImage:
    """From the shards if they exist, and otherwise from the files: a few photos are no reason to pack."""
    rows = dict(zip(competition.ids[competition.train], competition.train, strict=True))
    read: Callable[[int], np.ndarray]
    try:
        if is_packed(config, competition):
            shards = ensure_shards(config, competition)
            present, read = shards.usable, shards.image
        else:
            files = ImageFiles(competition.folders, config.task.images, config.paths.data / "cache")
            present, read = files.sizes >= 0, partial(files.read, size=stored_size(config))
    except FoldwiseError as error:
        console.warn(f"the report has no photos. {error.problem}")
        return lambda _: None

    def read_image(image_id: str) -> np.ndarray | None:
        try:
            return read(rows[image_id]) if present[rows[image_id]] else None
        except UnreadableImage:
            return None

    return read_image
