"""The folds that rows were dealt before, which they keep however the table changes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from foldwise.artifacts.paths import Paths
from foldwise.artifacts.runs import RunFolder, RunRecord
from foldwise.config.task import FoldsConfig, TaskConfig
from foldwise.core.records import Record
from foldwise.data.competition import Competition
from foldwise.data.folds.folder import DEAL, FoldsFolder
from foldwise.data.tables.table import find_ids

_CHOOSE_THE_DEAL = {"seed", "method", "deal", "allow_leaks", "file"}
_LIKELY_SEEDS = range(2_100)


class Deal(Record):
    """deal.json, beside the folds and in each run: the fold of every row that the table has ever held."""

    settings: dict[str, Any]
    """The keys whose change asks for a fresh deal."""
    competition: str | None
    revision: int = 0
    """Counts the changes of the table since the fresh deal."""
    uneven: tuple[str, ...] = ()
    """The labels that the fresh deal could not share evenly, and so have not drifted."""
    ids: list[list[str]]
    """For each fold."""

    def folds_of(self, ids: np.ndarray) -> np.ndarray:
        """-1 for an id that it does not hold."""
        known = np.array([name for fold in self.ids for name in fold], object)
        folds = np.repeat(np.arange(len(self.ids)), [len(fold) for fold in self.ids])
        return np.append(folds, -1)[find_ids(known, ids)]

    def including(self, ids: np.ndarray, folds: np.ndarray) -> Self:
        known = self.ids or [[]] * (folds.max() + 1)
        every = [sorted({*earlier, *ids[folds == fold]}) for fold, earlier in enumerate(known)]
        return self.model_copy(update={"ids": every, "revision": self.revision + bool(self.ids)})

    def is_like(self, other: "Deal") -> bool:
        slugs = {self.competition, other.competition} - {None}
        return self.settings == other.settings and len(slugs) < 2


def blank_deal(options: FoldsConfig, task: TaskConfig) -> Deal:
    settings = options.model_dump(mode="json", include=_CHOOSE_THE_DEAL, exclude_defaults=True)
    settings |= {"count": options.count, "group": task.group}
    return Deal(settings=settings, competition=task.competition, ids=[])


def stored_folders(paths: Paths) -> list[Path]:
    return sorted(paths.folds("*").parent.glob("*/"))


def deals_like(blank: Deal, folders: Iterable[Path]) -> list[tuple[Path, Deal]]:
    """Those in `folders` that were made with the same settings, the latest first."""
    found = ((folder, Deal.find(folder / DEAL)) for folder in folders)
    alike = [(folder, deal) for folder, deal in found if deal and deal.is_like(blank)]
    return sorted(alike, key=lambda each: -each[1].revision)


@dataclass(frozen=True)
class History:
    paths: Paths
    competition: Competition
    blank: Deal
    key_for_seed: Callable[[int], str]
    """The name of the folder that today's tables would get."""

    def latest(self, runs: Sequence[RunFolder]) -> tuple[Path, Deal] | None:
        """The deal to go on from, and where it is: with the stored folds, or else in one of `runs`."""
        ids = self.competition.ids[self.competition.train]
        for folder, deal in self._candidates(runs):
            # Several competitions may share one paths.data.
            if 2 * (deal.folds_of(ids) >= 0).sum() >= min(len(ids), sum(map(len, deal.ids))):
                return folder, deal
        return None

    def _candidates(self, runs: Sequence[RunFolder]) -> Iterator[tuple[Path, Deal]]:
        stored = stored_folders(self.paths)
        yield from deals_like(self.blank, stored)
        for run in runs:
            yield from deals_like(self.blank, [run.path])
        yield from self._unrecorded([path for path in stored if FoldsFolder(path).is_unrecorded()], runs)

    def _unrecorded(self, folders: list[Path], runs: Sequence[RunFolder]) -> Iterator[tuple[Path, Deal]]:
        """Version 0.1 stored no settings with its folds, so they are told from the runs that used them.

        Folds that no run used are taken, unless they are today's tables under another seed or split groups.
        """
        if not folders:
            return
        used = [found for run in runs if (found := _held_out(run))]
        unused = []
        for folder in sorted(folders, key=lambda folder: -(folder / "folds.csv").stat().st_mtime):
            table = pd.read_csv(folder / "folds.csv", dtype={0: str}, keep_default_na=False)
            ids, folds = table.iloc[:, 0].to_numpy(object), table.iloc[:, 1].to_numpy()
            if folds.max() + 1 != self.blank.settings["count"]:
                continue
            deal = self.blank.including(ids, folds)
            users = [blank for blank, fold, held_out in used if set(ids[folds == fold]) == held_out]
            if any(blank.is_like(self.blank) for blank in users):
                yield folder, deal
            elif not users and "method" not in deal.settings and "deal" not in deal.settings:
                unused.append((folder, deal))
        other_seeds = set(map(self.key_for_seed, _LIKELY_SEEDS)) if unused else set()
        yield from ((f, deal) for f, deal in unused if f.name not in other_seeds and self._keeps_groups(deal))

    def _keeps_groups(self, deal: Deal) -> bool:
        """All but the few whose rows may have been mended."""
        rows, groups = self.competition.train, self.competition.groups
        if groups is None:
            return True
        table = pd.DataFrame({"group": groups[rows], "fold": deal.folds_of(self.competition.ids[rows])})
        folds = table[(table["group"] != "") & (table["fold"] >= 0)].groupby("group")["fold"]
        return bool((folds.nunique() > 1).sum() <= (folds.size() > 1).sum() / 10)


def _held_out(run: RunFolder) -> tuple[Deal, int, set[str]] | None:
    """A run's settings, one of its folds, and the ids in that."""
    files = [(r.fit.fold, run.fit(r.fit).oof) for r in run.results()]
    for fold, file in files:
        if fold is not None and file.is_file():
            config = RunRecord.load(run.record).config
            options, task = FoldsConfig(**config.get("folds", {})), TaskConfig(**config.get("task", {}))
            ids = pd.read_csv(file, usecols=[0], dtype=str, keep_default_na=False).iloc[:, 0]
            return blank_deal(options, task), fold, set(ids)
    return None
