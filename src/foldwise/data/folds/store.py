"""A competition's folds: the stored ones, or else those of its earlier tables, or else a fresh deal."""

import shutil
from collections.abc import Sequence

import numpy as np

from foldwise.artifacts.paths import Paths
from foldwise.artifacts.runs import RunFolder
from foldwise.config.task import FoldsConfig, TaskConfig
from foldwise.core import console
from foldwise.core.files import atomic, locked
from foldwise.core.records import key_of
from foldwise.data.folds import links, summary
from foldwise.data.folds.build import build_folds
from foldwise.data.folds.folder import DEAL, FoldsFolder
from foldwise.data.folds.history import Deal, History, blank_deal
from foldwise.data.folds.imported import read_folds
from foldwise.data.folds.table import FoldTable
from foldwise.data.shards.store import ShardStore


class FoldStore:
    """Opening it deals the folds, unless the same ones are stored."""

    def __init__(
        self,
        options: FoldsConfig,
        task: TaskConfig,
        root: str,
        images: ShardStore,
        paths: Paths,
        runs: Sequence[RunFolder] = (),
    ) -> None:
        """`runs` are asked, in their order, for folds that paths.data no longer holds."""
        self._options, self._lists, self._root, self._runs = options, task.duplicates, root, runs
        self._competition = competition = images.competition
        pairs = links.listed_duplicates(task.duplicates, root, competition)
        given = read_folds(options, competition) if options.file else None
        hashed = None if options.hash_distance is None else key_of(images.fingerprint(), images.spec.options)

        def key(seed: int | None) -> str:
            settings = options.model_copy(update={"file": None, "seed": seed})
            return key_of(competition.key, competition.task.id, settings, pairs, given, hashed)

        self._history = History(paths, competition, blank_deal(options, task), key)
        self._folder = folder = FoldsFolder(paths.folds(key(options.seed)))
        self._kept: str | None = None
        self.is_new = False
        if not (stored := folder.load()):
            # One lock for all tables, so that two commands never deal one new row to two folds.
            with locked(folder.path.parent):
                if not (stored := folder.load()):
                    copies = np.concatenate([pairs, _look_alikes(images, options.hash_distance)])
                    stored, self.is_new = (self._deal(copies, given), copies), True
        self.table, self._pairs = stored
        if not folder.deal.is_file():
            self._record(self._history.blank, self.table)

    def describe(self) -> dict[str, int]:
        """Print what was read and dealt, and return how many sets of duplicates there are of each sort."""
        competition = self._competition
        summary.describe_tables(competition)
        links.report_absent_lists(self._lists, self._root)
        duplicates = summary.report_duplicates(competition, self._pairs, self._folder.duplicates)
        summary.describe_folds(competition, self.table)
        if self._kept:
            console.say(self._kept)
        if (deal := Deal.find(self._folder.deal)) and deal.revision:
            summary.warn_of_drift(self._options, competition, self.table, deal.uneven)
        console.say(f"The {self.table.count} folds are in {self.table.path}.")
        return duplicates

    def copy_to(self, run: RunFolder) -> None:
        """So that a run which is moved alone, or comes home from a notebook, brings its folds."""
        if not ((run.path / DEAL).is_file() and run.results()):
            with atomic(run.path / DEAL) as temporary:
                shutil.copyfile(self._folder.deal, temporary)

    def _deal(self, pairs: np.ndarray, given: np.ndarray | None) -> FoldTable:
        competition, folder = self._competition, self._folder
        deal, earlier = self._history.blank, None
        if given is None and (found := self._history.latest(self._runs)):
            source, deal = found
            earlier = deal.folds_of(competition.ids[competition.train])
            self._kept = (
                f"{(earlier >= 0).sum():,} rows keep the folds that they have in {source}, and "
                f"{(earlier < 0).sum():,} are new. {self._options.how_to_deal_afresh}"
            )
        table = build_folds(self._options, competition, pairs, folder.table, given, earlier)
        self._record(deal, table)
        folder.save(competition, table, pairs)
        return table

    def _record(self, deal: Deal, table: FoldTable) -> None:
        competition = self._competition
        if not deal.ids:
            deal = deal.model_copy(update={"uneven": tuple(summary.Balance(competition, table).uneven)})
        deal.including(competition.ids[competition.train], table.folds).save(self._folder.deal)


def _look_alikes(images: ShardStore, distance: int | None) -> np.ndarray:
    if distance is None:
        return links.NO_PAIRS
    from foldwise.data.duplicates import find_duplicates

    return find_duplicates(images.competition, images.files, images.cache, distance)
