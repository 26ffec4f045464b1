"""Write a submission in the sample's shape, and check one against the sample."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.task import Task
from foldwise.config import Config
from foldwise.core import csv
from foldwise.core.errors import InputError, some
from foldwise.core.files import atomic
from foldwise.data.tables import load_test
from foldwise.data.tables.labels import are_numbers, names_in
from foldwise.data.tables.layout import Layout
from foldwise.data.tables.sample import SampleSubmission, read_sample
from foldwise.data.tables.table import MISSING, Table, each_distinct, find_ids, plain
from foldwise.metrics.metric import metric_for
from foldwise.targets.decisions import decide

_AGAIN = "Write it again with `make ensemble`."


def write_submission(
    config: Config,
    root: str,
    task: Task,
    predictions: Predictions,
    thresholds: Sequence[float] | None,
    path: Path,
) -> None:
    """The file appears, or replaces an older one, only once it has passed its check."""
    sample = _sample(config, root, task)
    values = _values(sample, predictions)
    frame = pd.DataFrame({sample.id: sample.table[sample.id], **_answers(sample, values, thresholds)})
    with atomic(path) as temporary:
        frame[sample.table.columns].to_csv(temporary, index=False, float_format="%.9g", lineterminator="\n")
        _check(sample, temporary, str(path))


def check_submission(config: Config, root: str, task: Task, path: Path) -> None:
    """Raise unless the file has the sample's columns and ids, in its order, and only valid answers."""
    _check(_sample(config, root, task), path, str(path))


def _sample(config: Config, root: str, task: Task) -> SampleSubmission:
    """The competition's own, or else one that is laid out like the training table."""
    if (table := read_sample(config.task, Layout(root))) is not None:
        return SampleSubmission(table, task)
    ids = load_test(config, root, task).ids
    if task.encoding == "long":
        ids = np.array([f"{image}_{output}" for image in ids for output in task.outputs], object)
    frame = pd.DataFrame(
        {task.id: ids} | dict.fromkeys(task.targets, ""), np.arange(len(ids)) + 2, dtype=object
    )
    if task.kind == "multiclass" and not metric_for(task).needs_decisions:
        frame = frame[[task.id]].assign(**dict.fromkeys(task.outputs, ""))
    return SampleSubmission(Table("the test set", frame), task)


def _values(sample: SampleSubmission, predictions: Predictions) -> np.ndarray:
    """The predictions for each of the sample's rows."""
    at = find_ids(predictions.ids, sample.images)
    sample.table.refuse(sample.id, at < 0, "has no prediction", "Predict again, for this test set.")
    values = predictions.values[at]
    broken = ~np.isfinite(values).all(axis=1)
    sample.table.refuse(
        sample.id, broken, "has a prediction that is NaN or infinite", "Train or predict again."
    )
    return values


def _answers(
    sample: SampleSubmission, values: np.ndarray, thresholds: Sequence[float] | None
) -> dict[str, np.ndarray]:
    task, first = sample.task, sample.answers[0]
    names = np.array(task.outputs, object)
    if sample.shape == "names":
        return {
            first: np.array([" ".join(names[row]) for row in decide(task, values, thresholds) > 0], object)
        }
    if sample.shape == "class":
        if _wants_second_class(sample):
            return {first: values[:, 1]}
        ranked = np.argsort(-values, axis=1, kind="stable")[:, : _guesses(sample)]
        return {first: np.array([" ".join(row) for row in names[ranked]], object)}

    if _wants_labels(sample):
        values = decide(task, values, thresholds).astype(np.int64)
        if _wants_class_names(sample):
            return {first: np.array(task.classes, object)[values[:, 0]]}
    elif task.kind != "regression":
        values = values.clip(0, 1)
    if sample.shape == "long":
        return {first: values[np.arange(len(values)), sample.row_outputs]}
    if sample.shape == "both":
        values = np.hstack([1 - values, values])
    return {column: values[:, at] for column, at in zip(sample.answers, sample.outputs, strict=True)}


