"""Look for wrong labels, copies, and a test set unlike the training set."""

import math
from datetime import UTC, datetime
from typing import Any

import numpy as np

from foldwise.artifacts.audits import AuditRecord
from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.runs import RunRecord
from foldwise.audit.alignment import SIDE
from foldwise.audit.findings import Audit
from foldwise.blending.members import same_outputs
from foldwise.config import Config
from foldwise.config.input import sides
from foldwise.config.schema import CROP_MARGIN
from foldwise.config.training import ModelConfig, TrainConfig
from foldwise.core import console
from foldwise.core.errors import InputError
from foldwise.core.files import locked, write_text
from foldwise.device.plan import choose
from foldwise.report.page import Page, render_audit
from foldwise.session import Session


def audit(config: Config) -> dict[str, Any]:
    with Session(config) as session:
        groups = session.folds.groups  # First, so that a mistake in them is not blamed on the backbone.
        frozen, embeddings = _embedded(session)
    competition, folder = session.competition, session.paths.audit(config.name)
    found = Audit(competition, frozen.shards, embeddings, groups, _runs(session), folder)
    with locked(folder.path):
        record = AuditRecord(
            time=datetime.now(UTC),
            tables=competition.key,
            images=frozen.shards.key,
            backbone=f"{frozen.config.model.name} at {frozen.config.recipe.input.size_text}",
            copies=found.copies_finding(),
            labels=found.labels_finding(),
            shift=found.shift_finding(),
        )
        write_text(folder.page, text := render_audit(config.name, record))
        record.save(folder.record)
    for finding in (record.labels, record.copies, record.shift):
        console.say("\n".join(["", *finding.sentences]))
    console.say(f"\nThe pictures are in {folder.page}.")
    return Page(
        text,
        path=str(folder.page),
        suspects=str(folder.suspects),
        copies=str(folder.copies),
        backbone=frozen.config.model.name,
        runs=list(found.suspects.runs),
        pairs={
            "all": len(found.copies.pairs),
            "train_and_test": int(found.crosses.sum()),
            "conflicting_labels": int(found.differs.sum()),
        },
        shift=found.shift
        and {"auc": found.shift.auc, "noise": found.shift.noise, "path": str(folder.likeness)},
    )


def _embedded(session: Session) -> tuple[Session, np.ndarray]:
    """The rows that have an image: by audit.model if it can be had, and otherwise by the config's own."""
    config = session.config
    images = len(session.competition.ids) * config.recipe.input.items
    size = config.audit.size_for(images, on_cpu=choose(config.device).kind.endswith("cpu"))
    if name := config.audit.model:
        frozen, rows = _frozen(session, ModelConfig(name=name, pooling="multilevel"), size, size)
        try:
            return frozen, frozen.embeddings(rows)
        except InputError as error:
            console.warn(f"{name} cannot be used, so {config.model.name} stands in. {error.problem}")
    own_size = config.audit.image_size or min(size, max(sides(config.train.image_size)))
    frozen, rows = _frozen(session, config.model, own_size, size if name else own_size)
    return frozen, frozen.embeddings(rows)


def _frozen(session: Session, model: ModelConfig, size: int, packed_for: int) -> tuple[Session, np.ndarray]:
    """With its usable rows. They are packed here, so that a bad file is not blamed on the backbone."""
    config, resize = session.config, session.config.recipe.input.resize
    train = TrainConfig(
        image_size=size,
        resize="squash" if resize == "tile" else resize,
        batch_size=config.train.batch_size,
        hours=config.train.hours,
    )
    changes = {
        "model": model.model_copy(update={"metadata": config.model.metadata}),
        "train": train,
        "augment": Config().augment,
        "shards": config.shards.model_copy(update={"size": max(math.ceil(packed_for * CROP_MARGIN), SIDE)}),
    }
    frozen = Session(config.model_copy(update=changes), parent=session)
    rows = np.flatnonzero(frozen.shards.usable)
    console.say(f"Embedding {len(rows):,} rows with {model.name} at {size} px.")
    return frozen, rows


def _runs(session: Session) -> dict[str, Predictions]:
    """The out-of-fold predictions of every run of this task, as far as they hold for today's rows."""
    found = {}
    for run in session.run.all_runs():
        try:
            if same_outputs(session.competition.task, RunRecord.load(run.record).task) and (
                oof := session.stored_oof(run).oof
            ):
                found[run.name] = oof
        except InputError as error:
            console.warn(f"The run {run.name} is left out. {error.problem}")
    return found
