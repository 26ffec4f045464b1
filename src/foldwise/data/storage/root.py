"""Paths under a root, wherever that is, with failures explained."""

from __future__ import annotations

import builtins
import os
import posixpath
import re
import threading
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

from foldwise.core import signed_urls
from foldwise.core.errors import FoldwiseError, InputError
from foldwise.data.storage.archive import Archive
from foldwise.data.storage.filesystem import Disk, FileInfo, FileSystem, UnreadableFile, as_text, is_hidden

_ZIP = re.compile(r"\.zip(?=/|$)", re.IGNORECASE)
_opening = threading.Lock()


class Root:
    """A zip file counts as a folder, at the root or below it. An absolute path or a URL stands alone."""

    def __init__(self, root: str) -> None:
        self.root = _tidy(str(root))
        self._systems: dict[str, FileSystem] = {}

    def __reduce__(self) -> tuple[type[Root], tuple[str]]:
        return Root, (self.root,)

    def show(self, path: str = "") -> str:
        if "://" in path or path.startswith(("/", "~/")):
            return _tidy(path)
        return _tidy(f"{self.root}/{path}")

    def is_remote(self, path: str = "") -> bool:
        return "://" in self.show(path)

    def exists(self, path: str = "") -> bool:
        with self._at(path) as (system, inner):
            return system.kind(inner) is not None

    def is_dir(self, path: str = "") -> bool:
        with self._at(path) as (system, inner):
            return system.kind(inner) == "folder"

    def list(self, path: str = "") -> builtins.list[str]:
        """The names in a folder, sorted, without hidden ones. Empty if there is no such folder."""
        with self._at(path) as (system, inner):
            names = system.names(inner) if system.kind(inner) == "folder" else []
        return sorted(name for name in names if name and not is_hidden(name))

    def walk(self, path: str = "") -> dict[str, FileInfo]:
        """The files under a folder at any depth, sorted, by their path from it."""
        with self._at(path) as (system, inner):
            return dict(sorted(system.walk(inner))) if system.kind(inner) == "folder" else {}

    def files(self, path: str = "") -> dict[str, int]:
        """`walk`, with sizes only."""
        return {name: info.size for name, info in self.walk(path).items()}

    def info(self, path: str) -> FileInfo:
        with self._at(path) as (system, inner):
            return system.info(inner)

    def read(self, path: str, limit: int = -1) -> bytes:
        """A file's content, or its first `limit` bytes."""
        with self._at(path, enter=False) as (system, inner):
            if hasattr(system, "read"):
                return system.read(inner, limit)
            with system.open(inner) as file:
                return file.read(limit)

    def chunks(self, path: str, size: int = 1 << 22) -> Iterator[bytes]:
        """The content of a file that may be too large for memory."""
        with self._at(path) as (system, inner), system.open(inner) as file:
            yield from iter(lambda: file.read(size), b"")

    def on_disk(self, path: str) -> Path | None:
        """The file itself, unless it is remote or in a zip."""
        with self._at(path) as (system, inner):
            return Path(inner) if isinstance(system, Disk) else None

    def broken_link(self, path: str) -> str | None:
        """Words for a link that leads nowhere, or None if `path` is anything else."""
        if (link := self.on_disk(path)) and link.is_symlink() and not link.exists():
            return as_text(f"{link} is a link to {link.readlink()}, which does not exist")
        return None

    @contextmanager
    def _at(self, path: str, *, enter: bool = True) -> Iterator[tuple[FileSystem, str]]:
        location = self.show(path)
        try:
            yield self._resolve(location, enter)
        except FoldwiseError:
            raise
        except FileNotFoundError:
            raise UnreadableFile(location, "there is no such file") from None
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise UnreadableFile(location, "its data in the zip is damaged") from error
        except Exception as error:
            if "://" in location:  # Every fsspec back end has exceptions of its own.
                cause = signed_urls.without_queries(str(error)) or type(error).__name__
                raise InputError(
                    f"{location} could not be read: {cause}",
                    "Check the URL, the network and your credentials, then run the same command again. "
                    "A signed link expires and is never stored, so give a fresh one.",
                ) from None
            if isinstance(error, OSError):
                raise UnreadableFile(error.filename or location, str(error.strerror).lower()) from error
            raise

    def _resolve(self, location: str, enter: bool) -> tuple[FileSystem, str]:
        outer = self._outer(location)
        for match in _ZIP.finditer(location):
            archive, inner = location[: match.end()], location[match.end() + 1 :]
            if not (inner or enter):
                break
            with _opening:  # Or each of many threads would read a directory of a million entries.
                if archive not in self._systems and outer.kind(_unchained(archive)) == "file":
                    version = outer.info(_unchained(archive))
                    self._systems[archive] = _archive(archive, version, os.getpid())
            if archive in self._systems:
                return self._systems[archive], inner
        return outer, _unchained(location)

    def _outer(self, location: str) -> FileSystem:
        site = "/".join(location.split("/")[:3]) + "/" if "://" in location else ""
        if site not in self._systems:
            self._systems[site] = _connect(location)
        return self._systems[site]


def close_archives() -> None:
    """Free the zip directories that are kept between Roots: hundreds of bytes for every file in them."""
    _archive.cache_clear()


@lru_cache(maxsize=4)
def _archive(location: str, version: FileInfo, process: int) -> Archive:
    """Cached by `version`, so that a replaced file is read anew, and by `process`: forks share offsets."""
    system = _connect(location)
    return Archive(getattr(system, "open_seekable", system.open)(_unchained(location)), location)


def _connect(location: str) -> FileSystem:
    if "://" not in location:
        return Disk()
    from foldwise.data.storage.remote import Bucket, Website

    return Website(location) if location.startswith(("http://", "https://")) else Bucket(location)


def _unchained(location: str) -> str:
    """In simplecache::gs://bucket, the first part chooses the file system and is no part of the path."""
    return re.sub(r"^(\w+::)+(?=\w+://)", "", location)


def _tidy(location: str) -> str:
    scheme, separator, rest = signed_urls.unsigned(location).removeprefix("file://").partition("://")
    if separator:
        return f"{scheme}://{posixpath.normpath(rest)}"
    return posixpath.normpath(posixpath.expanduser(scheme))
