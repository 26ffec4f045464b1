"""What an audit leaves in its folder: a record, three tables and a page."""

from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel

from foldwise.core.files import Within
from foldwise.core.records import Record


@dataclass(frozen=True)
class AuditFolder:
    path: Path

    record = Within("audit.json")
    """Written last. Its format is that of the tables too."""
    suspects = Within("suspects.csv")
    copies = Within("copies.csv")
    likeness = Within("likeness.csv")
    page = Within("audit.html")

    def all_audits(self) -> list["AuditFolder"]:
        return [AuditFolder(path.parent) for path in sorted(self.path.parent.glob(f"*/{self.record.name}"))]


class Picture(BaseModel, frozen=True):
    source: str
    """A data URL."""
    id: str
    caption: str
    remark: str = ""


class Finding(BaseModel, frozen=True):
    """The answer to one of the audit's questions, in words and pictures."""

    sentences: list[str]
    pictures: dict[str, list[Picture]] = {}
    """By their heading."""


class AuditRecord(Record):
    time: datetime
    tables: str
    """The key of the tables that were audited."""
    images: str | None
    """That of the images."""
    backbone: str
    labels: Finding
    copies: Finding
    shift: Finding
