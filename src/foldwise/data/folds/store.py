"""Folds on disk: folds.csv for people, arrays.npz for foldwise, and folds.json, written last."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.artifacts.paths import Paths
from foldwise.config.task import FoldsConfig
from foldwise.core import console
from foldwise.core.files import Within, atomic, digest_of, locked
from foldwise.core.records import Record, key_of
from foldwise.data.competition import Competition
from foldwise.data.folds import links
from foldwise.data.folds.build import build_folds
from foldwise.data.folds.imported import read_folds
from foldwise.data.folds.summary import describe_folds, describe_tables, report_duplicates
from foldwise.data.folds.table import FoldTable
from foldwise.data.shards.store import ShardStore


class FoldsRecord(Record):
    digests: dict[str, str]
    """Of each file beside it, by name."""


@dataclass(frozen=True)
class FoldsFolder:
    path: Path
    table = Within("folds.csv")
    duplicates = Within("duplicates.csv")
    _arrays = Within("arrays.npz")
    _record = Within("folds.json")

    def load(self) -> tuple[FoldTable, np.ndarray] | None:
        """The folds and the pairs of duplicates, or None if a file is missing or has changed."""
        if FoldsRecord.find(self._record) != self._describe():
            return None
        with np.load(self._arrays) as arrays:
            table = FoldTable(self.table, arrays["folds"], arrays["groups"], arrays["allowed"])
            return table, arrays["pairs"]

    def save(self, competition: Competition, table: FoldTable, pairs: np.ndarray) -> None:
        self._keep_edits()
        with atomic(self._arrays) as temporary, temporary.open("wb") as file:
            np.savez(file, folds=table.folds, groups=table.groups, allowed=table.allowed, pairs=pairs)
        rows = pd.DataFrame({"id": competition.ids[competition.train], "fold": table.folds})
        with atomic(self.table) as temporary:
            rows.to_csv(temporary, index=False, header=[competition.task.id, "fold"])
        self._describe().save(self._record)

    def _keep_edits(self) -> None:
        record, now = FoldsRecord.find(self._record), self._describe().digests.get(self.table.name)
        if record and now and now != record.digests.get(self.table.name):
            kept = self.table.replace(self.path / f"edited-{now[:8]}.csv")
            console.warn(f"{self.table} had been changed. To use that version, set folds.file={kept}.")

    def _describe(self) -> FoldsRecord:
        files = filter(Path.is_file, (self.table, self._arrays))
        return FoldsRecord(digests={file.name: digest_of(file) for file in files})


class FoldStore:
    """A competition's folds. Opening it deals them, unless the same ones are stored."""

    def __init__(
        self, options: FoldsConfig, duplicates: Sequence[str], root: str, images: ShardStore, paths: Paths
    ) -> None:
        """`duplicates` are the tables of task.duplicates, under `root`."""
        self._lists, self._root = duplicates, root
        self._competition = competition = images.competition
        pairs = links.listed_duplicates(duplicates, root, competition)
        given = read_folds(options, competition) if options.file else None
        hashed = None if options.hash_distance is None else key_of(images.fingerprint(), images.spec.options)
        settings = options.model_copy(update={"file": None})
        key = key_of(competition.key, competition.task.id, settings, pairs, given, hashed)
        self._folder = folder = FoldsFolder(paths.folds(key))
        self.is_new = False
        if not (stored := folder.load()):
            with locked(folder.path):
                if not (stored := folder.load()):
                    pairs = np.concatenate([pairs, _look_alikes(images, options.hash_distance)])
                    stored = build_folds(options, competition, pairs, given, folder.table), pairs
                    folder.save(competition, *stored)
                    self.is_new = True
        self.table, self._pairs = stored

    def describe(self) -> dict[str, int]:
        """Print what was read and dealt, and return how many sets of duplicates there are of each sort."""
        describe_tables(self._competition)
        links.report_absent_lists(self._lists, self._root)
        duplicates = report_duplicates(self._competition, self._pairs, self._folder.duplicates)
        describe_folds(self._competition, self.table)
        console.say(f"The {self.table.count} folds are in {self.table.path}.")
        return duplicates


def _look_alikes(images: ShardStore, distance: int | None) -> np.ndarray:
    if distance is None:
        return links.NO_PAIRS
    from foldwise.data.duplicates import find_duplicates

    return find_duplicates(images.competition, images.files, images.cache, distance)
