"""Writes that a kill, a full disk or a second command cannot leave half done."""

import errno
import hashlib
import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from foldwise.core import console, host, notebook_disks
from foldwise.core.errors import FoldwiseError


@dataclass(frozen=True)
class Within:
    """Declares a file of a folder: `log = Within("train.log")`, in a class that has a `path`."""

    name: str

    def __get__(self, folder: Any, _: object = None) -> Path:
        return folder.path / self.name


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary name to write to. It becomes `path` only if the block succeeds."""
    temporary = path.with_name(f".{path.name}.{os.getpid()}.partial")
    with explained_disk_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            temporary.replace(path)
        finally:
            if temporary.exists():
                temporary.unlink()


def write_text(path: Path, text: str) -> None:
    with atomic(path) as temporary:
        temporary.write_text(text, encoding="utf-8")


@contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Be the only writer of `folder`. The system frees the lock when its holder dies, however it dies."""
    with explained_disk_errors(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / ".lock", thread_local=False)
        try:
            lock.acquire(timeout=0)
        except Timeout:
            if not wait:
                raise FoldwiseError(
                    f"{folder} is being written by another foldwise command.",
                    "Wait for that command to end, or stop it and run this one again.",
                ) from None
            console.say(f"Waiting for another foldwise command that is writing {folder}.")
            lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def explained_disk_errors(path: Path) -> Iterator[None]:
    """Turn a full or read-only disk under `path` into a message."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise FoldwiseError(
                f"{path}: the disk is full. Everything that was finished is kept.",
                "Free some space or point paths.data at a larger disk, then run the same command again.",
            ) from error
        if error.errno in (errno.EROFS, errno.EACCES, errno.ENOTDIR, errno.EEXIST):
            raise FoldwiseError(
                f"{error.filename or path}: {error.strerror}.",
                "Point paths.data and paths.submissions at folders that you can write to.",
            ) from error
        raise


def free_bytes(path: Path) -> int:
    """Free space on the disk that holds `path`, or that will once it is made."""
    absolute = path.absolute()
    free = shutil.disk_usage(next(p for p in (absolute, *absolute.parents) if p.exists())).free
    return min(free, notebook_disks.room(absolute)) if host.on_kaggle() else free


def require_space(path: Path, needed: int, what: str) -> None:
    if (free := free_bytes(path)) < needed:
        raise FoldwiseError(
            f"{path}: {console.size(needed)} is needed for {what}, and {console.size(free)} is free.",
            "Free some space, or point paths.data at a larger disk.",
        )
