"""Read one of our own runs as a member of a blend."""

from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.runs import PredictionRecord, RunFolder, RunRecord
from foldwise.artifacts.task import Task
from foldwise.blending.members import Member, require_test_rows
from foldwise.core.errors import InputError, some


def is_predicted(run: RunFolder) -> bool:
    """Whether the run's predictions exist and cover every fit that it has finished."""
    record = PredictionRecord.find(run.predictions)
    return bool(record and run.oof.is_file() and {result.fit for result in run.results()} <= set(record.fits))


def same_outputs(task: Task, other: Task) -> bool:
    return (task.kind, task.outputs) == (other.kind, other.outputs)


def read_run(run: RunFolder, name: str, task: Task, test_ids: np.ndarray) -> Member:
    if not same_outputs(task, theirs := RunRecord.load(run.record).task):
        raise InputError(
            f'ensemble.members: the run "{run.name}" predicts {some(theirs.outputs)} ({theirs.kind}), '
            f"and this task has {some(task.outputs)} ({task.kind}).",
            "Blend runs of one competition.",
        )
    test = None
    if len(test_ids):
        test = load_checked(run, run.test, task)
        require_test_rows(test, test_ids, run.test)
    record = PredictionRecord.load(run.predictions)
    return Member(
        name, load_checked(run, run.oof, task), test, run.name, record.epoch_choice == "best", record.identity
    )


def load_checked(run: RunFolder, path: Path, task: Task) -> Predictions:
    try:
        found = Predictions.load(path, task)
        whole = found.values.shape[1] == len(task.outputs) and np.isfinite(found.values).all()
        if whole and pd.Index(found.ids).is_unique:
            return found
    except (ValueError, FileNotFoundError):
        pass
    raise InputError(
        f"{path} is missing, or holds NaN, a repeated id or a broken row.",
        f"Delete {run.predictions} so that the run is predicted again, or leave the run out.",
    )
