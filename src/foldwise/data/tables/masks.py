"""Masks from a table of runs or from files, each at its image's size."""

import io
import posixpath
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from foldwise.artifacts.task import MaskFormat, Task
from foldwise.config import template
from foldwise.config.section import Spec
from foldwise.config.task import TaskConfig
from foldwise.core import csv
from foldwise.core.errors import InputError, brief, some
from foldwise.core.masks import EMPTY, Mask, Order, Shape, union
from foldwise.core.missing import MISSING
from foldwise.core.table import Table, each_distinct, plain
from foldwise.data.readers import is_image
from foldwise.data.readers.matching import stem
from foldwise.data.readers.row_files import source_for
from foldwise.data.readers.sizes import own_sizes
from foldwise.data.readers.slices import by_numbers
from foldwise.data.tables.infer_columns import infer_id, infer_targets
from foldwise.data.tables.layout import Layout
from foldwise.data.tables.part import Part, make_part
from foldwise.data.tables.table import clean_ids, find_ids, remapped
from foldwise.targets import kinds, metric_for
from foldwise.targets.labels import class_numbers, natural_order
from foldwise.targets.matrix import Labels

_IMAGES = "task.train_images"
_ORDERS: tuple[Order, ...] = ("columns", "rows")
_TRIED, _LARGEST_TRIED = 32, 1 << 24
_DARKEST_PAINT = 32
_LOSSY = (".jpg", ".jpeg")
_UNKNOWN_SIZE = (1, 1 << 50)


@dataclass(frozen=True)
class _Runs:
    """The table's masks, as text. `cells` lists (row, column) by image and class: several are united."""

    table: Table
    cells: dict[tuple[str, int], list[tuple[int, str]]]
    config: TaskConfig

    def mask(self, id_: str, output: int, shape: Shape, order: Order) -> Mask:
        masks = [Mask(shape, order)]
        for row, column in self.cells.get((id_, output), ()):
            text = self.table.frame[column].iat[row]
            try:
                masks.append(Mask.parse(text, shape, order, self.config.masks.starts))
            except ValueError as error:
                remedy = "Correct it. If many rows are like it, check task.masks.starts and the images."
                self.table.refuse(column, np.arange(len(self.table)) == row, str(error), remedy)
        return union(masks[1:] or masks)


def masked_part(
    config: TaskConfig,
    layout: Layout,
    table: Table,
    sample: Table | None,
    images: str | None,
    cache: Path,
    warnings: list[str],
) -> tuple[Part, Task]:
    """The training rows with their masks, and their task."""
    table.require_rows()
    id_column = config.id or infer_id(table, sample, config.target)
    targets = config.target
    if not targets and not config.masks.files:
        targets = infer_targets(table, sample, None, [id_column, config.group or "", config.long or ""])
    for key, columns in {"target": targets, "long": [config.long], "group": [config.group]}.items():
        for column in filter(None, columns):
            if not column.startswith("dicom:"):
                table.require(column, f"task.{key}")
    table = clean_ids(remapped(table, config.remap, "task.remap", (config.long or "",)), id_column, "task.id")
    outputs, runs = _classes(config, table, id_column, targets)
    images = images or layout.images(table[id_column], "train", _IMAGES) or "train_images"
    rows = _one_row_an_image(config, layout, table, id_column, [*targets, config.long or ""], images)
    task = Task(
        id=id_column,
        kind=(kind := str(config.kind)),
        outputs=outputs,
        targets=targets or outputs[:1],
        encoding="long" if _is_long(config, sample, outputs) else "column",
        metric=config.metric or Spec(name=kinds()[kind].default_metric),
    )
    blank = Labels.of(np.zeros((len(rows), len(outputs)), np.float32))
    part = sized(make_part(rows, task, blank, config.group, layout.location, images, _IMAGES), config, cache)
    files = _Files(config, layout, part, outputs)
    order = _order(config, part, runs if targets else None, files, warnings)
    assert part.labels.masks is not None
    masks = part.labels.masks.copy()
    for (row, output), empty in np.ndenumerate(masks):
        if not all(empty.shape):  # Its image is refused or skipped later, with the others of its kind.
            found = runs.mask(part.folder.ids[row], output, _UNKNOWN_SIZE, order)
            found = replace(found, shape=(1, int(found.edges.max(initial=1))))
        elif targets:
            found = runs.mask(part.folder.ids[row], output, empty.shape, order)
        else:
            found = Mask.of(files.pixels(row, output), order)
        masks[row, output] = replace(found, volume=empty.volume, depth=empty.depth)
    if not any(mask.area for mask in masks.flat):
        raise InputError(f"{table.name}: every mask is empty.", "Check task.target or task.masks.files.")
    spelled = _empty_text(table, targets) if config.masks.empty is None else config.masks.empty
    written = MaskFormat(order=order, starts=config.masks.starts, empty=spelled, class_column=config.long)
    metric_for(task := task.model_copy(update={"masks": written}))
    return replace(part, labels=Labels.of(masks)), task


