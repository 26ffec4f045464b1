"""From the members that a config lists to a scored blend and its submission."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from foldwise.artifacts.blends import BlendRecord
from foldwise.artifacts.paths import BlendFiles
from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.runs import PredictionRecord, RunFolder
from foldwise.artifacts.task import Task
from foldwise.blending.assessment import assess, say_blend
from foldwise.blending.combine import stackers_in
from foldwise.blending.freshness import Parts, column_parts
from foldwise.blending.member_files import MemberReader
from foldwise.blending.members import (
    Member,
    Truth,
    caveats,
    on_common_rows,
    read_run,
    require_same_outputs,
    warn_of_other_folds,
)
from foldwise.blending.plausibility import warn_of_odd_predictions
from foldwise.blending.stacking.choice import assess_stacked
from foldwise.blending.stacking.columns import StackColumns, rows_of
from foldwise.blending.stacking.stacker import stored_combiner
from foldwise.config.ensemble import EnsembleConfig, MemberFiles
from foldwise.config.task import TaskConfig
from foldwise.core import console
from foldwise.core.contents import content_key
from foldwise.core.errors import InputError, some, suggest
from foldwise.core.files import atomic, digest_of, locked
from foldwise.core.records import key_of
from foldwise.data.competition import Competition
from foldwise.data.submission import check_submission, write_submission
from foldwise.metrics.metric import Metric
from foldwise.targets import target_for

Accept = Callable[[BlendRecord], bool]
"""Says whether a blend may take the place of the stored one. If not, nothing is written."""
_REPORTED = (
    "score",
    "in_sample_score",
    "interval",
    "gain",
    "thresholds",
    "method",
    "rows",
    "caveats",
    "stacking",
)


def blend_fields(
    record: BlendRecord | None, files: BlendFiles, competition: Competition, metric: Metric
) -> dict[str, Any]:
    """What --json says of a blend. Without a record, the same fields are empty."""
    members = record.members if record else []
    return {
        "submission": str(files.submission) if len(competition.test) else None,
        "weights": {member.name: member.weight for member in members},
        "scores": {member.name: member.score for member in members},
        "metric": metric.name,
        "oof": record and str(files.oof),
        "stacker": record and record.stacker and record.stacker.name,
    } | (record.model_dump(include=set(_REPORTED), mode="json") if record else dict.fromkeys(_REPORTED))


def read_members(
    options: EnsembleConfig,
    own: RunFolder,
    competition: Competition,
    predict: Callable[[RunFolder], PredictionRecord],
) -> list[Member]:
    """`own` is the config's own run. `predict` brings a run's predictions up to date."""
    listed, ids, train = options.members or (own.name,), competition.ids, competition.train
    if competition.task.top_k and options.method == "rank" and len(listed) > 1:
        raise InputError(
            "ensemble.method=rank needs every class of a row, and this task keeps only its likeliest.",
            "Use mean or greedy.",
        )
    named = dict(zip(_names(listed), listed, strict=True))
    reader = MemberReader(
        competition.task,
        ids[train],
        target_for(competition.task).like_predictions(competition.labels, train),
        ids[competition.test],
        set(competition.columns),
    )
    found: dict[str, Member] = {}
    # This run comes last: it may need training, and a mistake in another member should not wait for that.
    for name, entry in sorted(named.items(), key=lambda item: item[1] == own.name):
        if isinstance(entry, MemberFiles):
            found[name] = reader.read(entry, name)
        else:
            run = own if entry == own.name else _other_run(own, entry, reader.task)
            found[name] = read_run(run, name, predict(run), reader.task, reader.test_ids)
    return [found[name] for name in named]


@dataclass(frozen=True)
class Blender:
    options: EnsembleConfig
    metric: Metric
    files: BlendFiles
    competition: Competition
    tables: TaskConfig
    root: str
    """Where `tables` finds the sample submission."""
    columns: StackColumns

    def blend(
        self,
        everything: Truth,
        members: list[Member],
        fold: int | None,
        made_from: Parts,
        accept: Accept | None = None,
    ) -> BlendRecord:
        """Score `members` on one fold or all, and write their submission."""
        asked = everything if fold is None else everything.where(everything.folds == fold)
        truth, members = on_common_rows(asked, members)
        warn_of_other_folds(truth, members)
        with locked(self.files.oof.parent):
            record, oof = self._judged(truth, members)
            notes = caveats(everything, truth, members)
            if record.stacker and (doubtful := self.columns.doubtful):
                notes += (f"optimistic: the test rows are unlike these in {some(doubtful)}",)
            record = record.model_copy(update={"caveats": notes})
            say_blend(record)
            if accept and not accept(record):
                return record
            if oof:
                oof.save(self.files.oof, self.competition.task)
            sources = {"made_from": made_from, "oof_digest": digest_of(self.files.oof)}
            return self._write(record.model_copy(update=sources), members)

    def _judged(self, truth: Truth, members: list[Member]) -> tuple[BlendRecord, Predictions | None]:
        """The stored record if nothing that shapes it has changed, or else a new one and its predictions."""
        stacked = stackers_in(self.options)
        stacking = list(stacked), self.columns, column_parts(self.competition, self.columns.needed)
        key = key_of(
            self.metric.task,
            content_key(self.metric.task.metric.model_dump()),
            *(content_key(head.task.metric.model_dump()) for head in self.metric.task.heads),
            self.options.method,
            self.options.weights,
            *(stacking if stacked else ()),
            [truth.ids, truth.labels, truth.folds, truth.groups],
            [(m.name, m.run, m.key, m.oof.values, m.oof.folds, m.test and m.test.values) for m in members],
        )
        stored = BlendRecord.find(self.files.record)
        if (
            stored
            and stored.key == key
            and self.files.oof.is_file()
            and stored.oof_digest == digest_of(self.files.oof)
        ):
            return stored, None
        if stacked:
            table = rows_of(self.competition, truth.ids)
            record, oof = assess_stacked(self.metric, truth, members, self.options, self.columns, table)
        else:
            record, oof = assess(self.metric, truth, members, self.options)
        return record.model_copy(update={"key": key}), oof

    def _write(self, record: BlendRecord, members: list[Member]) -> BlendRecord:
        """Replace the submission and its record only once both are written and the submission is checked."""
        ids, path = self.competition.ids[self.competition.test], self.files.submission
        if not len(ids):
            record.save(self.files.record)
            console.say("There are no test rows, so no submission is written.")
            return record
        warn_of_odd_predictions(target_for(record.task), members, ids)
        tests = [member.test.take(ids).values for member in members if member.test]
        weights, rows = {member.name: member.weight for member in record.members}, self.competition.test
        values = stored_combiner(record.task, record.method, weights, record.stacker).predict_images(
            self.competition.answers_of(rows), self.competition.columns.iloc[rows], tests
        )
        with atomic(self.files.record) as described, atomic(path) as draft:
            answers = Predictions(ids, values)
            write_submission(self.tables, self.root, record.task, answers, record.thresholds, draft)
            check_submission(self.tables, self.root, record.task, draft)
            record = record.model_copy(update={"digest": digest_of(draft)})
            described.write_text(record.dumps() + "\n", encoding="utf-8")
            replaced = path.is_file() and digest_of(path) != record.digest
        console.say(f"{'Replaced' if replaced else 'Wrote'} {path} ({len(ids):,} test rows).")
        return record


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


def _other_run(own: RunFolder, name: str, task: Task) -> RunFolder:
    if not (run := own.beside(name)).record.is_file():
        if run.begun():
            raise InputError(
                f"ensemble.members: {run.record} is missing.",
                "Run `make predict` with that run's config, which writes it again.",
            )
        runs = [other.name for other in own.all_runs()]
        remedy = suggest(name, runs) if runs else "Train it first, with the same paths.data."
        if name.lower().endswith(".csv"):
            remedy = "A member made of files is written {oof: FILE, test: FILE}."
        raise InputError(f'ensemble.members: there is no run "{name}" in {own.path.parent}.', remedy)
    require_same_outputs(run, task)
    return run
