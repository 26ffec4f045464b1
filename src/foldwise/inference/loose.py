"""Images that belong to no competition: a folder, some paths, or arrays, and perhaps a table about them."""

import os
import posixpath
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from foldwise.core import csv
from foldwise.core.errors import InputError, some
from foldwise.core.table import MISSING, Table, plain
from foldwise.data.readers import ImageFolder, is_image
from foldwise.data.storage import Root, as_text
from foldwise.data.tables.table import find_ids
from foldwise.targets.sample import id_column_of


@dataclass(frozen=True)
class LooseImages:
    folder: ImageFolder
    names: Sequence[str]
    """What the user calls each row."""
    arrays: dict[int, np.ndarray] = field(default_factory=dict)
    """The rows that have no file."""

    @classmethod
    def under(cls, folder: str) -> "LooseImages":
        """Every image in a folder or a zip file, at any depth, by its path there."""
        root = folder if "://" in folder else str(Path(folder).expanduser())
        exists = "://" in root or Path(root).exists()
        if not exists or not (names := [name for name in Root(root).walk() if is_image(name)]):
            fault = "holds no images" if exists else "does not exist"
            raise InputError(f"{folder} {fault} (--images).", "Name a folder or a zip file of images.")
        return cls(_image_folder(root, names), list(map(as_text, names)))

    def columns(
        self, table: pd.DataFrame | Path | None, wanted: Sequence[str], id_column: str
    ) -> pd.DataFrame:
        """Each image's cells, as text. Files are joined by id; arrays take the rows in order."""
        if not wanted:
            return pd.DataFrame(index=range(len(self.names)))
        if table is None:
            raise InputError(
                f"This model needs the columns {some(wanted, 20)} beside each image.",
                f'Give a table with those and "{id_column}": --table FILE, TABLE=FILE, or table= in Python.',
            )
        if isinstance(table, pd.DataFrame):
            given = Table("the table", table.astype(object).fillna("").astype(str).rename(columns=str))
        else:
            given = Table(str(table), csv.read_table(table, expect=[id_column, *wanted]))
        for column in wanted:
            given.require(column, "model.metadata")
        if not self.arrays and (id_column in given.columns or not isinstance(table, pd.DataFrame)):
            given = given.take(self._rows_in(given, id_column))
        if len(given) != len(self.names):
            raise InputError(
                f"{given.name} has {len(given):,} rows for {len(self.names):,} images.",
                f'Give it a row for each, in their order, or give paths and a column "{id_column}".',
            )
        cells = given.frame[list(wanted)]
        return cells.map(lambda text: "" if text in MISSING else plain(text)).reset_index(drop=True)

    def unreadable(self, row: int, problem: str) -> InputError:
        """`problem` names the file by its link, which the user has never seen."""
        cause = problem.partition(f"{self.folder.ids[row]}: ")[2] or problem
        name = f"Array {row}" if row in self.arrays else self.names[row]
        return InputError(f"{name} cannot be read: {cause}.", "Replace it, or leave it out.")

    def _rows_in(self, table: Table, id_column: str) -> np.ndarray:
        ids, names = table[id_column_of(table, id_column)], np.array(self.names, object)
        rows = find_ids(ids, names)
        rows[rows < 0] = find_ids(ids, np.array(list(map(posixpath.basename, names[rows < 0])), object))
        if (rows < 0).any():
            raise InputError(
                f"{table.name} has no row for {some(names[rows < 0])}.", "Add one for each image."
            )
        return rows


@contextmanager
def gathered(images: Any) -> Iterator[LooseImages]:
    """Paths and arrays in any mix, or one path, which may be a folder."""
    if isinstance(images, str | os.PathLike):
        if Path(images).expanduser().is_dir():
            yield LooseImages.under(os.fspath(images))
            return
        images = [images]
    elif isinstance(images, np.ndarray) and images.dtype.kind not in "OU" and images.ndim < 4:
        raise InputError(
            f"An array of shape {images.shape} may be one image or several.",
            "Give a list of images, as [array].",
        )
    names, arrays = [], {}
    # Linked into one folder, files from anywhere are read exactly as a competition's are.
    with tempfile.TemporaryDirectory() as folder:
        links = []
        for row, image in enumerate(images):
            is_path = isinstance(image, str | os.PathLike)
            names.append(os.fspath(image) if is_path else str(row))
            links.append(f"{row}/{Path(names[-1]).name}")
            if not is_path:
                arrays[row] = np.asarray(image)
            elif not (path := Path(image).expanduser()).exists():
                raise InputError(f"{image}: there is no such file.", "Correct the path.")
            else:
                Path(folder, str(row)).mkdir()
                Path(folder, links[-1]).symlink_to(path.absolute())
        yield LooseImages(_image_folder(folder, links), names, arrays)


def _image_folder(root: str, names: Sequence[str]) -> ImageFolder:
    return ImageFolder(root, "", np.array(names, object), "the images", np.arange(len(names)) + 1, "--images")
