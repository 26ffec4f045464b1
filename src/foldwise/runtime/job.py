"""What a parent hands to the child process that does the work. Nothing here imports torch."""

from dataclasses import dataclass, field
from pathlib import Path

from foldwise.artifacts.runs import Fit, RunFolder
from foldwise.config import Config
from foldwise.data.competition import Competition
from foldwise.data.folds import FoldTable
from foldwise.data.shards import ShardSet


@dataclass(frozen=True)
class Sources:
    """What a fit takes from earlier runs."""

    start: Path | None = None
    """The checkpoint that gives the first weights."""
    teachers: tuple[Path, ...] = ()
    """Test predictions to learn from, by models that never saw the fit's fold."""


@dataclass(frozen=True)
class Job:
    config: Config
    competition: Competition
    folds: FoldTable
    shards: ShardSet
    sources: dict[Fit, Sources] = field(default_factory=dict)
    deadline: float | None = None
    """When to stop and save, as a `time.time()`."""
    feeds: int = 1
    """How many processes on this machine have a loader."""

    @property
    def run(self) -> RunFolder:
        return RunFolder.of(self.config)