def _wants_labels(sample: SampleSubmission) -> bool:
    """Placeholders of 0 say nothing, so the metric decides; a fraction or a class's name does say."""
    if sample.shown and sample.shown <= set(sample.task.classes) and not are_numbers(sample.shown):
        return True
    return metric_for(sample.task).needs_decisions and not sample.shows_fractions


def _wants_class_names(sample: SampleSubmission) -> bool:
    classes = {*sample.task.classes, ""}
    return (
        len(classes) > 1 and sample.shape == "columns" and sample.shown <= classes and _wants_labels(sample)
    )


def _wants_second_class(sample: SampleSubmission) -> bool:
    """Whether a two-class task's only column is for a probability."""
    if len(sample.task.outputs) != 2 or not are_numbers(sample.shown):
        return False
    return sample.shows_fractions or not metric_for(sample.task).needs_decisions


def _guesses(sample: SampleSubmission) -> int:
    """How many classes a row lists, best first: more than one where the sample's rows do."""
    classes = set(sample.task.outputs)
    lists = [text.split() for text in sample.shown if text not in classes]
    return max([1, *(len(names) for names in lists if classes.issuperset(names))])


def _check(sample: SampleSubmission, path: Path, name: str) -> None:
    table, wanted = Table(name, csv.read_table(path, name, sample.table.columns, respell=False)), sample.table
    if table.columns != wanted.columns:
        raise InputError(
            f"{name} has the columns {some(table.columns, 12)}, "
            f"and {wanted.name} has {some(wanted.columns, 12)}.",
            _AGAIN,
        )
    _check_text(path, name, wanted.columns)
    _check_ids(table, sample)
    for column in sample.answers:
        _check_answers(table, column, sample)


def _check_text(path: Path, name: str, columns: list[str]) -> None:
    """Kaggle is less forgiving than our reader."""
    try:
        strict = pd.read_csv(path, nrows=1)
    except ValueError:
        strict = pd.DataFrame()
    if list(strict.columns) != columns:
        raise InputError(
            f"{name} is not plain CSV: Kaggle needs UTF-8, commas, and a first line of {','.join(columns)}.",
            _AGAIN,
        )


def _check_ids(table: Table, sample: SampleSubmission) -> None:
    ids, wanted, source = table[sample.id], sample.table[sample.id], sample.table.name
    if np.array_equal(ids, wanted):
        return
    table.refuse(sample.id, ~pd.Index(ids).isin(wanted), f"is not in {source}", _AGAIN)
    table.refuse(sample.id, pd.Index(ids).duplicated(), "is repeated", _AGAIN)
    if len(ids) != len(wanted):
        absent = some(wanted[~pd.Index(wanted).isin(ids)]) or "its repeated ids"
        raise InputError(
            f"{table.name} has {len(ids):,} rows, and {source} has {len(wanted):,}. It lacks {absent}.",
            _AGAIN,
        )
    table.refuse(sample.id, ids != wanted, f"is out of the order of {source}", _AGAIN)


def _check_answers(table: Table, column: str, sample: SampleSubmission) -> None:
    task = sample.task
    if sample.shape == "names" or (sample.shape == "class" and not _wants_second_class(sample)):
        classes = set(task.outputs)
    elif _wants_class_names(sample):
        classes = set(task.classes)
    else:
        table.refuse(column, table.frame[column].isin(MISSING).to_numpy(), "is not a number", _AGAIN)
        values = csv.numbers(table.frame, column, table.name)
        if task.kind != "regression":
            table.refuse(column, (values < 0) | (values > 1), "is not between 0 and 1", _AGAIN)
        return

    several = sample.shape == "names" or _guesses(sample) > 1
    valid = each_distinct(
        lambda text: classes.issuperset(names_in(text) if several else [plain(text)]), table[column], bool
    )
    if sample.shape != "names":  # Only there is "none of them" an answer.
        valid &= table[column] != ""
    table.refuse(column, ~valid, f"is not among the classes, {some(sorted(classes), 12)}", _AGAIN)
