"""A fold for each row: by our own method, by a library's, or around rows that have one already."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from foldwise.config.task import FoldsConfig
from foldwise.core import csv
from foldwise.core.errors import InputError
from foldwise.data.competition import Competition
from foldwise.data.folds import links
from foldwise.data.folds.balance import balance, deal_in
from foldwise.targets import target_for

_MOST_DENSE_STRATA = 256
"""`balance` holds every group's count of every stratum, which thousands of classes cannot afford."""


def strata_of(competition: Competition, rows: np.ndarray, count: int) -> tuple[list[str], sparse.csr_array]:
    """What `count` folds of these training rows should share evenly, and which rows have each."""
    labels = competition.labels.take(competition.train[rows]).cells
    names, strata = target_for(competition.task).strata(labels, count)
    strata = sparse.csr_array(strata, dtype=np.int64)
    strata.eliminate_zeros()
    return names, strata


def totals(strata: sparse.csr_array, keys: np.ndarray, count: int) -> sparse.csr_array:
    """(count, strata): how many rows of each stratum have each key."""
    rows = np.arange(len(keys))
    return sparse.csr_array((np.ones_like(rows), (keys, rows)), shape=(count, len(keys))) @ strata


def with_size(strata: sparse.csr_array) -> sparse.csr_array:
    """With a last stratum that every row has."""
    return sparse.csr_array(sparse.hstack([strata, np.ones((strata.shape[0], 1), np.int64)]))


def assign(strata: sparse.csr_array | np.ndarray, groups: np.ndarray, count: int, seed: int) -> np.ndarray:
    """A fresh deal by our own method."""
    strata = sparse.csr_array(strata, dtype=np.int64)
    _, group_of, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    if sizes.max() == 1 and (strata.sum(axis=1) == 1).all() and strata.sum(axis=0).max() >= count:
        # With one class a row and no groups, scikit-learn is within one row already.
        return _split("StratifiedKFold", count, seed, strata.indices, None)
    if strata.shape[1] > _MOST_DENSE_STRATA:
        return complete(strata, groups, np.full(len(groups), -1), count, seed)
    needs = totals(with_size(strata), group_of, len(sizes)).toarray()
    return balance(needs, _size_classes(sizes), count, seed)[group_of]


def complete(
    strata: sparse.csr_array, groups: np.ndarray, folds: np.ndarray, count: int, seed: int
) -> np.ndarray:
    """`folds`, with the groups that have -1 dealt to where they best keep the balance."""
    strata, folds, placed, new = with_size(strata), folds.copy(), folds >= 0, folds < 0
    found, group_of = np.unique(groups[new], return_inverse=True)
    held = totals(strata[placed], folds[placed], count).toarray()
    folds[new] = deal_in(totals(strata[new], group_of, len(found)), held, seed)[group_of]
    return folds


def by_library(config: FoldsConfig, competition: Competition) -> np.ndarray:
    """What the splitter that folds.method names gives on the training table, as pandas would read it."""
    method, rows = config.method, np.argsort(competition.folders[0].lines)
    groups = None
    if "Group" in method:
        if competition.groups is None:
            raise InputError(f"folds.method: {method} needs groups.", "Set task.group, or choose another.")
        groups = _group_numbers(competition.groups[rows])
    if method.startswith("Multilabel"):
        labels = strata_of(competition, rows, config.count)[1].toarray()
    elif target_for(competition.task).one_hot:
        labels = strata_of(competition, rows, config.count)[1].indices
    else:  # Each combination of labels, or each grade, is a class.
        labels = np.unique(competition.labels[rows], axis=0, return_inverse=True)[1].ravel()
    folds = np.empty(len(rows), np.int64)
    try:
        folds[rows] = _split(method, config.count, config.seed, labels, groups)
    except ValueError as error:
        raise InputError(
            f"folds.method: {method} cannot split this table ({error})",
            "Lower folds.count, or leave out folds.method.",
        ) from error
    return folds


def _split(method: str, count: int, seed: int | None, labels: np.ndarray, groups: Any) -> np.ndarray:
    if method.startswith("Multilabel"):
        from iterstrat import ml_stratifiers as library
    else:
        from sklearn import model_selection as library

    state = None if seed is None else seed % 2**32
    splitter = getattr(library, method)(count, shuffle=seed is not None, random_state=state)
    folds = np.empty(len(labels), np.int64)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The least populated class|The number of unique classes")
        for fold, (_, valid) in enumerate(splitter.split(labels, labels, groups)):
            folds[valid] = fold
    return folds


def _group_numbers(names: np.ndarray) -> np.ndarray:
    """The splitters go by the groups' sorted order, and pandas would sort 9 before 10."""
    groups = links.components(len(names), links.sharing(names))
    firsts, group_of = np.unique(groups, return_inverse=True)
    numbers = csv.as_numbers(names[firsts])
    keys = pd.Series(numbers if np.isfinite(numbers).all() else names[firsts])
    return keys.argsort(kind="stable").argsort().to_numpy()[group_of]


def _size_classes(sizes: np.ndarray) -> np.ndarray:
    """Groups of 1, 2-3, 4-7... rows, and of any size: no fold should get all the large ones."""
    doublings = np.frexp(sizes)[1]
    return np.column_stack([doublings[:, None] == np.unique(doublings), np.ones(len(sizes), bool)])
