"""Every run of this competition, scored alike, with what sets each one apart."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foldwise.artifacts.blends import BlendRecord
from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.runs import FitResult, RunFolder, RunRecord, TrialRecord
from foldwise.blending.assessment import assess
from foldwise.blending.members import (
    Member,
    Truth,
    caveats,
    on_common_rows,
    same_outputs,
)
from foldwise.config.ensemble import EnsembleConfig
from foldwise.config.recipe import dotted
from foldwise.core.errors import InputError
from foldwise.inference.stored import StoredOof
from foldwise.inference.tta import Views
from foldwise.metrics.metric import Metric

ReadOof = Callable[[RunFolder], StoredOof]

PHASES = ("data", "compile", "step", "valid")
_INCIDENTAL = ("name", "paths.", "ensemble.", "kaggle.", "sweep.", "audit.", "task.root")


@dataclass(frozen=True)
class Run:
    name: str
    settings: dict[str, str]
    """Its config, by dotted key."""
    fits: list[FitResult]
    oof: Predictions | None = None
    """None, like `alone`, until a fold is finished."""
    alone: BlendRecord | None = None
    """Its score and interval, as a blend of one."""
    tta_gain: float | None = None
    why_unscored: str = "no fold is finished"

    @property
    def seconds(self) -> dict[str, float]:
        epochs = [epoch for fit in self.fits for epoch in fit.history]
        return {phase: sum(getattr(epoch, f"{phase}_seconds") for epoch in epochs) for phase in PHASES}

    @property
    def total_seconds(self) -> float:
        return sum(self.seconds.values())

    @property
    def images_a_second(self) -> float:
        images = sum(epoch.images for fit in self.fits for epoch in fit.history)
        return images / max(self.seconds["data"] + self.seconds["step"], 1e-9)


def gather(
    folders: list[RunFolder], read: ReadOof, metric: Metric, truth: Truth, defaults: dict[str, Any]
) -> tuple[list[Run], list[str]]:
    """The runs, best first, and why any other was left out."""
    runs, left_out = [], []
    for folder in folders:
        try:
            runs.append(_run(folder, read, metric, truth, defaults))
        except InputError as error:
            left_out.append(f"{folder.name}: {error.problem}")
    return sorted(runs, key=lambda run: -metric.merit(run.alone.score if run.alone else None)), left_out


def differences(runs: list[Run]) -> dict[str, dict[str, str]]:
    """For each run, its value of every key that the runs do not all agree on."""
    keys = dict.fromkeys(key for run in runs for key in run.settings)
    varied = [key for key in keys if len({run.settings.get(key) for run in runs}) > 1]
    return {run.name: {key: run.settings.get(key, "unset") for key in varied} for run in runs}


def _run(folder: RunFolder, read: ReadOof, metric: Metric, truth: Truth, defaults: dict[str, Any]) -> Run:
    record = RunRecord.load(folder.record)
    if not same_outputs(metric.task, record.task):
        raise InputError("it predicts another task, or its classes in another order.")
    oof, plain, options, notes = read(folder)
    tta = {"predict": options.model_dump(mode="json")} if options else {}
    run = Run(folder.name, _settings(record.config | tta, defaults), folder.results())
    # Scoring a trial that was cut short would also narrow every other run's score to its one fold.
    if (trial := TrialRecord.find(folder.trial)) and not {fit.fit for fit in run.fits} >= set(trial.fits):
        return replace(run, why_unscored=trial.note)
    if oof is None or plain is None:
        return run
    if not truth.covered_by(oof).any():
        raise InputError("it was validated on other rows or images.")
    picked = any(fit.epoch_choice == "best" for fit in run.fits)
    scored, members = on_common_rows(truth, [Member(run.name, oof, None, run.name, picked, notes=notes)])
    alone, _ = assess(metric, scored, members, EnsembleConfig())
    alone = alone.model_copy(update={"caveats": caveats(truth, scored, members)})
    run = replace(run, oof=members[0].oof, alone=alone)
    if options and len(Views.of(options).names) > 1:
        both = scored.where(scored.covered_by(plain))
        with_tta, without = (
            metric.merit(metric(both.labels, both.answered_by(p).values)) for p in (oof, plain)
        )
        return replace(run, tta_gain=with_tta - without if np.isfinite([with_tta, without]).all() else None)
    return run


def _settings(stored: dict[str, Any], defaults: dict[str, Any]) -> dict[str, str]:
    """Over today's defaults, so that a key which an older run lacks is no difference."""
    flat = _flattened(defaults) | _flattened(stored)
    parents = {key.rpartition(".")[0] for key in flat}
    return {key: text for key, text in flat.items() if key not in parents and not key.startswith(_INCIDENTAL)}


def _flattened(tree: dict[str, Any]) -> dict[str, str]:
    return {
        key: value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
        for key, value in dotted(tree)
    }
