"""What ties rows together: a shared group, a shared id, or a shared picture."""

import fnmatch
import posixpath
from collections.abc import Sequence

import numpy as np
import pandas as pd

from foldwise.core import console, csv
from foldwise.core.errors import InputError
from foldwise.core.table import Table
from foldwise.data.competition import Competition
from foldwise.data.storage import Root
from foldwise.data.tables.table import find_ids, open_table, stems

NO_PAIRS = np.empty((0, 2), np.int64)


def components(count: int, pairs: np.ndarray) -> np.ndarray:
    """For each of `count` rows, the first row that a chain of `pairs` joins it to."""
    pairs = pairs[(pairs < count).all(axis=1)]
    if not len(pairs):
        return np.arange(count)
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(pairs), bool), (pairs[:, 0], pairs[:, 1])), shape=(count, count))
    found = connected_components(graph, directed=False)[1]
    return np.unique(found, return_index=True)[1][found]


def sharing(values: np.ndarray | None) -> np.ndarray:
    """Pairs that join each row to the first one with the same value. An empty value joins nothing."""
    if values is None:
        return NO_PAIRS
    codes = pd.factorize(values)[0]
    first = np.unique(codes, return_index=True)[1][codes]
    rows = np.flatnonzero((first != np.arange(len(values))) & (values != ""))
    return np.column_stack([first[rows], rows])


def same_ids(competition: Competition) -> np.ndarray:
    """Pairs of labelled rows that name one image: earlier years' data often holds this year's too."""
    ids = competition.ids[: len(competition.train) + len(competition.extra)]
    bare = stems(ids)
    pairs = sharing(bare)
    # Within the training table, 7 and 7.jpg are one image, but 7.jpg and 7.png are two.
    return pairs[(pairs[:, 1] >= len(competition.train)) | (ids == bare)[pairs].any(axis=1)]


def listed_duplicates(patterns: Sequence[str], root: str, competition: Competition) -> np.ndarray:
    """Pairs of rows, from the tables in task.duplicates."""
    reader = Root(root)
    paths = [path for pattern in patterns for path in _matching(reader, pattern)]
    pairs = [_pairs(open_table(reader, path, "task.duplicates"), competition) for path in paths]
    return np.unique(np.sort(np.concatenate([NO_PAIRS, *pairs]), axis=1), axis=0)


def listed_ids(competition: Competition) -> np.ndarray:
    """What a table of duplicates calls each row. A test row whose id a labelled row has too is test/ID."""
    ids, test = competition.ids.copy(), competition.test
    shared = test[pd.Index(ids[test]).isin(ids[: len(ids) - len(test)])]
    ids[shared] = "test/" + ids[shared]
    return ids


def report_absent_lists(patterns: Sequence[str], root: str) -> None:
    for pattern in patterns:
        if not _matching(Root(root), pattern):
            console.say(f"No list of duplicates is used: nothing in {root} matches {pattern}.")


def _matching(root: Root, pattern: str) -> list[str]:
    if "*" not in pattern:
        return [pattern]
    folder, name = posixpath.split(pattern)
    names = root.list(folder) if root.is_dir(folder) else []
    return [posixpath.join(folder, found) for found in sorted(fnmatch.filter(names, name)) if found[0] != "."]


def _pairs(table: Table, competition: Competition) -> np.ndarray:
    # Such a list often has no header, so its first row counts as well. A true header matches no id.
    cells = np.vstack([table.columns, table.frame.to_numpy(object)]).astype(object)
    ids, listed = competition.ids, listed_ids(competition)
    spelt = {text: row for row, text in enumerate(map(csv.as_text, listed)) if text != ids[row]}
    found = zip(cells.flat, find_ids(ids, cells.ravel()), strict=True)
    rows = np.reshape([spelt.get(cell, row) for cell, row in found], cells.shape)
    # After the pair, a column of numbers is a distance or a count, even where ids are numbers too.
    is_number = np.array([all(map(str.isdigit, column[1:])) for column in cells.T])
    is_id = (rows >= 0).any(axis=0)
    rows = rows[:, is_id & ((np.cumsum(is_id) <= 2) | ~is_number)]
    if not rows.size and len(table):
        raise InputError(
            f'{table.name} (task.duplicates) holds none of the competition\'s ids, such as "{ids[0]}".',
            "Each row should list the ids of two or more copies of one picture.",
        )
    pairs = np.column_stack([np.repeat(rows.max(axis=1, initial=-1), len(rows.T)), rows.ravel()])
    return pairs[(pairs[:, 1] >= 0) & (pairs[:, 0] != pairs[:, 1])]
