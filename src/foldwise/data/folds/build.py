"""From a competition, its duplicates and the folds that its rows already have to a FoldTable."""

from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.config.task import FoldsConfig
from foldwise.core.errors import InputError
from foldwise.data.competition import Competition
from foldwise.data.folds import imported, links
from foldwise.data.folds.assign import assign, by_library, complete, strata_of
from foldwise.data.folds.table import FoldTable


def build_folds(
    config: FoldsConfig,
    competition: Competition,
    duplicates: np.ndarray,
    path: Path,
    given: np.ndarray | None = None,
    earlier: np.ndarray | None = None,
) -> FoldTable:
    """`duplicates` are pairs of rows. For each training row, `given` is the user's own fold, and `earlier`
    the one that it was dealt before, or -1.
    """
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
    if given is None and earlier is None and config.method != "foldwise":
        given = by_library(config, competition)
    if given is not None:
        folds = imported.checked(config, competition, np.where(validated, given, -1), groups)
    else:
        folds = np.full(train_count, -1)
        folds[validated] = _dealt(config, competition, np.flatnonzero(validated), groups, earlier)
    allowed = _allowed(folds, links.components(labelled_count, ties), config.allow_leaks)
    return FoldTable(path, folds, groups, allowed & kept)


def _dealt(
    config: FoldsConfig,
    competition: Competition,
    rows: np.ndarray,
    groups: np.ndarray,
    earlier: np.ndarray | None,
) -> np.ndarray:
    _require_enough(groups[rows], config.count)
    strata, seed = strata_of(competition, rows, config.count)[1], config.seed or 0
    if earlier is None:
        return assign(strata, groups[rows], config.count, seed)
    # Duplicates may by now tie groups of several folds, so a new row's own group has the first say.
    own_groups = links.components(len(groups), links.sharing(competition.groups))
    folds = _with_their_groups(_with_their_groups(earlier, own_groups), groups)
    folds = complete(strata, groups[rows], folds[rows], config.count, seed)
    if len(empty := np.setdiff1d(np.arange(config.count), folds)):
        raise InputError(
            f"Rows keep the folds that they were dealt, and none of fold {empty[0]}'s is left in the table.",
            config.how_to_deal_afresh,
        )
    return folds


def _with_their_groups(folds: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """A row without a fold takes that of the first in its group to have one."""
    first = pd.Series(folds).where(folds >= 0).groupby(groups).transform("first")
    return np.where(folds >= 0, folds, first.fillna(-1)).astype(np.int64)


def _require_enough(groups: np.ndarray, count: int) -> None:
    if (found := len(np.unique(groups))) < count:
        what = "rows" if found == len(groups) else "groups, counting those that duplicates tie as one"
        raise InputError(
            f"folds.count is {count}, and the training table has only {found} {what}.",
            "Lower folds.count, or check task.train and task.group.",
        )


def _allowed(folds: np.ndarray, tied: np.ndarray, leaks: bool) -> np.ndarray:
    """A row trains each fold whose validation rows it is not `tied` to; with `leaks`, each but its own."""
    placed = np.pad(folds, (0, len(tied) - len(folds)), constant_values=-1)
    allowed = np.ones((folds.max() + 2, len(tied)), bool)
    for fold in range(folds.max() + 1):
        touched = np.zeros(len(tied), bool)
        touched[tied[placed == fold]] = True
        allowed[fold] = np.where(leaks & (placed >= 0), placed != fold, ~touched[tied])
    return allowed
