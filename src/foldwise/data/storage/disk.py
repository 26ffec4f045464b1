"""Files on this machine."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Literal

from foldwise.data.storage.store import FileInfo, is_hidden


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

    def info(self, path: str) -> FileInfo:
        return _info(Path(path).stat())

    def open(self, path: str) -> IO[bytes]:
        return Path(path).open("rb")


def _info(status: os.stat_result) -> FileInfo:
    return FileInfo(status.st_size, str(status.st_mtime_ns))
