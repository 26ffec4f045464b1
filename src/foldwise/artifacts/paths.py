"""Where everything under paths.data and paths.submissions goes."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

from foldwise.artifacts.audits import AuditFolder
from foldwise.artifacts.runs import RunFolder


class BlendFiles(NamedTuple):
    submission: Path
    record: Path
    oof: Path
    """The blend's nested out-of-fold predictions."""


@dataclass(frozen=True)
class Paths:
    data: Path
    submissions: Path

    @property
    def cache(self) -> Path:
        """Whatever is here can be deleted."""
        return self.data / "cache"

    @property
    def wheels(self) -> Path:
        return self.cache / "wheels"

    @property
    def shards(self) -> Path:
        return self.data / "shards"

    @property
    def ledger(self) -> Path:
        return self.submissions / "ledger.json"

    @property
    def selftest(self) -> Path:
        return self.data / "reports" / "selftest.md"

    def raw(self, name: str) -> Path:
        return self.data / "raw" / name

    def folds(self, key: str) -> Path:
        return self.data / "folds" / key

    def plugin(self, key: str) -> Path:
        """A plug-in that was defined in a notebook."""
        return self.data / "plugins" / key / "notebook.py"

    def run(self, name: str) -> RunFolder:
        return RunFolder(self.data / "runs" / name)

    def sweep(self, name: str) -> Path:
        """Its trials' configs."""
        return self.data / "sweeps" / name

    def blend(self, name: str) -> BlendFiles:
        submission, record = (self.submissions / f"{name}.{suffix}" for suffix in ("csv", "json"))
        return BlendFiles(submission, record, self.data / "blends" / name / "oof.csv")

    def audit(self, name: str) -> AuditFolder:
        return AuditFolder(self.data / "audits" / name)

    def auto(self, name: str) -> Path:
        """The plan, and the configs that it wrote."""
        return self.data / "auto" / name

    def bundle(self, name: str) -> Path:
        return self.data / "bundles" / name

    def rehearsal(self, name: str) -> Path:
        return self.data / "rehearsals" / f"{name}.csv"

    def report(self, name: str) -> Path:
        return self.data / "reports" / f"{name}.html"

    def notebook(self, name: str, purpose: Literal["train", "inference"]) -> Path:
        """What was pushed to Kaggle, and what has come back."""
        return self.data / "kaggle" / name / purpose
