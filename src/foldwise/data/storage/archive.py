"""Files inside a zip, read in place."""

import posixpath
import weakref
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from typing import IO, Literal

from foldwise.core.errors import InputError
from foldwise.data.storage.filesystem import FileInfo, UnreadableFile, is_hidden

_UTF8_FLAG = 0x800


class Archive:
    def __init__(self, file: IO[bytes], name: str) -> None:
        self._name = name
        weakref.finalize(self, file.close)
        try:
            self._zip = zipfile.ZipFile(file)
        except zipfile.BadZipFile as error:
            raise InputError(
                f"{name} is not a whole zip file: it is cut short, damaged, or something else.",
                "Download it again.",
            ) from error
        self._members: dict[str, zipfile.ZipInfo] = {}
        self._folders: dict[str, set[str]] = {"": set()}
        for member in self._zip.infolist():
            self._add(member)

    def _add(self, member: zipfile.ZipInfo) -> None:
        path = _name(member).replace("\\", "/").removeprefix("./").lstrip("/")
        if member.is_dir() or any(map(is_hidden, path.split("/"))):
            return
        self._members[path] = member
        while path:
            path, name = posixpath.split(path)
            self._folders.setdefault(path, set()).add(name)

    def _inside(self, path: str) -> str:
        """Zipping a folder puts everything one level down. Paths work with and without that level."""
        top = self._folders[""]
        if len(top) == 1 and (wrapped := posixpath.join(*top, path).rstrip("/")):
            return wrapped if wrapped in self._folders or (path and wrapped in self._members) else path
        return path

    def _member(self, path: str) -> zipfile.ZipInfo:
        if member := self._members.get(self._inside(path)):
            return member
        raise FileNotFoundError(path)

    def kind(self, path: str) -> Literal["file", "folder"] | None:
        path = self._inside(path)
        return "folder" if path in self._folders else "file" if path in self._members else None

    def names(self, path: str) -> list[str]:
        return list(self._folders[self._inside(path)])

    def walk(self, path: str) -> Iterator[tuple[str, FileInfo]]:
        prefix = posixpath.join(self._inside(path), "")
        for name, member in self._members.items():
            if name.startswith(prefix):
                yield name.removeprefix(prefix), _info(member)

    def info(self, path: str) -> FileInfo:
        return _info(self._member(path))

    def open(self, path: str) -> IO[bytes]:
        member = self._member(path)
        try:
            return self._zip.open(member)
        except RuntimeError as error:  # A password, or a compression that Python lacks.
            cause = "it has a password" if member.flag_bits & 1 else "its compression is not supported"
            raise UnreadableFile(f"{self._name}/{path}", f"{cause}; unpack the zip first") from error


def _name(member: zipfile.ZipInfo) -> str:
    """macOS and Linux write UTF-8 names without the flag that says so, and Python then reads DOS's."""
    if not member.flag_bits & _UTF8_FLAG:
        with suppress(UnicodeError):
            return member.filename.encode("cp437").decode()
    return member.filename


def _info(member: zipfile.ZipInfo) -> FileInfo:
    return FileInfo(member.file_size, str(member.CRC))
