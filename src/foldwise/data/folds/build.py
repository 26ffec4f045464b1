"""From a competition and its duplicates to a FoldTable."""

import warnings
from pathlib import Path

import numpy as np

from foldwise.config.task import FoldsConfig
from foldwise.core.errors import InputError
from foldwise.data.competition import Competition
from foldwise.data.folds import imported, links
from foldwise.data.folds.balance import balance
from foldwise.data.folds.table import FoldTable
from foldwise.targets import target_for


def build_folds(
    config: FoldsConfig,
    competition: Competition,
    duplicates: np.ndarray,
    given: np.ndarray | None,
    path: Path,
) -> FoldTable:
    """`duplicates` are pairs of rows, and `given` the user's own fold for each training row."""
    train_count = len(competition.train)
    labelled_count = train_count + len(competition.extra)
    copies = np.concatenate([duplicates, links.same_ids(competition)])
    pictures = links.components(len(competition.ids), copies)[:labelled_count]
    copies = np.column_stack([pictures, np.arange(labelled_count)])
    ties = np.concatenate([copies, links.sharing(competition.groups)])
    ties = ties[ties[:, 0] != ties[:, 1]]
    kept = (pictures == np.arange(labelled_count)) | (not config.drop_duplicates)

    # Extra rows have no say in the folds, so that runs with and without them can be blended.
    groups = links.components(train_count, ties)
    validated = kept[:train_count]
    if given is None:
        folds = np.full(train_count, -1)
        labels = competition.labels[:train_count][validated]
        _require_enough(groups[validated], config.count)
        strata = target_for(competition.task).strata(labels, config.count)[1]
        folds[validated] = assign(strata, groups[validated], config.count, config.seed)
    else:
        folds = imported.checked(config, competition, np.where(validated, given, -1), groups)
    return FoldTable(path, folds, groups, _allowed(folds, links.components(labelled_count, ties)) & kept)


def _require_enough(groups: np.ndarray, count: int) -> None:
    if (found := len(np.unique(groups))) < count:
        what = "rows" if found == len(groups) else "groups, counting those that duplicates tie as one"
        raise InputError(
            f"folds.count is {count}, and the training table has only {found} {what}.",
            "Lower folds.count, or check task.train and task.group.",
        )


def _allowed(folds: np.ndarray, tied: np.ndarray) -> np.ndarray:
    """A row without a fold trains every fold whose validation rows it is not `tied` to."""
    placed = np.pad(folds, (0, len(tied) - len(folds)), constant_values=-1)
    allowed = np.ones((folds.max() + 2, len(tied)), bool)
    for fold in range(folds.max() + 1):
        touched = np.zeros(len(tied), bool)
        touched[tied[placed == fold]] = True
        allowed[fold] = np.where(placed >= 0, placed != fold, ~touched[tied])
    return allowed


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
