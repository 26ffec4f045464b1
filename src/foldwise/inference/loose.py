"""Images that belong to no competition: a folder, some paths, or arrays, and perhaps a table about them."""

import os
import posixpath
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from foldwise.config.images import ImageOptions
from foldwise.config.task import Remap
from foldwise.core import csv
from foldwise.core.errors import InputError, some
from foldwise.core.missing import MISSING
from foldwise.core.table import Table, plain
from foldwise.data.readers import ImageFolder
from foldwise.data.readers.containers import container_for
from foldwise.data.readers.matching import images_among
from foldwise.data.storage import Root, as_text
from foldwise.data.tables.table import find_ids, remapped
from foldwise.inference.loose_rows import (
    GIVE_TABLE,
    link_rows,
    needs_folder_and_table,
    rows_among,
    series_among,
)
from foldwise.targets.sample import id_column_of

TableSource: TypeAlias = pd.DataFrame | str | os.PathLike[str] | None


@dataclass(frozen=True)
class LooseImages:
    folder: ImageFolder
    names: Sequence[str]
    """What the user calls each row."""
    arrays: dict[int, np.ndarray] = field(default_factory=dict)
    """The rows that have no file."""

    def unreadable(self, row: int, problem: str) -> InputError:
        """`problem` may name the file by a link, which the user has never seen."""
        if row in self.arrays:
            remedy = "Give it as a training file would hold it. A photo is uint8, (height, width, 3)."
            return InputError(f"Array {row} cannot be used: {problem}.", remedy)
        cause = problem.partition(f"{self.folder.ids[row]}: ")[2] or problem
        return InputError(f"{self.names[row]} cannot be read: {cause}.", "Replace it, or leave it out.")


