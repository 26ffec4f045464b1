"""What a folder, a zip file and a URL have in common, and the first of them: files on this machine."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Literal, NamedTuple, Protocol

from foldwise.core.errors import InputError

_NOT_UTF8 = re.compile("[\udc80-\udcff]+")


class FileInfo(NamedTuple):
    size: int
    """-1 for a link that leads nowhere."""
    stamp: str
    """Changes when the content does: a time, a checksum or an ETag. Copies need not share it."""


class UnreadableFile(InputError):
    """One file is missing, forbidden or damaged. A failing network is not this: others may go on."""

    def __init__(self, name: str, cause: str) -> None:
        super().__init__(f"{name}: {cause}.", "Check the path, or fetch the file again.")
        self.args = (name, cause)  # What pickle hands back to __init__.
        self.cause = cause


class FileSystem(Protocol):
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


def as_text(name: str) -> str:
    """A name that can be printed and stored. Parts of it that are not UTF-8 are read as Windows-1252."""
    return _NOT_UTF8.sub(lambda found: os.fsencode(found[0]).decode("cp1252", "backslashreplace"), name)


class Disk:
    def kind(self, path: str) -> Literal["file", "folder"] | None:
        return "folder" if Path(path).is_dir() else "file" if Path(path).exists() else None

    def names(self, path: str) -> list[str]:
        return [entry.name for entry in Path(path).iterdir()]

    def walk(self, path: str, above: tuple[Path, ...] = ()) -> Iterator[tuple[str, FileInfo]]:
        if (real := Path(path).resolve()) in above:  # A link back to a folder that holds it.
            return
        with os.scandir(path) as entries:
            for entry in entries:
                if is_hidden(entry.name):
                    continue
                if entry.is_file():
                    yield entry.name, _info(entry.stat())
                elif entry.is_dir():
                    for name, info in self.walk(entry.path, (*above, real)):
                        yield f"{entry.name}/{name}", info
                elif entry.is_symlink():
                    yield entry.name, FileInfo(-1, "")

    def info(self, path: str) -> FileInfo:
        return _info(Path(path).stat())

    def open(self, path: str) -> IO[bytes]:
        return Path(path).open("rb")


def _info(status: os.stat_result) -> FileInfo:
    # unzip, rsync and cp -p set the time of modification. Nothing can set the other two.
    return FileInfo(status.st_size, f"{status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}")
