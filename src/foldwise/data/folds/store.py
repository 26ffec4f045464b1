"""Folds on disk: folds.csv for people, arrays.npz for foldwise, and folds.json, written last."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.core import console
from foldwise.core.files import atomic
from foldwise.core.records import Record
from foldwise.data.competition import Competition
from foldwise.data.folds.table import FoldTable


class FoldsRecord(Record):
    digests: dict[str, str]
    """Of each file beside it, by name."""


@dataclass(frozen=True)
class FoldsFolder:
    path: Path

    @property
    def table(self) -> Path:
        return self.path / "folds.csv"

    @property
    def duplicates(self) -> Path:
        return self.path / "duplicates.csv"

    @property
    def _arrays(self) -> Path:
        return self.path / "arrays.npz"

    @property
    def _record(self) -> Path:
        return self.path / "folds.json"

    def load(self) -> tuple[FoldTable, np.ndarray] | None:
        """The folds and the pairs of duplicates, or None if a file is missing or has changed."""
        if FoldsRecord.find(self._record) != self._describe():
            return None
        with np.load(self._arrays) as arrays:
            return FoldTable(self.table, arrays["folds"], arrays["groups"], arrays["allowed"]), arrays[
                "pairs"
            ]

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
        return FoldsRecord(
            digests={file.name: hashlib.sha256(file.read_bytes()).hexdigest() for file in files}
        )
