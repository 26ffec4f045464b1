"""Rows that belong together whatever task.group says: those of one answer, and those of one image."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse import csgraph

from foldwise.artifacts.task import Task
from foldwise.config.task import TaskConfig
from foldwise.config.template import columns_in
from foldwise.core.table import Table
from foldwise.data.tables.part import Part
from foldwise.targets import target_for


def answer_names(table: Table, columns: Sequence[str]) -> np.ndarray:
    """The values in `columns` with a _ between them, which is how samples tend to write such ids."""
    for column in columns:
        table.require(column, "task.answer")
        table.refuse(column, table[column] == "", "", "Fill it in: task.answer needs it.")
    return _joined(table, columns)


def with_answers(part: Part, task: Task, config: TaskConfig, *, scored: bool) -> Part:
    """Rows that are never `scored` need not have the columns."""
    if not config.answer:
        return part
    table = _table(part, task)
    if not scored:
        return replace(part, answers=_joined(table, config.answer))
    names = answer_names(table, config.answer)
    first = np.unique(codes := pd.factorize(names)[0], return_index=True)[1][codes]
    if config.reduce != "max" or any(head.target.one_hot for head in target_for(task).parts):
        table.refuse(
            task.id,
            part.labels.differ(np.arange(len(names)), first),
            f"has another label than an image with the same {' and '.join(config.answer)}",
            "Correct it or task.answer. For a yes or an amount, task.reduce=max takes the highest.",
        )
    return replace(part, answers=names)


def tied_groups(
    groups: np.ndarray | None, parts: Sequence[Part], task: Task, config: TaskConfig
) -> np.ndarray | None:
    """`groups`, with those joined that share an answer or their files. `parts` are in the rows' order."""
    ties = (
        [np.concatenate([part.answers for part in parts if part.answers is not None])]
        if config.answer
        else []
    )
    columns = sorted({name for series in config.images.series for one in series for name in columns_in(one)})
    if columns and task.id not in columns:
        # Files are named from each part's own folder.
        files = [(_joined(_table(part, task), columns), part.folder) for part in parts]
        ties.append(np.concatenate([np.where(n == "", "", f"{at.root}/{at.path}/" + n) for n, at in files]))
    wholes = [target_for(task).wholes(part.labels, config.images.neighbours or 0) for part in parts]
    if named := [names for names in wholes if names is not None]:
        ties.append(np.concatenate(named))
    for names in ties:
        groups = _merged(groups, names)
    return groups


def _merged(groups: np.ndarray | None, names: np.ndarray) -> np.ndarray | None:
    if groups is None:
        return names if pd.Index(names[names != ""]).has_duplicates else None
    rows = np.arange(len(names))
    firsts = [
        np.unique(codes := pd.factorize(one)[0], return_index=True)[1][codes] for one in (groups, names)
    ]
    by_group, by_name = (
        np.where(one == "", rows, first) for one, first in zip((groups, names), firsts, strict=True)
    )
    if (by_group == by_group[by_name]).all():
        return groups
    links = np.ones(2 * len(rows)), (np.tile(rows, 2), np.concatenate([by_group, by_name]))
    components = csgraph.connected_components(
        sparse.coo_array(links, shape=(len(rows),) * 2), directed=False
    )[1]
    return components.astype(str).astype(object)


def _table(part: Part, task: Task) -> Table:
    frame = part.columns.assign(**{task.id: part.folder.ids}).set_axis(part.folder.lines)
    return Table(part.folder.table, frame)


def _joined(table: Table, columns: Sequence[str]) -> np.ndarray:
    """Empty where one of the columns is."""
    cells = table.frame.reindex(columns=list(columns), fill_value="").to_numpy(object)
    return np.array(["_".join(row) if all(row) else "" for row in cells], object)
