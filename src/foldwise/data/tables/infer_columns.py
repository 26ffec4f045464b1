"""Which column names the image, and which hold the labels."""

import re
from collections.abc import Callable

import pandas as pd

from foldwise.core import csv
from foldwise.core.errors import InputError, some
from foldwise.core.names import places
from foldwise.core.table import Table
from foldwise.data.readers import is_image
from foldwise.targets.labels import are_flags

_ID_NAME = re.compile(r"id$|^id|image|img|file|name|path|photo", re.I)
_LABEL_NAME = re.compile(r"(label|target|class|category|y)(s|es)?", re.I)
_GROUP_NAME = re.compile(r"patient|subject|group|person|lesion|study|video|session", re.I)


def infer_id(train: Table, sample: Table | None, targets: tuple[str, ...]) -> str:
    columns = [column for column in train.columns if column not in targets]
    first = None if sample is None else csv.find_column(columns, sample.columns[0])
    if first and (_ID_NAME.search(first) or _is_varied(train, first)):
        return first
    clues: list[Callable[[str], object]] = [
        lambda column: is_image(train[column][0]),
        lambda column: _is_varied(train, column),
        lambda column: sample is not None and csv.find_column(sample.columns, column),
        _ID_NAME.search,
        lambda column: train.frame[column].is_unique,
    ]
    for clue in clues:
        columns = list(filter(clue, columns)) or columns
    if len(columns) != 1:
        raise InputError(
            f"{train.name}: cannot tell which column names the image.",
            f"Set task.id to one of: {some(columns or train.columns, 20)}.",
        )
    return columns[0]


def infer_targets(
    train: Table, sample: Table | None, test: Table | None, taken: list[str]
) -> tuple[str, ...]:
    """`taken` are the columns that have another use."""
    columns = [column for column in train.columns if column not in taken]
    asked = sample.columns if sample is not None else []
    if shared := [c for c, at in zip(columns, places(columns, asked, csv.spelling), strict=True) if at >= 0]:
        return tuple(shared)
    if len(asked) > 2:  # The sample may have a column for each class.
        classes = [
            column for column in columns if len(train.distinct(column) & set(asked)) >= len(asked) // 2
        ]
        columns = classes or columns
    if test is not None:
        tested = set(map(csv.spelling, test.columns))
        columns = [column for column in columns if csv.spelling(column) not in tested] or columns
    columns = list(filter(_LABEL_NAME.fullmatch, columns)) or columns
    if len(columns) == 1 or (columns and all(are_flags(train.distinct(column)) for column in columns)):
        return tuple(columns)
    raise InputError(
        f"{train.name}: cannot tell which column holds the labels.",
        f"Set task.target to one or a list of: {some(columns, 20)}."
        if columns
        else f"Its only columns are {some(train.columns)}. Check task.train, and the table's header.",
    )


def likely_group(columns: pd.DataFrame) -> str | None:
    """A column that is named like a group and has many values, some of them repeated."""
    named = filter(_GROUP_NAME.search, columns)
    return next((c for c in named if min(10, len(columns) // 4) < columns[c].nunique() < len(columns)), None)


def _is_varied(table: Table, column: str) -> bool:
    values = table[column][:10_000]
    return len(set(values)) > len(values) / 2