@dataclass(frozen=True)
class Intake:
    """How a model's rows are made of files and table columns."""

    options: ImageOptions
    id_column: str
    metadata: Sequence[str]
    remap: Remap

    def folder(self, folder: str, source: TableSource) -> LooseImages:
        """The rows in a folder or a zip file, by their paths there."""
        root, table = folder if "://" in folder else str(Path(folder).expanduser()), self._table(source)
        if "://" not in root and not Path(root).exists():
            raise InputError(f"{folder} does not exist.", "Name a folder or a zip file of images.")
        if (kind := container_for(root)) and not Root(root).is_dir():
            above, name = posixpath.dirname(root) or ".", posixpath.basename(root)
            ids = kind(Root(above), name, self.id_column, self.options).names()
            found = self._described(above, ids, ids, table and self._joined(table, ids))
            return replace(found, folder=replace(found.folder, path=name))
        if self.options.files and table:
            ids = list(table[id_column_of(table, self.id_column)])
            return self._described(root, ids, ids, table)
        files = list(Root(root).walk())
        if self.options.files:
            if not len(rows := rows_among(files, self.options)):
                raise InputError(
                    f'{folder} holds no files like "{self.options.files}".', "Name their folder."
                )
            return self._found(root, rows, [])
        ids = series_among(Root(root), files, self.options) if self.options.items else images_among(files)
        if not ids:
            raise InputError(f"{folder} holds no images.", "Name a folder or a zip file of images.")
        names = list(map(as_text, ids))
        return self._described(root, ids, names, table and self._joined(table, names))

    @contextmanager
    def gathered(self, images: Any, source: TableSource) -> Iterator[LooseImages]:
        """Paths and arrays in any mix, or one path, which may be a folder or a zip file."""
        if isinstance(images, str | os.PathLike):
            if Path(images).expanduser().is_dir() or os.fspath(images).endswith(".zip"):
                yield self.folder(os.fspath(images), source)
                return
            images = [images]
        elif isinstance(images, np.ndarray) and images.dtype.kind not in "OU" and images.ndim < 4:
            raise InputError(
                f"An array of shape {images.shape} may be one image or several.",
                "Give a list of images, as [array].",
            )
        images, names, links, arrays, table = list(images), [], [], {}, self._table(source)
        # Linked into one folder, files from anywhere are read exactly as a competition's are.
        with tempfile.TemporaryDirectory() as folder:
            if self.options.files and images and all(isinstance(each, str | os.PathLike) for each in images):
                if table:
                    raise needs_folder_and_table(self.options)
                rows = link_rows(
                    [Path(each).expanduser().absolute() for each in images], self.options, Path(folder)
                )
                yield self._found(folder, rows, list(map(os.fspath, images)))
                return
            for row, image in enumerate(images):
                is_path = isinstance(image, str | os.PathLike)
                names.append(os.fspath(image) if is_path else str(row))
                links.append(f"{row}/{Path(names[-1]).name}")
                if is_path:
                    self._link(Path(image).expanduser(), Path(folder, links[-1]))
                else:
                    arrays[row] = np.asarray(image)
            # Arrays have no names to join by, and a DataFrame need not have ids.
            if (
                table
                and not arrays
                and (self.id_column in table.columns or not isinstance(source, pd.DataFrame))
            ):
                table = self._joined(table, names)
            yield self._described(folder, links, names, table, arrays)

    def _found(self, root: str, rows: pd.DataFrame, names: list[str]) -> LooseImages:
        """`rows` has the columns that task.images.files names. Together they stand in for an id."""
        ids = list(rows[self.id_column] if self.id_column in rows else map("/".join, rows.to_numpy()))
        return self._described(root, ids, names or ids, Table("the images", rows))

    def _link(self, path: Path, link: Path) -> None:
        if self.options.files:
            raise needs_folder_and_table(self.options)
        if not path.exists():
            raise InputError(f"{path}: there is no such file.", "Correct the path.")
        link.parent.mkdir()
        link.symlink_to(path.absolute())

    def _table(self, source: TableSource) -> Table | None:
        if source is None:
            if self.metadata:
                raise InputError(
                    f"This model needs the columns {some(self.metadata, 20)} beside each image.",
                    f'Give a table with those and "{self.id_column}": {GIVE_TABLE}.',
                )
            return None
        if isinstance(source, pd.DataFrame):
            table = Table(
                "the table", source.astype(object).astype(str).mask(source.isna(), "").rename(columns=str)
            )
        else:
            expect = [self.id_column, *self.metadata]
            table = Table(os.fspath(source), csv.read_table(Path(source).expanduser(), expect=expect))
        table.require_rows()
        for column in self.metadata:
            table.require(column, "the model needs it")
        remap = {column: changes for column, changes in self.remap.items() if column in self.metadata}
        return remapped(table, remap, "task.remap", ())

    def _joined(self, table: Table, names: Sequence[str]) -> Table:
        ids, paths = table[id_column_of(table, self.id_column)], np.array(names, object)
        rows = find_ids(ids, paths)
        rows[rows < 0] = find_ids(ids, np.array(list(map(posixpath.basename, paths[rows < 0])), object))
        if (rows < 0).any():
            raise InputError(
                f"{table.name} has no row for {some(paths[rows < 0])}.", "Add one for each image."
            )
        return table.take(rows)

    def _described(
        self,
        root: str,
        ids: Sequence[str],
        names: Sequence[str],
        table: Table | None,
        arrays: dict[int, np.ndarray] | None = None,
    ) -> LooseImages:
        """`table` has a row for each of `ids`, in their order."""
        columns, lines = pd.DataFrame(index=range(len(ids))), np.arange(len(ids)) + 1
        if table is not None:
            if len(table) != len(ids):
                raise InputError(
                    f"{table.name} has {len(table):,} rows for {len(ids):,} images.",
                    f'Give it a row for each, in their order, or give paths and a column "{self.id_column}".',
                )
            cells = table.frame.drop(columns=self.id_column, errors="ignore").reset_index(drop=True)
            columns = cells.map(lambda text: "" if text in MISSING else plain(text))
        name = table.name if table else "the images"
        folder = ImageFolder(
            root, "", np.array(ids, object), name, lines, "--images", self.id_column, columns
        )
        return LooseImages(folder, names, arrays or {})
