"""`foldwise ensemble`: blend runs and files, score the blend honestly and write the submission."""

import hashlib
from collections import Counter
from pathlib import Path
from typing import Any

from foldwise.artifacts.blends import BlendRecord, oof_path, record_path, submission_path
from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.runs import RunFolder
from foldwise.blending.assessment import assess
from foldwise.blending.combine import combine
from foldwise.blending.member_files import MemberReader
from foldwise.blending.members import (
    Member,
    Truth,
    caveats,
    is_predicted,
    on_common_rows,
    read_run,
    warn_of_other_folds,
)
from foldwise.blending.summary import say_blend
from foldwise.commands.download import locate
from foldwise.commands.folds import Prepared, prepare
from foldwise.config import Config
from foldwise.config.ensemble import MemberFiles
from foldwise.core import console
from foldwise.core.errors import InputError, suggest
from foldwise.core.files import atomic, locked
from foldwise.core.plugins import plugin_file
from foldwise.core.records import key_of
from foldwise.data.competition import Competition
from foldwise.data.folds.table import check_fold
from foldwise.data.submission import check_submission, write_submission
from foldwise.metrics.metric import Metric
from foldwise.targets import metric_for

_REPORTED = {"score", "in_sample_score", "interval", "gain", "thresholds", "method", "rows", "caveats"}


def ensemble(config: Config, fold: int | None = None) -> dict[str, Any]:
    competition, table = prepared = prepare(config)
    metric = metric_for(competition.task)
    check_fold(fold, table.count)
    everything = Truth.of(
        competition.ids[competition.train], competition.labels[competition.train], table.folds, table.groups
    )
    asked = everything if fold is None else everything.where(everything.folds == fold)
    truth, members = on_common_rows(asked, _members(config, prepared, fold))
    warn_of_other_folds(truth, members)

    with locked(oof_path(config).parent):
        record, oof = _judged(config, metric, truth, members)
        record = record.model_copy(update={"caveats": caveats(everything, truth, members)})
        say_blend(record)
        submission = _write(config, competition, record, members)
        if oof:
            oof.save(oof_path(config), competition.task)
    return {
        "submission": submission and str(submission),
        "weights": {member.name: member.weight for member in record.members},
        "scores": {member.name: member.score for member in record.members},
        "metric": metric.name,
        "oof": str(oof_path(config)),
    } | record.model_dump(include=_REPORTED, mode="json")


def _members(config: Config, prepared: Prepared, fold: int | None) -> list[Member]:
    competition, listed = prepared.competition, config.ensemble.members or (config.name,)
    named = dict(zip(_names(listed), listed, strict=True))
    train, test = competition.train, competition.test
    reader = MemberReader(
        competition.task,
        competition.ids[train],
        competition.labels[train],
        competition.ids[test],
        set(competition.columns),
    )
    found: dict[str, Member] = {}
    # This run comes last: it may need training, and a mistake in another member should not wait for that.
    for name, entry in sorted(named.items(), key=lambda item: item[1] == config.name):
        if isinstance(entry, MemberFiles):
            found[name] = reader.read(entry, name)
        else:
            run = _predicted_run(config, prepared, entry, fold)
            found[name] = read_run(run, name, reader.task, reader.test_ids)
    return [found[name] for name in named]


def _names(listed: tuple[str | MemberFiles, ...]) -> list[str]:
    """Short and distinct: a file's name, with its folder where that is not enough, then a number."""
    short = [entry if isinstance(entry, str) else entry.name or entry.oof.stem for entry in listed]
    names, seen = [], Counter[str]()
    for entry, name in zip(listed, short, strict=True):
        if short.count(name) > 1 and isinstance(entry, MemberFiles) and not entry.name:
            name = f"{entry.oof.absolute().parent.name}/{name}"
        seen[name] += 1
        names.append(name if seen[name] == 1 else f"{name} ({seen[name]})")
    return names


def _predicted_run(config: Config, prepared: Prepared, name: str, fold: int | None) -> RunFolder:
    run = RunFolder.of(config, name)
    if name != config.name and not run.record.is_file():
        runs = [other.name for other in RunFolder.all(config)]
        remedy = suggest(name, runs) if runs else "Train it first, with the same paths.data."
        if name.lower().endswith(".csv"):
            remedy = "A member made of files is written {oof: FILE, test: FILE}."
        raise InputError(f'ensemble.members: there is no run "{name}" in {run.path.parent}.', remedy)
    if name == config.name or not is_predicted(run):
        from foldwise.commands.predict import predict, predict_run  # A blend of files needs none of this.

        if name == config.name:
            predict(config, fold, prepared)
        else:
            predict_run(config, name)
    return run


def _judged(
    config: Config, metric: Metric, truth: Truth, members: list[Member]
) -> tuple[BlendRecord, Predictions | None]:
    """The stored record if nothing that shapes it has changed, or else a new one and its predictions."""
    source = plugin_file(metric.task.metric.name)
    key = key_of(
        metric.task,
        source and source.read_text(encoding="utf-8"),
        config.ensemble.method,
        config.ensemble.weights,
        [truth.ids, truth.labels, truth.folds, truth.groups],
        [
            (member.name, member.run, member.key, member.oof.values, member.test and member.test.values)
            for member in members
        ],
    )
    stored = BlendRecord.find(record_path(config))
    if stored and stored.key == key and oof_path(config).is_file():
        return stored, None
    record, oof = assess(metric, truth, members, config.ensemble)
    return record.model_copy(update={"key": key}), oof


def _write(
    config: Config, competition: Competition, record: BlendRecord, members: list[Member]
) -> Path | None:
    """Replace the submission and its record only once both are written and the submission is checked."""
    ids, path = competition.ids[competition.test], submission_path(config)
    if not len(ids):
        record.save(record_path(config))
        console.say("There are no test rows, so no submission is written.")
        return None
    tests = [member.test.take(ids).values for member in members if member.test]
    values = combine(record.task, record.method, [member.weight for member in record.members], tests)
    root = locate(config)
    with atomic(record_path(config)) as described, atomic(path) as draft:
        write_submission(config, root, record.task, Predictions(ids, values), record.thresholds, draft)
        check_submission(config, root, record.task, draft)
        record = record.model_copy(update={"digest": _digest(draft)})
        described.write_text(record.dumps() + "\n", encoding="utf-8")
        replaced = path.is_file() and _digest(path) != record.digest
    console.say(f"{'Replaced' if replaced else 'Wrote'} {path} ({len(ids):,} test rows).")
    return path


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()
