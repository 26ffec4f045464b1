"""Split the training rows into folds."""

from typing import Any, NamedTuple

import numpy as np

from foldwise.commands.download import locate
from foldwise.config import Config
from foldwise.core import console
from foldwise.core.files import locked
from foldwise.core.records import key_of
from foldwise.data.competition import Competition
from foldwise.data.folds import FoldTable, links
from foldwise.data.folds.build import build_folds
from foldwise.data.folds.duplicates import report_duplicates
from foldwise.data.folds.imported import read_folds
from foldwise.data.folds.store import FoldsFolder
from foldwise.data.folds.summary import describe_folds, describe_tables
from foldwise.data.tables import load_competition


class Prepared(NamedTuple):
    competition: Competition
    folds: FoldTable


def folds(config: Config) -> dict[str, Any]:
    root = locate(config)
    competition = load_competition(config, root)
    table, pairs, _ = _ensure(config, root, competition)
    duplicates = _describe(config, root, competition, table, pairs)
    return {
        "path": str(table.path),
        "count": table.count,
        "sizes": np.bincount(table.folds[table.folds >= 0]).tolist(),
        "inferred": dict(competition.inferred),
        "duplicates": duplicates,
    }


def prepare(config: Config) -> Prepared:
    """What every later stage starts from. It prints only when it has made the folds."""
    root = locate(config)
    competition = load_competition(config, root)
    table, pairs, is_new = _ensure(config, root, competition)
    if is_new:
        _describe(config, root, competition, table, pairs)
    return Prepared(competition, table)


def _ensure(config: Config, root: str, competition: Competition) -> tuple[FoldTable, np.ndarray, bool]:
    """The folds, the pairs of duplicates, and whether they had to be made."""
    pairs = links.listed_duplicates(config, root, competition)
    given = read_folds(config.folds, competition) if config.folds.file else None
    options = config.folds.model_copy(update={"file": None})
    key = key_of(
        competition.key, competition.task.id, options, pairs, given, _images_key(config, competition)
    )
    folder = FoldsFolder(config.paths.data / "folds" / key)
    if stored := folder.load():
        return *stored, False
    with locked(folder.path):
        if stored := folder.load():
            return *stored, False
        if config.folds.hash_distance is not None:
            from foldwise.data.duplicates import find_duplicates

            pairs = np.concatenate([pairs, find_duplicates(competition, config, config.folds.hash_distance)])
        table = build_folds(config.folds, competition, pairs, given, folder.table)
        folder.save(competition, table, pairs)
    return table, pairs, True


def _images_key(config: Config, competition: Competition) -> str | None:
    if config.folds.hash_distance is None:
        return None
    from foldwise.commands.shards import fingerprint

    return key_of(fingerprint(config, competition), config.task.images)


def _describe(
    config: Config, root: str, competition: Competition, table: FoldTable, pairs: np.ndarray
) -> dict[str, int]:
    describe_tables(competition)
    links.report_absent_lists(config, root)
    duplicates = report_duplicates(competition, pairs, FoldsFolder(table.path.parent).duplicates)
    describe_folds(competition, table)
    console.say(f"The {table.count} folds are in {table.path}.")
    return duplicates
