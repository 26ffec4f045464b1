"""Extra training data, brought under the competition's column names and labels."""

from dataclasses import replace

from foldwise.artifacts.task import Task
from foldwise.config.task import ExtraData, TaskConfig
from foldwise.core import csv
from foldwise.core.errors import InputError, some
from foldwise.core.table import Table
from foldwise.data.tables.layout import CLASS_FOLDER_COLUMNS, Layout
from foldwise.data.tables.part import Part, make_part
from foldwise.data.tables.sources import pivoted
from foldwise.data.tables.table import clean_ids, open_table, remapped, widen
from foldwise.targets import target_for
from foldwise.targets.labels import flags
from foldwise.targets.matrix import Labels


def extra_part(config: TaskConfig, number: int, main: Layout, task: Task, columns: list[str]) -> Part:
    """`columns` are the training table's, which lend their spelling to the extra table's."""
    extra, key = config.extra[number], f"task.extra[{number}]"
    layout = main if extra.root is None else Layout(_location(main, extra.root, key))
    table, images = _read(extra, layout, task, columns, key)
    if config.long in table.columns:
        table, _ = pivoted(table, config.model_copy(update={"remap": {}}))
    if task.heads and set(task.targets) & set(table.columns):  # It may have labels for only some heads.
        absent = [column for column in task.targets if column not in table.columns]
        table = replace(table, frame=table.frame.assign(**dict.fromkeys(absent, "nan")))
    for column in (task.id, *task.targets):
        if column not in table.columns:
            raise InputError(
                f'{table.name} ({key}) has no column "{column}". It has {some(table.columns, 20)}.',
                f"Say which one to use: `columns: {{{column}: NAME}}`.",
            )
    table = clean_ids(remapped(table, extra.remap, f"{key}.remap", task.targets), task.id, key)
    remedy = (
        f"Translate it in {key}: `remap: {{{task.targets[0]}: {{OLD: NEW}}}}`. A NEW of null drops the row."
    )
    if task.encoding == "long":
        table, values, names = widen(table, task.id, flags(table, task.targets[0], remedy))
        if names != task.outputs:
            raise InputError(
                f"{table.name} ({key}) has the labels {some(names, 12)}.",
                f"It needs {some(task.outputs, 12)}.",
            )
    else:
        values = target_for(task).encode(table, remedy)
    images_key = f"{key}.train_images"
    images = images or layout.images(table[task.id], "train", images_key) or "train_images"
    return make_part(table, task, Labels.of(values), config.group, layout.location, images, images_key)


def _location(main: Layout, root: str, key: str) -> str:
    if not main.root.is_dir(root):
        raise InputError(
            f"{main.root.show(root)}: there is no such folder or zip file ({key}.root).",
            "Put the extra data there or correct the path, which starts at task.root. "
            "With task.extra=[] the run goes on without it.",
        )
    return main.root.show(root)


def _read(
    extra: ExtraData, layout: Layout, task: Task, columns: list[str], key: str
) -> tuple[Table, str | None]:
    path, images, sources = extra.train, extra.train_images, extra.columns
    if path is None and extra.root is not None:
        path = layout.training_table(f"{key}.train")
    if path is not None:
        table = open_table(layout.root, path, f"{key}.train", [*sources.values(), *columns])
    elif extra.root is None and images is None:
        raise InputError(f"{key} names no data.", "Give it a root, a train table or train_images.")
    else:
        images, table = layout.class_folders(images, f"{key}.train_images")
        sources = dict(zip((task.id, task.targets[0]), CLASS_FOLDER_COLUMNS, strict=True)) | sources
    for theirs in sources.values():
        table.require(theirs, f"{key}.columns")
    # One of their columns may fill two of ours, as a diagnosis fills both the target and the finer label.
    unused = [c for c in sources.values() if not csv.find_column(columns, c) and c not in extra.remap]
    frame = table.frame.drop(columns=unused).assign(**{ours: table.frame[c] for ours, c in sources.items()})
    return replace(table, frame=frame), images
