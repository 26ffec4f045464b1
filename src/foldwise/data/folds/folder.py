"""Folds on disk: folds.csv for people, arrays.npz for foldwise, and folds.json, written last."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.core import console
from foldwise.core.files import Within, atomic, digest_of
from foldwise.core.records import Record
from foldwise.data.competition import Competition
from foldwise.data.folds.table import FoldTable

DEAL = "deal.json"


class FoldsRecord(Record):
    digests: dict[str, str]
    """Of each file beside it, by name."""


@dataclass(frozen=True)
class FoldsFolder:
    path: Path
    table = Within("folds.csv")
    duplicates = Within("duplicates.csv")
    deal = Within(DEAL)
    _arrays = Within("arrays.npz")
    _record = Within("folds.json")

    def load(self) -> tuple[FoldTable, np.ndarray] | None:
        """The folds and the pairs of duplicates, or None if a file is missing or has changed."""
        if not self._is_intact():
            return None
        with np.load(self._arrays) as arrays:
            table = FoldTable(self.table, arrays["folds"], arrays["groups"], arrays["allowed"])
            return table, arrays["pairs"]

    def is_unrecorded(self) -> bool:
        """Whether it holds folds and does not say how they were made."""
        return not self.deal.is_file() and self._is_intact()

    def save(self, competition: Competition, table: FoldTable, pairs: np.ndarray) -> None:
        self._keep_edits()
        with atomic(self._arrays) as temporary, temporary.open("wb") as file:
            np.savez(file, folds=table.folds, groups=table.groups, allowed=table.allowed, pairs=pairs)
        rows = pd.DataFrame({"id": competition.ids[competition.train], "fold": table.folds})
        with atomic(self.table) as temporary:
            rows.to_csv(temporary, index=False, header=[competition.task.id, "fold"])
        FoldsRecord(digests=self._digests()).save(self._record)

    def _is_intact(self) -> bool:
        record = FoldsRecord.find(self._record)
        return record is not None and record.digests == self._digests()

    def _keep_edits(self) -> None:
        record, now = FoldsRecord.find(self._record), self._digests().get(self.table.name)
        if record and now and now != record.digests.get(self.table.name):
            kept = self.table.replace(self.path / f"edited-{now[:8]}.csv")
            console.warn(f"{self.table} had been changed. To use that version, set folds.file={kept}.")

    def _digests(self) -> dict[str, str]:
        files = filter(Path.is_file, (self.table, self._arrays))
        return {file.name: digest_of(file) for file in files}
