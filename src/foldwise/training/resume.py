"""Unfinished work on disk. The two newest states are kept, each with its checksum in its name."""

import copy
import errno
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from foldwise.artifacts.runs import Epoch
from foldwise.core import console
from foldwise.core.files import atomic, digest_of
from foldwise.core.records import Record
from foldwise.modeling.backbone import Weights
from foldwise.training.history import Scored

_KEPT = 2
_WORTH_A_THREAD = 8 << 20
"""Bytes. A smaller state is on the disk within moments."""


class Position(Record):
    """Where a fit stands. Its format is the format of the whole saved state."""

    step: int = 0
    """Batches done in the current epoch."""
    loss_sum: float = 0.0
    seconds: dict[str, float] = {}  # noqa: RUF012
    """What the current epoch has spent on data, compiles and steps."""
    history: list[Epoch] = []  # noqa: RUF012


@dataclass(frozen=True)
class Saved:
    position: Position
    state: dict[str, Any]
    best: Weights | None
    """The weights of the best epoch so far, if those are the ones to keep."""


class Checkpointer(AbstractContextManager["Checkpointer"]):
    """Writes a state while training goes on. A failure is raised by the next call, or on leaving."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._thread = folder, ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None
        self._written: list[Epoch] = []

    def __exit__(self, *_: object) -> None:
        with self._thread:
            self.wait()

    def save(self, position: Position, state: dict[str, Any], scored: Callable[[], Scored]) -> None:
        """`scored` gives the history and the best weights, and may take a while to."""
        self.wait()
        if sum(leaf.nbytes for leaf in tree_leaves(state) if isinstance(leaf, Tensor)) < _WORTH_A_THREAD:
            self._write(position, state, scored)
            return
        with torch.no_grad():  # The next step changes the state in place.
            state = tree_map(lambda x: x.clone() if isinstance(x, Tensor) else copy.deepcopy(x), state)
        self._writing = self._thread.submit(self._write, position, state, scored)

    def written(self) -> list[Epoch]:
        """The history in the newest state that it has put on the disk. This does not wait."""
        if self._writing and self._writing.done():
            self.wait()
        return self._written

    def wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()

    def _write(self, position: Position, state: dict[str, Any], scored: Callable[[], Scored]) -> None:
        epochs, best = scored()
        save_state(self._folder, Saved(position.model_copy(update={"history": epochs}), state, best))
        self._written = epochs


def save_state(folder: Path, saved: Saved) -> None:
    position = saved.position
    newest = folder / "newest"
    with atomic(newest) as temporary, temporary.open("wb") as file:
        try:
            torch.save({"position": position.dumps(), "learner": saved.state, "best": saved.best}, file)
        except RuntimeError as error:  # Closing its archive, torch hides the OSError of a failed write.
            raise error.__context__ or OSError(errno.EIO, str(error)) from error
    where = f"epoch{len(position.history):05}-step{position.step:08}"
    newest.replace(folder / f"{where}-{digest_of(newest)[:16]}.pt")
    for old in _states(folder)[_KEPT:]:
        old.unlink()


def load_state(folder: Path) -> Saved | None:
    """The newest state that is whole. A damaged one is set aside, and said so."""
    for leftover in folder.glob(".*.partial"):
        leftover.unlink()
    for path in _states(folder):
        if path.stem.endswith(digest_of(path)[:16]):
            fields = torch.load(path, weights_only=True)
            return Saved(Position.loads(fields["position"], path), fields["learner"], fields["best"])
        path.replace(path.with_suffix(".damaged"))
        then = "the one before it" if _states(folder) else "the start"
        console.warn(f"{path} is damaged. Going back to {then}.")
    return None


def _states(folder: Path) -> list[Path]:
    return sorted(folder.glob("epoch*.pt"), reverse=True)
