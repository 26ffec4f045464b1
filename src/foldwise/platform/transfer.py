"""Moving large files to and from Kaggle's storage."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import requests
from urllib3.exceptions import HTTPError as Urllib3Error

from foldwise.core import console
from foldwise.core.files import explained_disk_errors, require_space
from foldwise.core.records import key_of
from foldwise.platform.client import Kaggle, translated_errors
from foldwise.platform.patience import Damaged, Hiccup, persist

_CHUNK = 1 << 16


def fetch(
    kaggle: Kaggle,
    start: Callable[[], requests.Response],
    path: Path,
    verify: Callable[[Path], None] = lambda _: None,
) -> None:
    """Download what `start` opens, going on from any earlier attempt. `path` appears only once verified."""
    damaged_before = False

    def attempt() -> None:
        nonlocal damaged_before
        partial, whole = _receive(kaggle, start, path)
        try:
            verify(partial)
        except Damaged as damage:
            if not whole and _starts_like_a_zip(partial):
                raise Hiccup(f"The download of {path.name} ended early.") from None
            partial.unlink()
            # One more try is worth it. A third copy of a large archive is not.
            damage.pause, damaged_before = float("inf") if damaged_before else None, True
            raise
        partial.replace(path)

    with explained_disk_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        persist(attempt)


def open_url(kaggle: Kaggle, url: str, headers: dict[str, str] | None = None) -> requests.Response:
    with translated_errors():
        response = kaggle.storage.get(url, headers=headers, stream=True)
        response.raise_for_status()
    return response


def put(kaggle: Kaggle, url: str, path: Path) -> None:
    """Upload a file, once."""
    with (
        path.open("rb") as file,
        console.progress(f"Uploading {path.name}", _size(path), unit="bytes") as bar,
    ):
        with translated_errors():
            response = kaggle.storage.put(url, data=_Counted(file, bar))
            response.raise_for_status()
        if response.status_code not in (200, 201):
            raise Hiccup(f"Kaggle's storage kept only part of {path.name} ({response.status_code}).")


def _starts_like_a_zip(partial: Path) -> bool:
    with partial.open("rb") as file:
        return file.read(2) == b"PK"


def _receive(kaggle: Kaggle, start: Callable[[], requests.Response], path: Path) -> tuple[Path, bool]:
    """The partial file, and whether the server's own count says that it is whole."""
    response = start()
    try:
        total = int(response.headers.get("Content-Length", 0))
        partial = _partial_file(path, response)
        have = _size(partial)
        if have and have == total:
            return partial, True
        require_space(path, total - have, path.name)
        if have:
            response, have = _resume(kaggle, response, have)
        _append(response, partial, have, total or have, f"Downloading {path.name}")
    finally:
        response.close()
    return partial, bool(total)


def _partial_file(path: Path, response: requests.Response) -> Path:
    """Named after the file's version, so that the start of an old one is never joined to the end of a new."""
    if "html" in response.headers.get("Content-Type", "") and path.suffix != ".html":
        raise Damaged(f"A web page came in place of {path.name}: a login or proxy page, perhaps.")
    version = response.headers.get("ETag") or response.headers.get("Last-Modified")
    partial = path.with_name(
        f".{path.name}.{key_of(version or response.headers.get('Content-Length'))}.partial"
    )
    for other in path.parent.iterdir():
        if other != partial and other.name.rsplit(".", 2)[::2] == [f".{path.name}", "partial"]:
            other.unlink()
    return partial


def _resume(kaggle: Kaggle, whole: requests.Response, have: int) -> tuple[requests.Response, int]:
    """The rest of the file and where it starts, or all of it from a server that cannot skip ahead."""
    with translated_errors():
        rest = kaggle.storage.get(whole.url, headers={"Range": f"bytes={have}-"}, stream=True)
        if rest.status_code == 429 or rest.status_code >= 500:
            rest.raise_for_status()
    if rest.status_code == 206 and rest.headers.get("Content-Range", "").startswith(f"bytes {have}-"):
        console.say(f"Resuming after {console.size(have)}.")
        whole.close()
        return rest, have
    rest.close()
    return whole, 0


def _append(response: requests.Response, partial: Path, have: int, total: int, title: str) -> None:
    before = _size(partial)
    with partial.open("ab") as file, console.progress(title, total, unit="bytes") as advance:
        file.truncate(have)
        advance(have)
        try:
            # Unlike iter_content, read1 hands over what arrived before a cut.
            while chunk := response.raw.read1(_CHUNK, decode_content=True):
                file.write(chunk)
                advance(len(chunk))
        except Urllib3Error:
            file.flush()
            reached = _size(partial)
            raise Hiccup(
                f"The download was cut or stalled after {console.size(reached)}.", progressed=reached > before
            ) from None


def _size(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


class _Counted:
    """A file that reports how much has been read."""

    def __init__(self, file: BinaryIO, advance: Callable[[int], None]) -> None:
        self._file, self._advance = file, advance

    def __len__(self) -> int:
        return os.fstat(self._file.fileno()).st_size

    def read(self, size: int = -1) -> bytes:
        self._advance(len(chunk := self._file.read(size)))
        return chunk
