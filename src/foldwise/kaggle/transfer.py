"""Moving large files to and from Kaggle's storage."""

import io
import re
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import requests
from urllib3.exceptions import HTTPError as Urllib3Error

from foldwise.core import console
from foldwise.core.errors import Damaged, FoldwiseError, TransientError
from foldwise.core.files import explained_disk_errors, require_space
from foldwise.core.records import key_of
from foldwise.kaggle.client import Kaggle, Refused, retry, translated_errors

_CHUNK = 1 << 16
_INCOMPLETE, _EXPIRED = 308, (404, 410)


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
    bad_copies, link = 0, None

    def reopen() -> requests.Response:
        """Kaggle rations new links, so the one in hand serves until it expires."""
        nonlocal link
        with suppress(Refused):
            if link:
                return open_url(kaggle, link)
        response = start()
        link = response.url if response.request.method == "GET" else None
        return response

    def attempt() -> None:
        nonlocal bad_copies, link
        try:
            with reopen() as response:
                partial = _partial_file(path, response)
                length, have = int(response.headers.get("Content-Length", 0)), _size(partial)
                if not have or have != length:
                    _receive(kaggle, response, partial, length or estimate(), path)
            _verify_or_discard(partial, bool(length), verify)
        except Damaged as damage:
            link = None  # It may lead to a proxy's page.
            # A second copy is worth a try. A third one of a large archive is not.
            if (bad_copies := bad_copies + 1) > 1:
                raise FoldwiseError(f"{damage.problem} It was not kept.", damage.remedy) from None
            raise
        partial.replace(path)

    with explained_disk_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        retry(attempt)


def open_url(kaggle: Kaggle, url: str) -> requests.Response:
    with translated_errors():
        response = kaggle.storage.get(url, stream=True)
        response.raise_for_status()
    return response


def upload_fields(path: Path) -> dict[str, int]:
    """What Kaggle must be told of a file before it hands out a URL to `upload` it to."""
    return {"content_length": _size(path), "last_modified_epoch_seconds": int(path.stat().st_mtime)}


class Place(Protocol):
    """Where one file may be uploaded, and the token that then names it."""

    @property
    def create_url(self) -> str: ...

    @property
    def token(self) -> str: ...


def upload(kaggle: Kaggle, start: Callable[[], Place], path: Path) -> str:
    """Put a file where `start` says, going on after each cut, and return its token."""
    place, size, best = None, _size(path), 0

    def attempt() -> str:
        nonlocal place, best
        kept = _kept(kaggle, place.create_url, size) if place else None
        if place is None or kept is None:
            place, kept = start(), 0
        elif kept == size:
            return place.token
        progressed, best = kept > best, max(kept, best)
        try:
            _put(kaggle, place.create_url, path, kept)
        except TransientError as failure:
            failure.progressed = progressed
            raise
        except Refused as refusal:  # By the storage, so it says nothing about the account or the rules.
            raise FoldwiseError(
                f"The upload of {path} failed. {refusal.problem}", "Run the same command again."
            ) from None
        return place.token

    return retry(attempt)


def _put(kaggle: Kaggle, url: str, path: Path, start: int) -> None:
    size = _size(path)
    headers = {"Content-Range": f"bytes {start}-{size - 1}/{size}"} if start else {}
    progress = console.progress(f"Uploading {path.name}", size, unit="bytes")
    with progress as advance, _CountedFile(path, advance) as file, translated_errors():
        advance(file.seek(start))
        response = kaggle.storage.put(url, data=file, headers=headers)
        if response.status_code not in _EXPIRED:
            response.raise_for_status()
    if response.status_code not in (200, 201):
        raise TransientError(f"Kaggle's storage did not keep all of {path.name} ({response.status_code}).")


def _kept(kaggle: Kaggle, url: str, size: int) -> int | None:
    """How much of a cut upload the storage holds, or None if it must begin again at a new place."""
    with suppress(Refused), translated_errors():
        response = kaggle.storage.put(url, headers={"Content-Range": f"bytes */{size}"})
        response.raise_for_status()
        if response.status_code == _INCOMPLETE:
            last = re.fullmatch(r"bytes=0-(\d+)", response.headers.get("Range", ""))
            return int(last[1]) + 1 if last else 0
        with suppress(ValueError, KeyError, TypeError):  # A finished upload answers with what it stored.
            return size if int(response.json()["size"]) == size else None
    return None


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


def _partial_file(path: Path, response: requests.Response) -> Path:
    """Named after the file's version, so that the start of an old one is never joined to the end of a new."""
    if "html" in response.headers.get("Content-Type", "") and path.suffix != ".html":
        raise Damaged(f"A web page came in place of {path.name}: a login or proxy page, perhaps.")
    version = response.headers.get("ETag") or response.headers.get("Last-Modified")
    key = key_of(version or response.headers.get("Content-Length"))
    partial = path.with_name(f".{path.name}.{key}.partial")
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


def _receive(kaggle: Kaggle, whole: requests.Response, partial: Path, total: int, path: Path) -> None:
    """Add to `partial` what it lacks of `path`."""
    before = _size(partial)
    require_space(path, total - before, path.name)
    response, have = _resume(kaggle, whole, before) if before else (whole, 0)
    progress = console.progress(f"Downloading {path.name}", total, unit="bytes")
    with response, partial.open("ab") as file, progress as advance:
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


class _CountedFile(io.FileIO):
    """A file that reports how much has been read."""

    def __init__(self, path: Path, advance: Callable[[int], None]) -> None:
        super().__init__(path)
        self._advance = advance

    def read(self, size: int | None = -1, /) -> bytes:
        self._advance(len(chunk := super().read(size)))
        return chunk
