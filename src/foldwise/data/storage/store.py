"""What a folder, a zip file and a URL have in common."""

from collections.abc import Iterator
from typing import IO, Literal, NamedTuple, Protocol

from foldwise.core.errors import InputError


class FileInfo(NamedTuple):
    size: int
    stamp: str
    """Changes when the content does: a time, a checksum or an ETag. Copies need not share it."""


class UnreadableFile(InputError):
    """One file is missing, forbidden or damaged. A failing network is not this: others may go on."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"{name}: {cause}.", "Check the path, or fetch the file again.")
        self.args = (name, cause)  # What pickle hands back to __init__.
        self.cause = cause


class Store(Protocol):
    def kind(self, path: str) -> Literal["file", "folder"] | None: ...

    def names(self, path: str) -> list[str]: ...

    def walk(self, path: str) -> Iterator[tuple[str, FileInfo]]:
        """Every visible file under the folder `path`, by its path from there."""

    def info(self, path: str) -> FileInfo: ...

    def open(self, path: str) -> IO[bytes]:
        """For reading from the start. Seeking may be slow or impossible."""


def is_hidden(name: str) -> bool:
    """Finder's ._ twins and Jupyter's checkpoints look like images, and are not."""
    return name.startswith(".") or name == "__MACOSX"
