"""Open a table under the root, and give it the cleaning that every labelled table gets."""

import re
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from foldwise.config.task import Remap
from foldwise.core import console, csv
from foldwise.core.errors import InputError, some, suggest
from foldwise.core.table import Table, each_distinct, plain
from foldwise.data.readers import is_image
from foldwise.data.readers.containers import pixel_columns
from foldwise.data.readers.matching import stem
from foldwise.data.storage import Root
from foldwise.data.tables.json_table import read_json
from foldwise.targets.sample import split_ids

_TOTAL = re.compile(r"((grand|sub|row|column)[ -]?)?(totals?|sum)(:|:? +[(\d].*)?", re.I)
_ROWS_LOOKED_AT = 5_000
_MOST_LABELS = 200
_MOST_BYTES = 2 * 10**9


def open_table(root: Root, path: str, key: str, expect: Sequence[str] = (), respell: bool = True) -> Table:
    """The table at `path` under `root`, which the config's `key` names."""
    if path.endswith(".csv.zip") and len(inside := root.list(path)) == 1:
        path = f"{path}/{inside[0]}"
    if link := root.broken_link(path):
        raise InputError(f"{link} ({key}).", "Mount its disk, or mend the link.")
    if not root.exists(path) or root.is_dir(path):
        tables = [name for name in root.list() if name.lower().endswith(".csv")]
        raise InputError(
            f"{root.show(path)}: there is no such table ({key}).",
            suggest(path, tables) if tables else "Check task.root: it holds no CSV file.",
        )
    if (size := root.info(path).size) > _MOST_BYTES:
        raise InputError(
            f"{root.show(path)} has {console.size(size)}, and a table may have {console.size(_MOST_BYTES)}.",
            f"Check {key}, or keep only the columns that are used.",
        )
    if path.lower().endswith(".json"):
        return Table(path, read_json(root.read(path), path))
    return Table(path, csv.read_table(root.read(path), path, expect, respell=respell))


def without_pixels(table: Table, images: str | None, id_column: str) -> Table:
    """Where a table is its own `images`, only its other columns. Rows with no id are numbered from 1."""
    if images != table.name:
        return table
    frame = table.frame.drop(columns=pixel_columns(table.columns))
    if id_column not in frame:
        frame.insert(0, id_column, np.arange(1, len(frame) + 1).astype(str).astype(object))
    return Table(table.name, frame)


def clean_ids(table: Table, column: str, key: str) -> Table:
    table.require(column, key)
    table.require_rows()
    ids = table[column]
    table.refuse(column, ids == "", "", "Fill it in, or remove the row.")
    if _TOTAL.fullmatch(ids[-1]) and not _TOTAL.fullmatch(ids[0]):
        table.refuse(column, ids == ids[-1], "is a sum and not an image", "Remove the row.")
    if all(plain(text) != text for text in ids):
        return table.with_column(column, each_distinct(plain, ids))
    return table


def stems(ids: Iterable[str]) -> np.ndarray:
    """Ids without their extension, to join tables that differ in writing it."""
    return np.array([stem(text) if "." in text else text for text in ids], object)


def find_ids(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Where each of `wanted` first is in `known`, or -1. An extension or a final .0 may be left off."""
    first = np.flatnonzero(~pd.Index(known).duplicated())
    at = np.append(first, -1)[pd.Index(known[first]).get_indexer(wanted)]
    if (lost := at < 0).any():
        ours, theirs = (each_distinct(plain, stems(ids)) for ids in (known[first], wanted[lost]))
        unique = ~pd.Index(ours).duplicated(keep=False)
        at[lost] = np.append(first[unique], -1)[pd.Index(ours[unique]).get_indexer(theirs)]
    return at


def remapped(table: Table, remap: Remap, key: str, targets: Sequence[str]) -> Table:
    """Replace values, and drop the rows whose label is replaced by null."""
    for column, changes in remap.items():
        table.require(column, key)
        values = _replaced(table[column], changes)
        null = pd.isna(values)
        if column in targets and {"*", *table.distinct(column)}.isdisjoint(map(plain, changes)):
            console.warn(f'{key} has no effect: "{column}" in {table.name} holds none of {some(changes)}.')
        table = table.with_column(column, np.where(null, "", values))
        if column in targets:
            table = table.take(np.flatnonzero(~null))
    return table


def _replaced(values: np.ndarray, changes: dict[str, str | None]) -> np.ndarray:
    new = {plain(old): value for old, value in changes.items()}
    return each_distinct(lambda text: new.get(plain(text), new.get("*", text) if text else text), values)


def looks_long(ids: np.ndarray) -> bool:
    """Whether ids are written IMAGE_LABEL, as RSNA's are, and most images come with most of the labels."""
    endings = {text.rpartition("_")[2] for text in ids[:_ROWS_LOOKED_AT]}
    if len(endings) > _MOST_LABELS or any(is_image(word) or word.isdigit() for word in endings):
        return False
    some_images = {text.rpartition("_")[0] for text in ids[:20]} - {""}
    enough = len(some_images) * max(1, len(endings) / 2)
    # An image's rows usually come together. Only if they do not is the whole table searched.
    return any(
        len({text for text in rows if text.rpartition("_")[0] in some_images}) > enough
        for rows in (ids[:_ROWS_LOOKED_AT], ids)
    )


def widen(table: Table, id_column: str, values: np.ndarray) -> tuple[Table, np.ndarray, tuple[str, ...]]:
    """One row an image: its table, its labels and their names. `values` is the label of each long row."""
    image_of, images, label_of, names = split_ids(table[id_column])
    table.refuse(id_column, (images == "")[image_of], "is not written IMAGE_LABEL", "Correct it.")
    labels = np.full((len(images), len(names)), np.nan, np.float32)
    labels[image_of, label_of] = values
    changed = labels[image_of, label_of] != values
    table.refuse(id_column, changed, "is given again with another label", "Remove the row that is wrong.")
    wide = table.take(np.unique(image_of, return_index=True)[1]).with_column(id_column, images)
    absent = np.isnan(labels)
    if absent.any():
        # A label that most images lack is a typo, and its own rows are the ones to show.
        rare = absent.mean(axis=0) > 0.5
        table.refuse(id_column, rare[label_of], "ends in a label that most images lack", "Correct it.")
        label = int(absent.any(axis=0).argmax())
        wide.refuse(id_column, absent[:, label], f'has no row for "{names[label]}"', "Add the row.")
    return wide, labels, tuple(names)
