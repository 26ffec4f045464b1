"""The split that spreads a task's strata evenly."""

import warnings

import numpy as np

from foldwise.data.folds.balance import balance


def totals(strata: np.ndarray, keys: np.ndarray, count: int) -> np.ndarray:
    """(count, strata): how many rows of each stratum have each key."""
    rows, columns = np.nonzero(strata)
    width = strata.shape[1]
    return np.bincount(keys[rows] * width + columns, minlength=count * width).reshape(count, width)


def assign(strata: np.ndarray, groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """A fold for each row. `strata` comes from the task's Target."""
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if sizes.max() == 1 and (strata.sum(axis=1) == 1).all() and strata.sum(axis=0).max() >= count:
        return _stratified(strata.argmax(axis=1), count, seed)
    needs = np.column_stack([totals(strata, group_of, len(sizes)), sizes])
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
