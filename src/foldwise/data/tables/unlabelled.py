"""The test rows: from the sample submission, or else the test table, or else a folder of images."""

from dataclasses import replace

import numpy as np
import pandas as pd

from foldwise.artifacts.task import Task
from foldwise.config.task import TaskConfig
from foldwise.core import csv
from foldwise.core.errors import InputError
from foldwise.core.table import Table, each_distinct, plain
from foldwise.data.competition import Competition
from foldwise.data.tables.hooks import SUBMISSION, TABLES, shaped, tidied
from foldwise.data.tables.layout import Layout
from foldwise.data.tables.part import Part, make_part
from foldwise.data.tables.sources import with_groups
from foldwise.data.tables.table import clean_ids, find_ids, open_table, remapped, without_pixels
from foldwise.data.tables.ties import answer_names, with_answers
from foldwise.targets import target_for
from foldwise.targets.matrix import Labels
from foldwise.targets.sample import Listed, SampleSubmission, id_column_of

_KEY = "task.test_images"


def read_sample(config: TaskConfig, layout: Layout) -> Table | None:
    """Its header keeps its own spelling, which is the one that Kaggle checks."""
    if (path := config.sample_submission or layout.sample()) is None:
        return None
    expect = [name for name in (config.id, *config.target) if name]
    table = open_table(layout.root, path, "task.sample_submission", expect, respell=False)
    if len(table.columns) < 2:
        raise InputError(
            f'{path} has only the column "{table.columns[0]}".', "It needs the ids and at least one answer."
        )
    return table


def read_test_table(config: TaskConfig, layout: Layout, expect: list[str]) -> Table | None:
    path = config.test or layout.test_table()
    if not path:
        return None
    table = open_table(layout.root, path, "task.test", expect)
    return without_pixels(table, config.test_images, config.id or expect[0])


def tidy_test_table(
    config: TaskConfig, layout: Layout, sample: Table | None, expect: list[str]
) -> Table | None:
    """Where there is none, the tables hook may make one from the sample's ids."""
    table = read_test_table(config, layout, [*expect, *config.answer, *filter(None, [config.long])])
    if table is None and sample is not None and config.hooks.tables:
        table = Table(sample.name, sample.frame[[id_column_of(sample, config.id or "")]])
    return None if table is None else tidy(config, layout, table, "test")


def tidy(config: TaskConfig, layout: Layout, table: Table, part: str) -> Table:
    return tidied(config.hooks.tables, table, part, lambda path: open_table(layout.root, path, TABLES))


def open_sample(config: TaskConfig, layout: Layout, task: Task, sample: Table) -> SampleSubmission:
    """With the test table's word on what each row asks for, unless its ids simply name the images."""
    if config.hooks.submission:
        return SampleSubmission(sample, task)
    is_plain = id_column_of(sample, task.id) == task.id and not (config.long or config.answer)
    test = None if is_plain else _cleaned(config, task, tidy_test_table(config, layout, sample, [task.id]))
    return target_for(task).sample(sample, _listed(config, task, sample, test))


def unlabelled_part(
    config: TaskConfig, layout: Layout, task: Task, sample: Table | None, test: Table | None
) -> Part | None:
    images, test, answers = config.test_images, _cleaned(config, task, test), None
    asked = sample if sample is not None and len(sample) else None
    if asked is not None and config.hooks.submission and test is None:
        table = _sample_rows(asked, task, asked[id_column_of(asked, task.id)], None)
    elif asked is not None and not config.hooks.submission:
        own = target_for(task).sample(asked, _listed(config, task, asked, test))
        if own.is_long:
            own.row_outputs()  # Refuses an unknown label now, and not after the training.
        table = _sample_rows(asked, task, own.images, test)
        if config.answer and test is not None:
            answers = _names(config, task, asked, test)
            rows = np.flatnonzero(pd.Index(answers).isin(answers[find_ids(test[task.id], own.images)]))
            rows = rows[~pd.Index(test[task.id][rows]).duplicated()]
            table, answers = test.take(rows), pd.Series(answers[rows], test[task.id][rows])
    elif test is not None:
        table = test.take(np.flatnonzero(~test.frame[task.id].duplicated()))
    else:
        images = images or layout.named_folder("test")
        is_there = images and (layout.root.exists(images) or layout.root.broken_link(images))
        ids = layout.listed_images(images, _KEY) if images and is_there else []
        if not images or not ids:
            return None
        table = Table(
            layout.root.show(images), pd.DataFrame({task.id: ids}, range(1, len(ids) + 1), dtype=object)
        )
    if config.pattern and task.masks:  # Its groups are no labels here, and may name the files.
        table = with_groups(table, task.id, config.pattern)
    images = images or layout.images(table[task.id], "test", _KEY) or "test_images"
    labels = Labels.unknown(len(table), len(task.outputs))
    part = make_part(table, task, labels, config.group, layout.location, images, _KEY)
    if answers is None:
        return with_answers(part, task, config, scored=True)
    return replace(part, answers=answers[part.folder.ids].to_numpy(object))


