"""What each kind of task wants spread evenly, and the split that spreads it."""

import warnings

import numpy as np

from foldwise.artifacts.task import Task
from foldwise.data.folds.balance import balance

_MOST_RANGES = 10


def strata(task: Task, labels: np.ndarray, count: int) -> tuple[list[str], np.ndarray]:
    """Names, and a bool array (rows, names) of the rows that have each: classes, or ranges of a target."""
    if task.kind == "binary":
        names = task.classes or [f"{task.outputs[0]}={side}" for side in (0, 1)]
        return list(names), np.hstack([labels < 0.5, labels >= 0.5])
    if task.kind != "regression":
        return list(task.outputs), labels >= 0.5
    names, columns = [], []
    ranges = int(np.clip(len(labels) // (2 * count), 1, _MOST_RANGES))
    for target, values in zip(task.outputs, labels.T, strict=True):
        starts = np.unique(np.sort(values)[np.arange(ranges) * len(values) // ranges])
        within = np.searchsorted(starts, values, side="right") - 1
        for at, start in enumerate(starts):
            columns.append(within == at)
            names.append(f"{target} {start:.4g} to {values[within == at].max():.4g}")
    return names, np.stack(columns, axis=1)


def totals(members: np.ndarray, keys: np.ndarray, count: int) -> np.ndarray:
    """(count, strata): how many rows of each stratum have each key."""
    rows, columns = np.nonzero(members)
    width = members.shape[1]
    return np.bincount(keys[rows] * width + columns, minlength=count * width).reshape(count, width)


def assign(members: np.ndarray, groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """A fold for each row. `members` comes from `strata`."""
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if sizes.max() == 1 and (members.sum(axis=1) == 1).all() and members.sum(axis=0).max() >= count:
        return _stratified(members.argmax(axis=1), count, seed)
    needs = np.column_stack([totals(members, group_of, len(sizes)), sizes])
    return balance(needs, _size_classes(sizes), count, seed)[group_of]


def _size_classes(sizes: np.ndarray) -> np.ndarray:
    """Groups of 1, 2-3, 4-7... rows, and of any size: no fold should get all the large ones."""
    doublings = np.frexp(sizes)[1]
    return np.column_stack([doublings[:, None] == np.unique(doublings), np.ones(len(sizes), bool)])


def _stratified(classes: np.ndarray, count: int, seed: int) -> np.ndarray:
    """With one class a row and no groups, scikit-learn is within one row already."""
    from sklearn.model_selection import StratifiedKFold

    folds = np.empty(len(classes), np.int64)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class|The number of unique classes")
        splitter = StratifiedKFold(count, shuffle=True, random_state=seed % 2**32)
        for fold, (_, valid) in enumerate(splitter.split(classes, classes)):
            folds[valid] = fold
    return folds
