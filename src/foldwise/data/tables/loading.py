"""Read the tables that the config names, and infer the rest."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.artifacts.task import Task
from foldwise.config.task import TaskConfig
from foldwise.core.errors import InputError, some
from foldwise.core.table import Table, plain
from foldwise.data.competition import Competition
from foldwise.data.tables.extra import extra_part
from foldwise.data.tables.infer_columns import infer_id, infer_targets, likely_group
from foldwise.data.tables.layout import CLASS_FOLDER_COLUMNS, Layout
from foldwise.data.tables.masks import masked_part, sized
from foldwise.data.tables.part import DICOM_GROUP, Part, groups_of, joined, make_part
from foldwise.data.tables.sources import from_records, pivoted, with_groups
from foldwise.data.tables.table import clean_ids, looks_long, open_table, remapped, widen, without_pixels
from foldwise.data.tables.ties import tied_groups, with_answers
from foldwise.data.tables.unlabelled import (
    hooked_submission,
    read_sample,
    tidy,
    tidy_test_table,
    unlabelled_part,
)
from foldwise.targets import target_for
from foldwise.targets.infer_heads import infer_heads, named_heads
from foldwise.targets.infer_task import infer_task, long_task, may_be_long
from foldwise.targets.labels import LabelColumns, flags
from foldwise.targets.matrix import Cells, Labels
from foldwise.targets.sample import id_column_of

_IMAGES = "task.train_images"
_VALIDATION = "val(id(ation)?)?([^a-z]|$)"


class NoTestRows(InputError):
    """A code competition may show none until its rerun."""


def load_competition(wanted: TaskConfig, root: str, cache: Path, metadata: Sequence[str] = ()) -> Competition:
    """`metadata` names columns that the model will ask for."""
    layout = Layout(root)
    sample = read_sample(wanted, layout)
    path = wanted.train or layout.training_table("task.train")
    warnings: list[str] = []
    from_names = bool(wanted.pattern)
    if path is None or layout.is_folder(path):
        images, table, from_names = _from_folder(wanted, layout, path, sample)
        warnings += _unused_validation_folder(wanted, layout, images)
    else:
        named = [name for name in (wanted.id, *wanted.target, wanted.group, *wanted.remap) if name]
        expect = [*named, *(sample.columns if sample is not None else ()), *metadata]
        images, table = wanted.train_images, open_table(layout.root, path, "task.train", expect)
        table = without_pixels(table, images, wanted.id or ("id" if sample is None else sample.columns[0]))
    table = tidy(wanted, layout, table, "train")
    if wanted.pattern:
        table.require(id_column := wanted.id or table.columns[0], "task.id")
        table = with_groups(table, id_column, wanted.pattern)
    columns = table.columns
    test_table = tidy_test_table(wanted, layout, sample, columns)

    if wanted.has_masks:
        train, task = masked_part(wanted, layout, table, sample, images, cache, warnings)
        images = train.folder.path
    else:
        table, wide = _wide(wanted, table, test_table)
        table, task, values = _labelled(wide, layout, table, sample, test_table, from_names, warnings)
        images = images or layout.images(table[task.id], "train", _IMAGES)
        train = make_part(
            table, task, Labels.of(values), wanted.group, root, images or "train_images", _IMAGES
        )
    extras = [extra_part(wanted, number, layout, task, columns) for number in range(len(wanted.extra))]
    train = with_answers(train, task, wanted, scored=True)
    extras = [with_answers(extra, task, wanted, scored=False) for extra in extras]
    test = unlabelled_part(wanted, layout, task, sample, test_table)
    if test and task.masks:
        test = sized(test, wanted, cache)

    has_columns = test_table is not None and len(test_table.columns) > 1
    found = {
        "train": path,
        "test": layout.test_table() if has_columns and not wanted.test else None,
        "sample_submission": None if sample is None else sample.name,
        "train_images": images,
        "test_images": test.folder.path if test and layout.root.exists(test.folder.path) else None,
    }
    parts = [train], extras, [test] if test else []
    groups = _groups(wanted, [train, *extras], test, cache)
    warnings += _warnings(wanted, train, extras, groups)
    groups = tied_groups(groups, [part for some_parts in parts for part in some_parts], task, wanted)
    competition = joined(task, parts, groups, _inferred(wanted, task, found), warnings, wanted.reduce)
    if wanted.hooks.submission and test:  # A hook that cannot work fails now, and not after the training.
        target = target_for(task)
        prior = target.metric.answers(target.prior(train.labels)[None])
        hooked_submission(wanted, sample, competition, np.broadcast_to(prior, test.labels.shape))
    return competition


def load_test(wanted: TaskConfig, root: str, task: Task, metadata: Sequence[str] = ()) -> Competition:
    """The test rows alone, for a task that is already known. The training table is not read."""
    layout = Layout(root)
    expect = [name for name in (task.id, wanted.group, *metadata) if name]
    sample = read_sample(wanted, layout)
    test = unlabelled_part(wanted, layout, task, sample, tidy_test_table(wanted, layout, sample, expect))
    if test is None:
        raise NoTestRows(
            f"{root} has no test rows.", "Set task.sample_submission, task.test or task.test_images."
        )
    return joined(task, ([], [], [test]), None, {}, (), wanted.reduce)


def _from_folder(
    wanted: TaskConfig, layout: Layout, folder: str | None, sample: Table | None
) -> tuple[str | None, Table, bool]:
    """The images' folder, a table of what is in it, and whether its labels are the names of files or folders.

    The config or else the sample names the columns.
    """
    folder, asked = folder or wanted.train_images, CLASS_FOLDER_COLUMNS if sample is None else sample.columns
    id_column = wanted.id or asked[0]
    if folder and (records := from_records(layout, folder)):
        return wanted.train_images or folder, records, False
    if wanted.pattern or wanted.has_masks:
        paths = layout.listed_images(folder := folder or layout.named_folder("train") or ".", _IMAGES)
        frame = pd.DataFrame({id_column: paths}, range(1, len(paths) + 1), dtype=object)
        return folder, Table(layout.root.show(folder), frame), True
    images, table = layout.class_folders(folder, _IMAGES)
    target = wanted.target[0] if wanted.target else asked[1] if len(asked) == 2 else CLASS_FOLDER_COLUMNS[1]
    return images, Table(table.name, table.frame.set_axis([id_column, target], axis=1)), True


def _wide(wanted: TaskConfig, table: Table, test: Table | None) -> tuple[Table, TaskConfig]:
    """The table with a row an image, and the config as it applies to that."""
    if wanted.long and (test is None or wanted.long not in test.columns):
        table.require(wanted.long, "task.long")
    if wanted.long not in table.columns:
        return table, wanted
    wide, names = pivoted(table, wanted)
    remap = {
        column: new for column, new in wanted.remap.items() if column not in (wanted.long, *wanted.target)
    }
    return wide, wanted.model_copy(update={"target": names, "remap": remap})


def _unused_validation_folder(wanted: TaskConfig, layout: Layout, images: str | None) -> Iterator[str]:
    if "extra" in wanted.model_fields_set or images == ".":
        return
    folder = layout.named_folder(_VALIDATION)
    if folder and not f"{images}/".startswith(f"{folder}/"):
        yield (
            f"{layout.root.show(folder)} is not used: the folds are cut from {images}. To train on it too, "
            f"set task.extra=[{{train_images: {folder}}}], or task.extra=[] to leave it out."
        )


def _labelled(
    wanted: TaskConfig,
    layout: Layout,
    table: Table,
    sample: Table | None,
    test: Table | None,
    from_names: bool,
    warnings: list[str],
) -> tuple[Table, Task, Cells]:
    """The table with one row an image, its task and its labels."""
    table.require_rows()
    for column in wanted.target:
        table.require(column, "task.target")
    if wanted.group and not wanted.group.startswith(DICOM_GROUP):
        table.require(wanted.group, "task.group")
    id_column = wanted.id or infer_id(table, sample, wanted.target)
    table.require(id_column, "task.id")
    heads = named_heads(wanted, table, id_column)
    targets = tuple(dict.fromkeys([c for head in heads.values() for c in head.target] or wanted.target))
    targets = targets or infer_targets(table, sample, test, [id_column, wanted.group or "", *wanted.answer])
    if id_column in targets:
        raise InputError(f'task.id and task.target are both "{id_column}".', "Correct one of them.")
    table = clean_ids(remapped(table, wanted.remap, "task.remap", targets), id_column, "task.id")

    ids = table[id_column]
    # 17_left and 17_right are two images, if there are files of those names.
    if (
        not heads
        and may_be_long(wanted, table, targets)
        and looks_long(ids)
        and (wanted.kind or not layout.has_images(ids[:100]))
    ):
        table, values, names = widen(table, id_column, flags(table, targets[0]))
        return table, long_task(wanted, id_column, targets, names), values
    answers = pd.DataFrame()
    if sample is not None and not wanted.hooks.submission:
        answers = sample.frame.drop(columns=id_column_of(sample, id_column))
    declared, asked = tuple(dict.fromkeys(map(plain, wanted.classes))), Table("the sample", answers)
    columns = LabelColumns(table, targets, declared, asked, wanted.separator, from_names, warnings)
    task = infer_heads(wanted, heads, id_column, columns) if heads else infer_task(wanted, id_column, columns)
    return table, task, target_for(task).encode(table, "Correct it, or check task.kind and task.classes.")


def _groups(wanted: TaskConfig, labelled: list[Part], test: Part | None, cache: Path) -> np.ndarray | None:
    if (group := wanted.group) is None:
        return None
    return np.concatenate(
        [
            *(groups_of(part, group, cache, wanted.images) for part in labelled),
            *([test.groups] if test else []),
        ]
    )


def _inferred(wanted: TaskConfig, task: Task, files: dict[str, str | None]) -> dict[str, str]:
    found = files | {
        "id": task.id,
        "target": None
        if task.heads
        else task.targets[0]
        if len(task.targets) == 1
        else f"[{', '.join(task.targets)}]",
        "kind": task.kind,
        "classes": f"[{', '.join(task.classes)}]" if task.classes else None,
        "separator": f'"{task.separator}"' if task.separator != " " else None,
        "metric": task.metric.name,
    }
    return {key: value for key, value in found.items() if value and not getattr(wanted, key)}


def _warnings(
    wanted: TaskConfig, train: Part, extras: list[Part], groups: np.ndarray | None
) -> Iterator[str]:
    name, lines = train.folder.table, train.folder.lines
    if "reduce" in wanted.model_fields_set and not wanted.answer:
        yield "task.reduce has no effect without task.answer."
    if "group" not in wanted.model_fields_set and (column := likely_group(train.columns)):
        yield (
            f'{name}: "{column}" looks like a group, which folds must not split. Set task.group={column}, '
            "or task.group=null if it is not one."
        )
    if groups is not None and len(empty := np.sort(lines[groups[: len(lines)] == ""])):
        yield (
            f"{name}: {len(empty):,} of {len(lines):,} images have no {wanted.group} "
            f"(rows {some(empty, 3)}). Each counts as a group of its own, so folds may split its true group."
        )
    for extra in extras:
        if wanted.group in train.columns and wanted.group not in extra.columns:
            yield (
                f'{extra.folder.table} has no column "{wanted.group}", so no row of it is kept out by its '
                "group. If the column has another name there, give it under `columns` in task.extra."
            )
