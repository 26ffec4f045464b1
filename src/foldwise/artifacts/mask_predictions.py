"""Predicted masks on disk: a CSV like any other predictions', whose cells are compressed probabilities.

It is mapped, and a cell is decoded only while it is used.
"""

import mmap
import re
from pathlib import Path

import numpy as np

from foldwise.artifacts.task import Task
from foldwise.core.errors import InputError
from foldwise.core.files import atomic
from foldwise.core.probabilities import Probabilities, Tiles

_CELL = re.compile(rb'(?:"((?:[^"]|"")*)"|([^,\n]*))([,\n])')


def save_masks(path: Path, task: Task, ids: np.ndarray, values: np.ndarray, folds: np.ndarray | None) -> None:
    with atomic(path) as temporary, temporary.open("wb") as file:
        names = [task.id, *task.outputs, *["fold"] * (folds is not None)]
        file.write(b",".join(map(_quoted, names)) + b"\n")
        for row, (name, cells) in enumerate(zip(ids, values, strict=True)):
            fold = [] if folds is None else [b"%d" % folds[row]]
            file.write(b",".join([_quoted(name), *(cell.text() for cell in cells), *fold]) + b"\n")


def load_masks(path: Path, task: Task) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The ids, the values and the folds."""
    classes = len(task.outputs)
    try:
        with path.open("rb") as file:
            data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        rows: list[list[memoryview]] = [[]]
        for cell in _CELL.finditer(data):
            rows[-1].append(data[slice(*cell.span(1 if cell.start(1) >= 0 else 2))])
            if cell[3] == b"\n":
                rows.append([])
        header, *rows, _ = rows
        ids = np.array([bytes(row[0]).decode().replace('""', '"') for row in rows], object)
        maps = [Probabilities({Tiles(cell): 1.0}) for row in rows for cell in row[1 : 1 + classes]]
        folds = np.array([int(bytes(row[-1])) for row in rows], np.int64) if header[1 + classes :] else None
        return ids, np.array(maps, object).reshape(len(rows), classes), folds
    except ValueError as error:
        raise InputError(f"{path} cannot be used: {error}.", "Run `make predict` again.") from error


def mean_masks(ids: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each id's mean, sorted by id."""
    names, row_of, counts = np.unique(ids, return_inverse=True, return_counts=True)
    totals = np.zeros((len(names), values.shape[1]), object)
    np.add.at(totals, row_of, values)
    return names, totals / counts[:, None]


def _quoted(text: str) -> bytes:
    return ('"' + text.replace('"', '""') + '"' if re.search(r'[",\r\n]', text) else text).encode()
