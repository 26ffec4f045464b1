"""Moving large files to and from Kaggle's storage."""

import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

import requests
from urllib3.exceptions import HTTPError as Urllib3Error

from foldwise.core import console
from foldwise.core.errors import FoldwiseError
from foldwise.core.files import explained_disk_errors, require_space
from foldwise.core.records import key_of
from foldwise.kaggle.client import Kaggle, translated_errors
from foldwise.kaggle.retry import Damaged, TransientError, retry

_CHUNK = 1 << 16


def fetch(
    kaggle: Kaggle,
    start: Callable[[], requests.Response],
    path: Path,
    verify: Callable[[Path], None] = lambda _: None,
    estimate: Callable[[], int] = lambda: 0,
) -> None:
    """Download what `start` opens, going on from any earlier attempt. `path` appears only once verified.

    `estimate` gives the size to find room for, if the server does not.
    """
    bad_copies = 0

    def attempt() -> None:
        nonlocal bad_copies
        try:
            with start() as response:
                partial, is_counted = _receive(kaggle, response, path, estimate)
            _verify_or_discard(partial, is_counted, verify)
        except Damaged as damage:
            # A second copy is worth a try. A third one of a large archive is not.
            if (bad_copies := bad_copies + 1) > 1:
                raise FoldwiseError(f"{damage.problem} It was not kept.", damage.remedy) from None
            raise
        partial.replace(path)

    with explained_disk_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        retry(attempt)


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
            raise TransientError(f"Kaggle's storage kept only part of {path.name} ({response.status_code}).")


def _verify_or_discard(partial: Path, is_counted: bool, verify: Callable[[Path], None]) -> None:
    try:
        verify(partial)
    except Damaged:
        with partial.open("rb") as file:
            lacks_its_end = file.read(2) == b"PK" and not zipfile.is_zipfile(file)
        # With no length to compare, a cut looks like the end of the file.
        if lacks_its_end and not is_counted:
            raise TransientError(f"The download ended early, after {console.size(_size(partial))}.") from None
        partial.unlink()
        raise


def _receive(
    kaggle: Kaggle, response: requests.Response, path: Path, estimate: Callable[[], int]
) -> tuple[Path, bool]:
    """The partial file, and whether the server said how long it should be."""
    length = int(response.headers.get("Content-Length", 0))
    partial = _partial_file(path, response)
    have = _size(partial)
    if not have or have != length:
        total = length or estimate()
        require_space(path, total - have, path.name)
        rest, have = _resume(kaggle, response, have) if have else (response, 0)
        with rest:
            _append(rest, partial, have, total, f"Downloading {path.name}")
    return partial, bool(length)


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
            raise TransientError(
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