def sized(part: Part, config: TaskConfig, cache: Path) -> Part:
    """With an empty mask of each image's size. The files of one folder and group make a scan."""
    source = source_for(part.folder, cache, config.image_options)
    sizes = own_sizes(source, cache)
    if not sizes.any() and part.folder.config_key == _IMAGES:
        raise (
            source.nothing_found("Masks need their images' sizes")
            if source.sizes.max() < 0
            else _unread(part)
        )
    names = [source.own_name(row) if size.all() else "" for row, size in enumerate(sizes)]
    masks, depths = np.empty(part.labels.shape, object), Counter[str]()
    for row in sorted(range(len(names)), key=lambda row: by_numbers(names[row])):
        volume = posixpath.join(part.folder.path, posixpath.dirname(names[row]), part.groups[row])
        masks[row] = Mask((int(sizes[row, 0]), int(sizes[row, 1])), volume=volume, depth=depths[volume])
        depths[volume] += 1
    return replace(part, labels=replace(part.labels, masks=masks))


def _unread(part: Part) -> InputError:
    return InputError(
        f"No image in {part.folder.path} can be read, and masks need their images' sizes.",
        "Check the files and task.images. A slide needs task.images.downscale.",
    )


def _classes(
    config: TaskConfig, table: Table, id_column: str, targets: tuple[str, ...]
) -> tuple[tuple[str, ...], _Runs]:
    declared, cells = tuple(dict.fromkeys(map(plain, config.classes))), defaultdict(list)
    if config.long:
        if len(targets) != 1:
            raise InputError("task.long needs one column of runs.", "Name it with task.target.")
        table.refuse(config.long, table[config.long] == "", "", "Fill it in, or remove the row.")
        outputs = declared or natural_order(table.distinct(config.long))
        numbers = class_numbers(table, config.long, outputs, "Correct it, or add it to task.classes.")
        for row, key in enumerate(zip(table[id_column], numbers.tolist(), strict=True)):
            cells[key].append((row, targets[0]))
    else:
        outputs = declared or targets or ("mask",)
        if targets and len(outputs) != len(targets):
            raise InputError(
                f"task.classes lists {len(outputs)} classes, and the runs are in {some(targets)}.",
                "Name the column that holds each row's class with task.long.",
            )
        for row, id_ in enumerate(table[id_column]):
            for number, column in enumerate(targets):
                cells[id_, number].append((row, column))
    return outputs, _Runs(table, cells, config)


def _one_row_an_image(
    config: TaskConfig, layout: Layout, table: Table, id_column: str, labels: Sequence[str], images: str
) -> Table:
    frame = table.frame.drop(columns=list(labels), errors="ignore")
    varies = frame.groupby(id_column).nunique().max() > 1
    frame = frame.drop(columns=[name for name in varies.index[varies] if name != config.group])
    frame = frame.drop_duplicates()
    if config.masks.unlisted == "empty":
        files = np.array(layout.listed_images(images, _IMAGES), object)
        new = files[find_ids(frame[id_column].to_numpy(object), files) < 0]
        new = new if is_image(table[id_column][0]) else each_distinct(stem, new)
        added = pd.DataFrame({id_column: new}, frame.index.max() + 1 + np.arange(len(new)), dtype=object)
        frame = pd.concat([frame, added.reindex(columns=frame.columns, fill_value="")])
    return Table(table.name, frame)


def _is_long(config: TaskConfig, sample: Table | None, outputs: tuple[str, ...]) -> bool:
    """Whether the submission's ids are written IMAGE_CLASS."""
    if sample is None or len(sample.columns) > 2:
        return sample is None and len(outputs) > 1
    named = config.long and len(sample) and sample[sample.columns[0]][0].endswith(f"_{outputs[0]}")
    return len(outputs) > 1 or bool(named)


def _empty_text(table: Table, targets: Sequence[str]) -> str:
    spellings = Counter(text.strip() for column in targets for text in table[column] if len(text) < 5)
    return max(sorted(EMPTY - MISSING | {""}), key=lambda text: spellings[text])


