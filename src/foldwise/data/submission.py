"""Write a submission in the sample's shape, and check one against the sample."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.task import Task
from foldwise.config.task import TaskConfig
from foldwise.core import csv, top_k
from foldwise.core.errors import InputError, some
from foldwise.core.files import atomic
from foldwise.core.table import Table
from foldwise.data.tables import load_test
from foldwise.data.tables.layout import Layout
from foldwise.data.tables.table import find_ids
from foldwise.data.tables.unlabelled import hooked_submission, open_sample, read_sample
from foldwise.targets import target_for
from foldwise.targets.sample import AGAIN, Listed, SampleSubmission, id_column_of


def write_submission(
    config: TaskConfig,
    root: str,
    task: Task,
    predictions: Predictions,
    thresholds: Sequence[float] | None,
    path: Path,
) -> None:
    """The file appears, or replaces an older one, only once it has passed its check."""
    sample = _sample(config, root, task)
    if config.hooks.submission:
        test = load_test(config, root, task)
        values = target_for(task).metric.answers(predictions.take(test.ids).values, thresholds)
        frame = hooked_submission(config, sample.table, test, values)
    else:
        cells = target_for(task).answers(sample, _values(sample, predictions), thresholds)
        frame = pd.DataFrame(
            {sample.id: sample.table[sample.id], **dict(zip(sample.answers, cells.T, strict=True))}
        )
    with atomic(path) as temporary:
        frame[sample.table.columns].to_csv(temporary, index=False, float_format="%.9g", lineterminator="\n")
        _check(config, sample, temporary, str(path))


def write_header(config: TaskConfig, root: str, path: Path) -> bool:
    """A submission of no rows, if that is what the sample is."""
    if (table := read_sample(config, Layout(root))) is None or len(table):
        return False
    with atomic(path) as temporary:
        table.frame.to_csv(temporary, index=False, lineterminator="\n")
    return True


def check_submission(config: TaskConfig, root: str, task: Task, path: Path) -> None:
    """Raise unless the file has the sample's columns and ids, in its order, and only valid answers."""
    _check(config, _sample(config, root, task), path, str(path))


def _sample(config: TaskConfig, root: str, task: Task) -> SampleSubmission:
    """The competition's own, or else one with a row for each test image."""
    target, layout = target_for(task), Layout(root)
    if (table := read_sample(config, layout)) is not None and len(table):
        return open_sample(config, layout, task, table)
    test = load_test(config, root, task)
    ids, listed, own = test.ids, None, task.id if table is None else id_column_of(table, task.id)
    if test.answers is not None:
        leading = test.answers_of(test.test).leading(ids)
        ids, listed = test.answers[leading], Listed(ids[leading])
        own = "_".join(config.answer) if table is None else own
    header = [own, *target.answer_columns()] if table is None else table.columns
    asked = target.rows_for(ids, own, header)
    frame = pd.DataFrame(dict.fromkeys(header, "") | asked, np.arange(len(asked[own])) + 2, dtype=object)
    return target.sample(Table("the test set", frame), listed)


def _values(sample: SampleSubmission, predictions: Predictions) -> np.ndarray:
    """The predictions for each of the sample's rows."""
    at = find_ids(predictions.ids, sample.images)
    sample.table.refuse(sample.id, at < 0, "has no prediction", "Predict again, for this test set.")
    values = predictions.values[at]
    broken = ~top_k.finite_rows(values)
    sample.table.refuse(
        sample.id, broken, "has a prediction that is NaN or infinite", "Train or predict again."
    )
    return values


def _check(config: TaskConfig, sample: SampleSubmission, path: Path, name: str) -> None:
    table, wanted = Table(name, csv.read_table(path, name, sample.table.columns, respell=False)), sample.table
    if table.columns != wanted.columns:
        raise InputError(
            f"{name} has the columns {some(table.columns, 12)}, "
            f"and {wanted.name} has {some(wanted.columns, 12)}.",
            AGAIN,
        )
    _check_text(path, name, wanted.columns)
    _check_ids(table, sample)
    target = target_for(sample.task)
    for column in () if config.hooks.submission else sample.answers:
        target.check_answers(sample, table, column)


def _check_text(path: Path, name: str, columns: list[str]) -> None:
    """Kaggle is less forgiving than our reader."""
    try:
        strict = pd.read_csv(path, nrows=1)
    except ValueError:
        strict = pd.DataFrame()
    if list(strict.columns) != columns:
        raise InputError(
            f"{name} is not plain CSV: Kaggle needs UTF-8, commas, and a first line of {','.join(columns)}.",
            AGAIN,
        )


def _check_ids(table: Table, sample: SampleSubmission) -> None:
    ids, wanted, source = table[sample.id], sample.table[sample.id], sample.table.name
    if np.array_equal(ids, wanted):
        return
    table.refuse(sample.id, ~pd.Index(ids).isin(wanted), f"is not in {source}", AGAIN)
    table.refuse(sample.id, pd.Index(ids).duplicated(), "is repeated", AGAIN)
    if len(ids) != len(wanted):
        absent = some(wanted[~pd.Index(wanted).isin(ids)]) or "its repeated ids"
        raise InputError(
            f"{table.name} has {len(ids):,} rows, and {source} has {len(wanted):,}. It lacks {absent}.",
            AGAIN,
        )
    table.refuse(sample.id, ids != wanted, f"is out of the order of {source}", AGAIN)
