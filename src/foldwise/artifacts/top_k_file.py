"""Each row's likeliest classes as a table, which is read and written a chunk at a time."""

from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.artifacts.task import Task
from foldwise.core import top_k
from foldwise.core.errors import InputError, some
from foldwise.core.top_k import TopK

FORMAT = 1
_MARK = "top_k_format"
"""The second column, which no file of whole predictions has."""
_CELLS = 1 << 20


def as_frame(values: TopK, task: Task) -> pd.DataFrame:
    """class_1, value_1, class_2 and so on, from the highest. A short row ends in empty classes."""
    classes, highest = top_k.ranked(values, task.top_k)
    names = np.array([*task.outputs, ""], object)[classes]
    columns: dict[str, np.ndarray] = {}
    for place in range(task.top_k):
        columns |= {f"class_{place + 1}": names[:, place], f"value_{place + 1}": highest[:, place]}
    return pd.DataFrame(columns)


def is_top_k_file(path: Path) -> bool:
    with path.open("rb") as file:
        return f",{_MARK},class_1,".encode() in file.readline(4096)


def write(path: Path, task: Task, ids: np.ndarray, values: TopK, folds: np.ndarray | None) -> None:
    step = _CELLS // (2 * task.top_k) + 1
    for start in range(0, max(len(ids), 1), step):
        rows = slice(start, start + step)
        frame = as_frame(values[rows], task)
        frame.insert(0, _MARK, FORMAT)
        frame.insert(0, task.id, ids[rows], allow_duplicates=True)
        if folds is not None:
            frame.insert(frame.shape[1], "fold", folds[rows], allow_duplicates=True)
        frame.to_csv(path, mode="a" if start else "w", header=not start, index=False, float_format="%.9g")


def read(path: Path, task: Task) -> tuple[np.ndarray, TopK, np.ndarray | None]:
    """Ids, values and perhaps folds. A file with every class is cut down as it is read."""
    is_cut, width = is_top_k_file(path), len(pd.read_csv(path, nrows=0).columns)
    end = width - width % 2 if is_cut else 1 + len(task.outputs)
    text = dict.fromkeys(range(0, end if is_cut else 1, 2), str)
    ids, values, folds = [], [], []
    with pd.read_csv(path, dtype=text, keep_default_na=False, chunksize=_CELLS // width + 1) as chunks:
        for frame in chunks:
            ids.append(frame.iloc[:, 0].to_numpy(object, copy=True))
            cells = frame.iloc[:, 1:end]
            values.append(
                _listed(cells, task, path) if is_cut else top_k.keep(cells.to_numpy("f4"), task.top_k)
            )
            folds.append(frame.iloc[:, end:].to_numpy(np.int64).ravel())
    return np.concatenate(ids), top_k.stacked(values), np.concatenate(folds) if width > end else None


def _listed(cells: pd.DataFrame, task: Task, path: Path) -> TopK:
    if len(cells) and (version := cells.iloc[:, 0].max()) > FORMAT:
        raise InputError(
            f"{path} has format {version}, and this foldwise reads up to {FORMAT}.", "Upgrade foldwise."
        )
    names = cells.iloc[:, 1::2].to_numpy(object)
    classes = pd.Index(task.outputs).get_indexer(names.ravel()).reshape(names.shape)
    if len(strangers := names[(classes < 0) & (names != "")]):
        raise InputError(
            f"{path} names classes that this task lacks: {some(dict.fromkeys(strangers), 3)}.",
            "Use predictions of this competition.",
        )
    return top_k.from_ranked(classes, cells.iloc[:, 2::2].to_numpy(np.float32), len(task.outputs))