def _cleaned(config: TaskConfig, task: Task, test: Table | None) -> Table | None:
    if test is None or not len(test):
        return None
    test = _with_id(test, task.id, id_column_of(test, task.id))
    remap = {column: changes for column, changes in config.remap.items() if column in test.columns}
    return remapped(test, remap, "task.remap", ())


def _names(config: TaskConfig, task: Task, sample: Table, test: Table) -> np.ndarray:
    """For each row of the test table, the sample's id for it."""
    column = csv.find_column(test.columns, id_column_of(sample, task.id))
    if config.answer and column in (None, task.id):
        return answer_names(test, config.answer)
    return test[column or task.id]


def _listed(config: TaskConfig, task: Task, sample: Table, test: Table | None) -> Listed | None:
    """The sample's rows, looked up in the test table. None if their ids name the images themselves."""
    own = id_column_of(sample, task.id)
    if test is None:
        if config.answer:
            raise InputError(
                f"task.answer needs a test table, which says what images each row of {sample.name} is for.",
                "Set task.test.",
            )
        return None
    if not config.answer and csv.find_column(test.columns, own) in (None, task.id):
        return None
    at = find_ids(names := _names(config, task, sample, test), sample[own])
    if not (config.answer or config.long) and (at < 0).any():
        return None
    sample.refuse(own, at < 0, f"is not in {test.name}", "Check task.test and task.answer.")
    if not config.answer:
        several = pd.Series(test[task.id]).groupby(names).transform("nunique").to_numpy()[at] > 1
        remedy = "Set task.answer to the training table's columns that such images agree in."
        sample.refuse(own, several, f"stands for several images in {test.name}", remedy)
    asks = each_distinct(plain, test[config.long][at]) if config.long in test.columns else None
    return Listed(test[task.id][at], asks)


def _with_id(table: Table, id_column: str, its_name: str) -> Table:
    table = clean_ids(table, its_name, "task.id")
    return Table(table.name, table.frame.rename(columns={its_name: id_column}))


def _sample_rows(sample: Table, task: Task, images: np.ndarray, test: Table | None) -> Table:
    """A row for each of the sample's images, with what the test table knows about it."""
    id_column, own = task.id, id_column_of(sample, task.id)
    sample.refuse(own, sample[own] == "", "", "Fill it in, or remove the row.")
    frame = pd.DataFrame({id_column: images}, sample.frame.index, dtype=object)
    table = _with_id(Table(sample.name, frame.drop_duplicates()), id_column, id_column)
    sample.refuse(
        own, find_ids(table[id_column], images) < 0, "cannot be told from another id", "Correct it."
    )
    if test is not None:
        at = find_ids(test[id_column], table[id_column])
        for column in test.columns:
            if not csv.find_column([id_column], column):
                table = table.with_column(column, np.where(at >= 0, test[column][at], ""))
    return table


def hooked_submission(
    config: TaskConfig, sample: Table | None, test: Competition, values: np.ndarray
) -> pd.DataFrame:
    """What task.hooks.submission makes of `values`, which are for the test rows of `test`."""
    assert config.hooks.submission
    if sample is None or not len(sample):
        raise InputError(f"{SUBMISSION} needs a sample submission with rows.", "Set task.sample_submission.")
    task, rows = test.task, test.columns.iloc[test.test]
    rows = rows.loc[:, (rows != "").any()]  # The training table's other columns are not there in a rerun.
    rows.insert(0, task.id, test.ids[test.test])
    outputs = pd.DataFrame(values, columns=list(task.outputs))
    return shaped(config.hooks.submission, sample, id_column_of(sample, task.id), rows, outputs)
