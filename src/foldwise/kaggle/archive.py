"""A competition's zip: verified before it is trusted, and unpacked only as far as it is needed."""

import re
import stat
import zipfile
import zlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path, PurePosixPath, PureWindowsPath

from foldwise.core import console
from foldwise.core.errors import Damaged, FoldwiseError, some
from foldwise.core.files import explained_disk_errors

_TABLES = (".csv", ".tsv", ".json", ".txt")
_CHUNK = 1 << 20


def verify(path: Path) -> None:
    """Read every member, which checks it against its checksum."""
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
            with console.progress("Verifying", sum(m.file_size for m in members), unit="bytes") as advance:
                for member in members:
                    with archive.open(member) as file:
                        while chunk := file.read(_CHUNK):
                            advance(len(chunk))
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, ValueError, RuntimeError) as error:
        with path.open("rb") as file:
            is_page = file.read(512).lstrip().startswith(b"<")
        page = "A web page came in place of the archive: a login or proxy page, perhaps."
        raise Damaged(page if is_page else f"The archive is corrupt ({error}).") from None


def missing_members(path: Path, folder: Path, wanted: Sequence[str]) -> list[zipfile.ZipInfo]:
    """The tables, and the files under `wanted`, that `folder` lacks or holds only the start of."""
    missing, edited = [], []
    with zipfile.ZipFile(path) as archive:
        for member in archive.infolist():
            name, file = member.filename, folder / member.filename
            if not is_inside(name) or stat.S_ISLNK(member.external_attr >> 16):
                raise FoldwiseError(
                    f'{path}: the member "{name}" would land outside {folder}. Nothing was unpacked.',
                    "Delete the archive and do not trust its source.",
                )
            if member.is_dir() or not is_wanted(name, wanted) or _size(file) == member.file_size:
                continue
            if file.is_file() and not _is_start_of(file, archive, member):
                edited.append(name)
            else:
                missing.append(member)
    if edited:
        console.warn(f"Kept in {folder}, unlike the archive's: {some(edited)}. Delete one to get it anew.")
    return missing


def is_wanted(name: str, wanted: Sequence[str]) -> bool:
    """Whether a file is a table or lies under one of the `wanted` paths, which may lead into a zip."""
    return _is_table(name) or covers([re.sub(r"(?<=\.zip)/.*", "", path) for path in wanted], name)


def unpack(path: Path, members: Sequence[zipfile.ZipInfo], folder: Path) -> None:
    total = sum(member.file_size for member in members)
    progress = console.progress("Unpacking", total, unit="bytes")
    with explained_disk_errors(folder), zipfile.ZipFile(path) as archive, progress as advance:
        for member in members:
            archive.extract(member, folder)
            advance(member.file_size)


def is_inside(name: str) -> bool:
    """Whether a name from outside stays under the folder that it is joined to, on any system."""
    path = PureWindowsPath(name)
    return bool(path.parts) and not path.anchor and ".." not in path.parts


def covers(folders: Sequence[str], name: str) -> bool:
    """Whether `name` is one of `folders` or lies under one. "." covers everything."""
    return any(PurePosixPath(name).is_relative_to(folder) for folder in folders)


def _is_table(name: str) -> bool:
    """At the top, or for a CSV file one folder down, since some archives wrap everything in a folder."""
    return name.count("/") <= name.lower().endswith(".csv") and name.lower().endswith(_TABLES)


def _is_start_of(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bool:
    with path.open("rb") as file, archive.open(member) as whole:
        return all(chunk == whole.read(len(chunk)) for chunk in iter(partial(file.read, _CHUNK), b""))


def _size(path: Path) -> int | None:
    return path.stat().st_size if path.is_file() else None
