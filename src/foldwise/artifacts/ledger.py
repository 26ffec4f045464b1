"""submissions/ledger.json: what was sent to Kaggle, and what it scored there and at home."""

from datetime import datetime
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from foldwise.core.files import locked
from foldwise.core.records import Record


class Entry(BaseModel, frozen=True):
    name: str
    competition: str
    time: datetime
    status: Literal["sending", "pending", "complete", "error"]
    """"sending" is written before the request, and stays if its answer is lost."""
    cv_score: float | None = None
    public_score: float | None = None
    private_score: float | None = None
    metric: str | None = None
    config_key: str | None = None
    """The run's key, as in its run.json; for a blend of several members, the blend's."""
    digest: str
    """Of what was sent: the CSV file, or the bundle."""
    tag: str
    """Unique to this entry. It ends the description on Kaggle, so the submission can be found there."""
    message: str = ""
    ref: int | None = None
    """Kaggle's number for the submission."""
    notebook: str | None = None
    """OWNER/SLUG/VERSION, for a code competition."""
    error: str | None = None


class Ledger(Record):
    entries: list[Entry]


def read_ledger(path: Path) -> list[Entry]:
    """Every submission, oldest first."""
    ledger = Ledger.find(path)
    return ledger.entries if ledger else []


def note(path: Path, entry: Entry) -> Entry:
    """Add `entry`, or replace the one with its tag."""
    with locked(path.parent):
        entries = {known.tag: known for known in read_ledger(path)} | {entry.tag: entry}
        Ledger(entries=list(entries.values())).save(path)
    return entry


def strike(path: Path, entry: Entry) -> None:
    """Remove an entry that Kaggle never took."""
    with locked(path.parent):
        Ledger(entries=[e for e in read_ledger(path) if e.tag != entry.tag]).save(path)
