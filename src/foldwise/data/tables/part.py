"""One table's rows, checked and sorted by id, and parts joined into a Competition."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.artifacts.task import Task
from foldwise.config.images import ImageOptions
from foldwise.core.errors import InputError
from foldwise.core.missing import MISSING
from foldwise.core.records import key_of
from foldwise.core.table import Table, each_distinct, plain
from foldwise.data.competition import Competition
from foldwise.data.readers import ImageFolder
from foldwise.targets.matrix import Labels

DICOM_GROUP = "dicom:"


@dataclass(frozen=True)
class Part:
    folder: ImageFolder
    labels: Labels
    columns: pd.DataFrame
    groups: np.ndarray
    repeats: int = 0
    """Rows that were left out for saying the same as an earlier one."""
    answers: np.ndarray | None = None
    """The answer that each row is part of."""


def make_part(
    table: Table, task: Task, labels: Labels, group: str | None, root: str, images: str, key: str
) -> Part:
    """`images` is the folder under `root` that the config's `key` names."""
    order = np.array(sorted(range(len(table)), key=table[task.id].__getitem__), np.int64)
    table, labels = table.take(order), labels.take(order)
    others = [column for column in table.columns if column != task.id and column not in task.targets]
    for column in others:
        table = table.with_column(column, each_distinct(_value, table[column]))
    groups = table[group] if group in table.columns else np.full(len(table), "", object)

    again = table.frame[task.id].duplicated().to_numpy()
    at = np.flatnonzero(again)
    _refuse_conflicts(table, task.id, at[labels.differ(at, at - 1)], "label")
    for column in others:
        if column.lower() not in ("index", "level_0"):  # Left by pandas' reset_index.
            _refuse_conflicts(table, task.id, at[table[column][at] != table[column][at - 1]], column)

    kept = table.take(np.flatnonzero(~again))
    columns = kept.frame[others]
    folder = ImageFolder(
        root, images, kept[task.id], table.name, kept.frame.index.to_numpy(), key, task.id, columns
    )
    return Part(folder, labels.take(~again), columns, groups[~again], len(at))


def _value(text: str) -> str:
    return "" if text in MISSING else plain(text)


def _refuse_conflicts(table: Table, id_column: str, rows: np.ndarray, what: str) -> None:
    if len(rows):
        first, second = table.frame.index[[rows[0] - 1, rows[0]]]
        others = f" ({len(rows):,} ids are like this)" if len(rows) > 1 else ""
        raise InputError(
            f'{table.name}, rows {first} and {second}: the id "{table[id_column][rows[0]]}" is repeated '
            f"with a conflicting {what}{others}.",
            "Remove the row that is wrong.",
        )


def groups_of(part: Part, group: str, cache: Path, images: ImageOptions) -> np.ndarray:
    if not group.startswith(DICOM_GROUP):
        return part.groups
    from foldwise.data.readers.dicom_tags import dicom_tag

    try:
        return np.asarray(dicom_tag(part.folder, group.removeprefix(DICOM_GROUP), cache, images), object)
    except InputError as error:
        raise InputError(
            error.problem,
            f"{error.remedy}\ntask.group={group} reads each image's header. With task.group=null the tables "
            "are enough, but one patient may then be in several folds.",
        ) from error


def joined(
    task: Task,
    parts: Sequence[Sequence[Part]],
    groups: np.ndarray | None,
    inferred: Mapping[str, str],
    warnings: Sequence[str],
    reduce: str,
) -> Competition:
    """`parts` holds three lists: the training, the extra and the test parts."""
    every = [part for some_parts in parts for part in some_parts]
    sizes = [sum(len(part.labels) for part in some_parts) for some_parts in parts]
    train, extra, test = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:2])
    ids = np.concatenate([part.folder.ids for part in every])
    labels = Labels.joined([part.labels for part in every])
    names = dict.fromkeys(column for part in every for column in part.columns)
    frames = [part.columns.reindex(columns=list(names), fill_value="").astype(object) for part in every]
    columns = pd.concat(frames, ignore_index=True)
    repeats = [
        f"{part.folder.table}: left out {part.repeats:,} repeated rows." for part in every if part.repeats
    ]
    # Columns count by content alone, so that a header in another letter case changes nothing.
    content = sorted(key_of(columns[name].to_numpy(object)) for name in names)
    named = [part.answers for part in every if part.answers is not None]
    return Competition(
        task=task,
        ids=ids,
        labels=labels,
        groups=groups,
        columns=columns,
        train=train,
        extra=extra,
        test=test,
        folders=tuple(part.folder for part in every),
        key=key_of(task.kind, task.outputs, sizes, ids, labels, groups, content),
        inferred=inferred,
        warnings=(*warnings, *repeats),
        answers=np.concatenate(named) if named else None,
        reduce=reduce,
    )