@dataclass(frozen=True)
class _Files:
    config: TaskConfig
    layout: Layout
    part: Part
    outputs: tuple[str, ...]

    def pixels(self, row: int, output: int) -> np.ndarray:
        """A file for several classes numbers them from 1. In any other, whatever is not black counts."""
        pattern, folder = self.config.masks.files or "", self.part.folder
        known = folder.row(row) | {folder.id_column: stem(folder.ids[row]), "class": self.outputs[output]}
        for name in template.columns_in(pattern):
            csv.require_column(pd.DataFrame(columns=list(known)), name, folder.table, "task.masks.files")
        path, root = template.filled(pattern, known) or "", self.layout.root
        place = f"{folder.table}, row {folder.lines[row]}: the mask {root.show(path)}"
        try:
            data = io.BytesIO(root.read(path))
            values = np.load(data).squeeze() if path.endswith(".npy") else _picture(data)
        except Exception as error:
            remedy = "Restore it, or correct task.masks.files."
            raise InputError(f"{place} cannot be read ({brief(error)}).", remedy) from error
        if values.shape != (shape := self.part.labels.masks[row, 0].shape):  # type: ignore[index]
            raise InputError(f"{place} has the shape {values.shape}, and its image {shape}.", "Replace it.")
        is_one_class = len(self.outputs) == 1 or "class" in template.columns_in(pattern)
        if is_one_class and not self.config.classes and not path.lower().endswith(_LOSSY):
            _refuse_numbered(values, place)
        if is_one_class:
            return values > values.max() / 2 if path.lower().endswith(_LOSSY) else values > 0
        if values.max() > len(self.outputs):
            raise InputError(
                f"{place} holds the value {values.max()}, and there are {len(self.outputs)} classes.",
                "Number them from 1 in the order of task.classes, with 0 for the background.",
            )
        return values == output + 1


def _refuse_numbered(values: np.ndarray, place: str) -> None:
    """Nobody paints a mask in a grey that is too dark to see."""
    if 1 < values.max() < _DARKEST_PAINT:
        raise InputError(
            f"{place} holds the value {values.max()}, so it seems to number several classes.",
            "List them in task.classes, from number 1. With one class there, all that is not 0 counts.",
        )


def _picture(data: io.BytesIO) -> np.ndarray:
    with Image.open(data) as image:
        if "A" in image.getbands() and (alpha := np.asarray(image.getchannel("A"))).min() < 255:
            return alpha  # It was painted on a clear layer, in any colour.
        return np.asarray(image) if len(image.getbands()) == 1 else np.asarray(image.convert("RGB")).max(2)


def _order(config: TaskConfig, part: Part, runs: _Runs | None, files: _Files, warnings: list[str]) -> Order:
    """As stated, or as the mask files prove it. It is never guessed."""
    stated, fitting, edges = config.masks.order, set(_ORDERS), Counter[Order]()
    for row, output, readings in _readings(part, runs) if runs else ():
        for order, pixels in readings.items():
            edges[order] += int(np.diff(pixels, axis=0).sum() + np.diff(pixels).sum())
        if config.masks.files:
            drawn = files.pixels(row, output)
            fitting &= {order for order, pixels in readings.items() if np.array_equal(pixels, drawn)}
            if not fitting & ({stated} if stated else fitting):
                raise InputError(
                    f"{part.folder.table}, row {part.folder.lines[row]}: its runs, read by "
                    f"{stated or 'columns or by rows'}, are not the mask in task.masks.files.",
                    f"Set task.masks.order={fitting.pop()}." if fitting else "Check task.masks.starts.",
                )
    if not stated and len(fitting) > 1:
        raise InputError(
            "Nothing proves whether runs go down the columns or along the rows, and the wrong way would "
            "train a useless model.",
            "Look it up on the competition's evaluation page, and set task.masks.order to columns or rows.",
        )
    order = stated or fitting.pop()
    other = _ORDERS[order == "columns"]
    if edges[order] > 2 * edges[other]:
        warnings.append(
            f"Read by {order}, the masks are stripes: their outlines are over twice as long "
            f"as when read by {other}. Check task.masks.order."
        )
    return order


def _readings(part: Part, runs: _Runs) -> Iterator[tuple[int, int, dict[Order, np.ndarray]]]:
    """Some masks that are not empty, read both ways."""
    found = 0
    for (row, output), empty in np.ndenumerate(part.labels.masks):
        if found < _TRIED and 0 < empty.shape[0] * empty.shape[1] <= _LARGEST_TRIED:
            masks = {order: runs.mask(part.folder.ids[row], output, empty.shape, order) for order in _ORDERS}
            if 0 < float(masks["rows"]) < 1:
                found += 1
                yield row, output, {order: mask.pixels() for order, mask in masks.items()}
