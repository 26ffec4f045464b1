"""Labels that come in no plain table: in the names of files, in TFRecords, or in a row for each label."""

import posixpath
import re

import numpy as np
import pandas as pd

from foldwise.config.task import TaskConfig
from foldwise.core.errors import InputError, some
from foldwise.core.table import Table, each_distinct, plain
from foldwise.data.readers import is_tfrecord
from foldwise.data.readers.tfrecord import RecordFile
from foldwise.data.tables.layout import Layout, is_for
from foldwise.data.tables.table import clean_ids, remapped


def from_records(layout: Layout, folder: str) -> Table | None:
    """Every feature but the image, of the TFRecords under `folder` that are not the test set's."""
    paths = sorted(filter(is_tfrecord, layout.root.files(folder))) if layout.root.is_dir(folder) else []
    files = [RecordFile(layout.root, posixpath.join(folder, p)) for p in paths if not is_for("test", p)]
    if not files:
        return None
    rows = [row for file in files for row in file.rows()]
    return Table(
        layout.root.show(folder), pd.DataFrame(rows, range(1, len(rows) + 1), dtype=object).fillna("")
    )


def with_groups(table: Table, id_column: str, pattern: re.Pattern[str]) -> Table:
    """With a column for each of the pattern's named groups, searched for in the ids."""
    if not pattern.groupindex:
        raise InputError("task.pattern has no named group.", "Name the label's part, as (?P<label>cat|dog).")
    found = [pattern.search(text) for text in table[id_column]]
    unmatched = np.array([one is None for one in found])
    table.refuse(id_column, unmatched, "does not fit task.pattern", "Correct the pattern, or move the file.")
    for name in pattern.groupindex:
        table = table.with_column(name, np.array([(one and one[name]) or "" for one in found], object))
    return table


def pivoted(table: Table, config: TaskConfig) -> tuple[Table, tuple[str, ...]]:
    """A row an image and a column a label, and those columns. Others stay if they are an image's own."""
    if not config.id or len(config.target) != 1:
        raise InputError(
            f'task.long: {table.name} has a row for each image and "{config.long}".',
            "Set task.id to the column that names the image, and task.target to the one with the values.",
        )
    assert config.long
    (value,) = config.target
    table.require(value, "task.target")
    remap = {column: changes for column, changes in config.remap.items() if column in (value, config.long)}
    table = clean_ids(remapped(table, remap, "task.remap", (value, config.long)), config.id, "task.id")
    table.refuse(config.long, table[config.long] == "", "", "Fill it in, or remove the row.")
    image_of, images = pd.factorize(table[config.id])
    label_of, names = pd.factorize(each_distinct(plain, table[config.long]), sort=True)
    values, cells = each_distinct(plain, table[value]), np.full((len(images), len(names)), "", object)
    cells[image_of, label_of] = values
    cause = f"is given again with another {value} for the same {config.long}"
    table.refuse(config.id, cells[image_of, label_of] != values, cause, "Remove the row that is wrong.")
    first = np.unique(image_of, return_index=True)[1]
    others = [column for column in table.columns if column not in (value, config.long)]
    kept = [column for column in others if (table[column] == table[column][first][image_of]).all()]
    if config.group in set(others) - set(kept):
        cause = "differs between the rows of one image"
        table.refuse(
            config.group, table[config.group] != table[config.group][first][image_of], cause, "Correct it."
        )
    if both := set(kept) & set(names):
        raise InputError(f"{table.name}: {some(both)} is both a column and a {config.long}.", "Rename one.")
    wide = table.frame.iloc[first][kept]
    return Table(
        table.name, pd.concat([wide, pd.DataFrame(cells, wide.index, names, object)], axis=1)
    ), tuple(names)
