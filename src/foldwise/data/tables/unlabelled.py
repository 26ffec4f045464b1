"""The test rows: from the sample submission, or else the test table, or else a folder of images."""

import numpy as np
import pandas as pd

from foldwise.artifacts.task import Task
from foldwise.config.task import TaskConfig
from foldwise.core import csv
from foldwise.core.errors import InputError
from foldwise.core.table import Table
from foldwise.data.tables.layout import Layout
from foldwise.data.tables.part import Part, make_part
from foldwise.data.tables.table import clean_ids, find_ids, open_table, remapped, without_pixels
from foldwise.targets import target_for
from foldwise.targets.matrix import Labels
from foldwise.targets.sample import SampleSubmission, id_column_of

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


def unlabelled_part(
    config: TaskConfig, layout: Layout, task: Task, sample: Table | None, test: Table | None
) -> Part | None:
    images = config.test_images
    if test is not None and len(test):
        test = _with_id(test, task.id, id_column_of(test, task.id))
        remap = {column: changes for column, changes in config.remap.items() if column in test.columns}
        test = remapped(test, remap, "task.remap", ())
    if sample is not None and len(sample):
        table = _sample_rows(target_for(task).sample(sample), test)
    elif test is not None and len(test):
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
    images = images or layout.images(table[task.id], "test", _KEY) or "test_images"
    labels = Labels.unknown(len(table), len(task.outputs))
    return make_part(table, task, labels, config.group, layout.location, images, _KEY)


def _with_id(table: Table, id_column: str, its_name: str) -> Table:
    table = clean_ids(table, its_name, "task.id")
    return Table(table.name, table.frame.rename(columns={its_name: id_column}))


def _sample_rows(sample: SampleSubmission, test: Table | None) -> Table:
    """A row for each of the sample's images, with what the test table knows about it."""
    id_column = sample.task.id
    sample.table.refuse(sample.id, sample.table[sample.id] == "", "", "Fill it in, or remove the row.")
    if sample.is_long:
        sample.row_outputs()  # Refuses an unknown label now, and not after the training.
    frame = pd.DataFrame({id_column: sample.images}, sample.table.frame.index, dtype=object)
    table = _with_id(Table(sample.table.name, frame.drop_duplicates()), id_column, id_column)
    lost = find_ids(table[id_column], sample.images) < 0
    sample.table.refuse(sample.id, lost, "cannot be told from another id", "Correct it.")
    if test is not None and len(test):
        at = find_ids(test[id_column], table[id_column])
        for column in test.columns:
            if not csv.find_column([id_column], column):
                table = table.with_column(column, np.where(at >= 0, test[column][at], ""))
    return table
