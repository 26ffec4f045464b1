"""Every run of this competition, scored alike, with what sets each one apart."""

import json
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from foldwise.artifacts.blends import BlendRecord
from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.runs import FitResult, PredictionRecord, RunFolder, RunRecord
from foldwise.artifacts.task import Task
from foldwise.blending.assessment import assess
from foldwise.blending.members import (
    Member,
    Truth,
    caveats,
    is_predicted,
    load_checked,
    on_common_rows,
    same_outputs,
)
from foldwise.config.ensemble import EnsembleConfig
from foldwise.config.recipe import dotted
from foldwise.core.errors import InputError
from foldwise.metrics.metric import Metric

PHASES = ("data", "compile", "step", "valid")
_INCIDENTAL = ("name", "paths.", "ensemble.", "kaggle.", "task.root")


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
    folders: list[RunFolder], metric: Metric, truth: Truth, defaults: dict[str, Any]
) -> tuple[list[Run], list[str]]:
    """The runs, best first, and why any other was left out."""
    runs, left_out = [], []
    for folder in folders:
        try:
            runs.append(_run(folder, metric, truth, defaults))
        except InputError as error:
            left_out.append(f"{folder.name}: {error.problem}")
    return sorted(runs, key=lambda run: -metric.merit(run.alone.score if run.alone else None)), left_out


def differences(runs: list[Run]) -> dict[str, dict[str, str]]:
    """For each run, its value of every key that the runs do not all agree on."""
    keys = dict.fromkeys(key for run in runs for key in run.settings)
    varied = [key for key in keys if len({run.settings.get(key) for run in runs}) > 1]
    return {run.name: {key: run.settings.get(key, "unset") for key in varied} for run in runs}


def _run(folder: RunFolder, metric: Metric, truth: Truth, defaults: dict[str, Any]) -> Run:
    record = RunRecord.load(folder.record)
    if not same_outputs(metric.task, record.task):
        raise InputError("it predicts another task.")
    predicted = PredictionRecord.find(folder.predictions) if is_predicted(folder) else None
    tta = {"predict": predicted.predict.model_dump(mode="json")} if predicted else {}
    run = Run(folder.name, _settings(record.config | tta, defaults), folder.results())
    oof = (
        load_checked(folder, folder.oof, metric.task)
        if predicted
        else _from_fits(folder, run.fits, metric.task)
    )
    if oof is None:
        return run
    if not truth.covered_by(oof).any():
        raise InputError("it was validated on other rows.")
    picked = any(fit.epoch_choice == "best" for fit in run.fits)
    scored, members = on_common_rows(truth, [Member(run.name, oof, None, run.name, picked)])
    alone, _ = assess(metric, scored, members, EnsembleConfig())
    notes = (*caveats(truth, scored, members), *(() if predicted else ("without TTA: not predicted yet",)))
    run = replace(run, oof=members[0].oof, alone=alone.model_copy(update={"caveats": notes}))
    if predicted and len(predicted.views) > 1 and record.task.metric == metric.task.metric:
        gain = metric.merit(predicted.score) - metric.merit(predicted.score_without_tta)
        return replace(run, tta_gain=gain if np.isfinite(gain) else None)
    return run


def _from_fits(folder: RunFolder, fits: list[FitResult], task: Task) -> Predictions | None:
    """The finished folds' own predictions, averaged over seeds."""
    parts = [load_checked(folder, folder.fit(fit.fit).oof, task) for fit in fits if fit.fit.fold is not None]
    return replace(Predictions.mean(parts, np.float32), folds=None) if parts else None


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
