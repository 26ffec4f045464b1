"""One HTML page about every run of the competition."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from foldwise.artifacts.audits import AuditRecord
from foldwise.artifacts.blends import BlendRecord
from foldwise.artifacts.ledger import read_ledger
from foldwise.artifacts.paths import BlendFiles
from foldwise.artifacts.predictions import Predictions
from foldwise.blending.members import Truth, same_outputs
from foldwise.config import Config
from foldwise.core import console
from foldwise.core.errors import FoldwiseError, InputError
from foldwise.core.files import digest_of, write_text
from foldwise.data.augment import Pipeline
from foldwise.data.readers import UnreadableImage
from foldwise.data.shards.store import ShardStore
from foldwise.planner.after_auto import after_auto
from foldwise.report.page import Findings, Page, Subject, render
from foldwise.report.photos import ReadImage
from foldwise.report.runs import Run, gather
from foldwise.session import Session


@after_auto
def report(config: Config) -> dict[str, Any]:
    session = Session(config)
    truth, metric, files = session.truth, session.metric, session.paths.blend(config.name)
    runs, left_out = gather(
        session.run.all_runs(), session.stored_oof, metric, truth, Config().model_dump(mode="json")
    )
    try:
        blend = _blend(session, files)
    except InputError as error:
        blend, left_out = None, [*left_out, f"the blend {config.name}: {error.problem}"]
    slug, pipeline = config.task.competition, Pipeline(config.augment, config.recipe.input)
    sent = [entry for entry in read_ledger(session.paths.ledger) if slug in (None, entry.competition)]
    subject, images = _subject(config.name, files, truth, runs, blend), _images(session.shard_store)
    audit, is_stale = _audit(session, left_out)
    found = Findings(config.name, slug, pipeline, metric, truth, runs, left_out, blend, subject, sent, images)
    text = render(replace(found, audit=audit, audit_is_stale=is_stale))
    path = session.paths.report(config.name)
    write_text(path, text)
    for reason in left_out:
        console.warn(f"left out of the report: {reason}")
    console.say(f"Wrote {path} ({len(runs)} run{'s' * (len(runs) != 1)}, {console.size(len(text))}).")
    return Page(text, path=str(path), runs=[run.name for run in runs])


def _blend(session: Session, files: BlendFiles) -> BlendRecord | None:
    """This config's blend, unless that is only the run itself."""
    record, task = BlendRecord.find(files.record), session.metric.task
    if (
        not record
        or not same_outputs(task, record.task)
        or ([m.run for m in record.members] == [session.run.name] and not record.stacking)
    ):
        return None
    if record.task.metric != task.metric:
        raise InputError(f"it was scored by {record.task.metric.name}, and `make ensemble` scores it anew.")
    if files.oof.is_file() and record.oof_digest not in (None, digest_of(files.oof)):
        raise InputError(f"{files.oof} is damaged, and `make ensemble` writes it again.")
    return session.stored_blend(images=False)


def _audit(session: Session, left_out: list[str]) -> tuple[AuditRecord | None, bool]:
    """The latest under this name or of these tables, and whether the data has changed since."""
    own, tables, records = session.paths.audit(session.config.name), session.competition.key, []
    for folder in own.all_audits():
        try:
            if (record := AuditRecord.load(folder.record)).tables == tables or folder == own:
                records.append(record)
        except InputError as error:
            left_out.append(f"the audit {folder.path.name}: {error.problem}")
    if not (latest := max(records, key=lambda record: record.time, default=None)):
        return None, False
    images = None
    with suppress(FoldwiseError):  # The report needs no images.
        images = session.shard_store.fingerprint()
    return latest, latest.tables != tables or images not in (None, latest.images)


def _subject(
    name: str, files: BlendFiles, truth: Truth, runs: list[Run], blend: BlendRecord | None
) -> Subject | None:
    """This config's blend, or else its run, or else the best run."""
    if blend and files.oof.is_file():
        oof = Predictions.load(files.oof, blend.task)
        if truth.covered_by(oof).any():
            return Subject(f"the blend {name}", blend, oof)
    for run in sorted(runs, key=lambda run: run.name != name):
        if run.alone and run.oof:
            return Subject(f"the run {run.name}", run.alone, run.oof)
    return None


def _images(store: ShardStore) -> ReadImage:
    """From the shards if they exist, and otherwise from the files: a few photos are no reason to pack."""
    competition = store.competition
    rows = dict(zip(competition.ids[competition.train], competition.train, strict=True))
    read: Callable[[int], np.ndarray]
    try:
        if store.is_packed():
            shards = store.ensure()
            present, read = shards.usable, shards.image
        else:
            present, read = store.files.sizes >= 0, partial(store.files.read, size=store.spec.stored_size)
    except FoldwiseError as error:
        console.warn(f"the report has no photos. {error.problem}")
        return lambda _: None

    def read_image(image_id: str) -> np.ndarray | None:
        try:
            return read(rows[image_id]) if present[rows[image_id]] else None
        except UnreadableImage:
            return None

    return read_image
