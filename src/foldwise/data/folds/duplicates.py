"""What the duplicates mean: test images seen in training, and copies whose labels disagree."""

from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.core import console
from foldwise.core.errors import some
from foldwise.core.files import atomic
from foldwise.data.competition import Competition
from foldwise.data.folds.links import components

_FAULTS = {"train_and_test": "across train and test", "conflicting_labels": "with conflicting labels"}


def report_duplicates(competition: Competition, pairs: np.ndarray, path: Path) -> dict[str, int]:
    """Say what was found, list it in `path`, and return how many sets there are of each sort."""
    rows = duplicate_sets(competition, pairs)
    counts = {"sets": rows["set"].nunique()}
    counts |= {column: rows["set"][rows[column]].nunique() for column in _FAULTS}
    if rows.empty:
        return counts
    with atomic(path) as temporary:
        rows.to_csv(temporary, index=False)
    console.say(f"Sets of duplicates: {counts['sets']:,}, with {len(rows):,} images, listed in {path}.")
    for column, what in _FAULTS.items():
        if counts[column]:
            sets = (" = ".join(ids[:3]) for _, ids in rows[rows[column]].groupby("set")["id"])
            console.warn(f"Sets of duplicates {what}: {counts[column]:,} ({some(sets, 3)}).")
    return counts


def duplicate_sets(competition: Competition, pairs: np.ndarray) -> pd.DataFrame:
    """A row for each image that has a copy."""
    rows = np.unique(pairs)
    first = components(len(competition.ids), pairs)[rows]
    starts = np.cumsum([len(competition.train), len(competition.extra)])
    is_test = rows >= starts[1]
    # Test rows come last, so a set's first row has a label whenever any of its rows has one.
    differs = ~is_test & (competition.labels[rows] != competition.labels[first]).any(axis=1)
    found = {
        "set": pd.factorize(first)[0],
        "id": competition.ids[rows],
        "part": np.array(["train", "extra", "test"])[np.searchsorted(starts, rows, side="right")],
        "train_and_test": np.isin(first, first[is_test]) & (first < starts[1]),
        "conflicting_labels": np.isin(first, first[differs]),
    }
    return pd.DataFrame(found).sort_values("set", kind="stable")
