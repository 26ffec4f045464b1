"""Files behind an fsspec URL."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Literal
from urllib.parse import quote, unquote

import fsspec

from foldwise.core import signed_urls
from foldwise.core.errors import InputError
from foldwise.data.storage.filesystem import FileInfo, is_hidden

_REQUESTS_AT_ONCE = 16
_BLOCK_BYTES = 1 << 20
_STAMPS = ("crc32c", "md5Hash", "ETag", "etag", "Last-Modified", "LastModified", "mtime", "created")


class Bucket:
    """Any file system that can list itself."""

    def __init__(self, url: str) -> None:
        try:
            self._files = fsspec.core.url_to_fs(url, **self._options(url))[0]
        except ImportError as error:
            raise InputError(f"{url}: {error}", "Install that package, then run this again.") from error
        except ValueError as error:
            raise InputError(f"{url}: {error}.", "Use a folder, a zip file or a URL like gs://.") from error

    def _options(self, url: str) -> dict[str, Any]:
        # A remembered listing would hide a change from a notebook that runs twice.
        options: dict[str, Any] = {"use_listings_cache": False}
        protocol = url.partition("://")[0].rpartition("::")[2]
        if protocol in ("gs", "gcs"):
            options["token"] = _google_token()
        return {protocol: options} if "::" in url else options

    def kind(self, path: str) -> Literal["file", "folder"] | None:
        try:
            return "folder" if self._files.info(path)["type"] == "directory" else "file"
        except FileNotFoundError:
            return None

    def names(self, path: str) -> list[str]:
        folder = self._prefix(path)
        return [name.removeprefix(folder).strip("/") for name in self._files.ls(path, detail=False)]

    def walk(self, path: str) -> Iterator[tuple[str, FileInfo]]:
        folder = self._prefix(path)
        for full, details in self._files.find(path, detail=True).items():
            name = full.removeprefix(folder)
            if details["type"] == "file" and all(part and not is_hidden(part) for part in name.split("/")):
                yield name, _info(details)

    def info(self, path: str) -> FileInfo:
        return _info(self._files.info(path))

    def open(self, path: str) -> IO[bytes]:
        return self._files.open(path, "rb", block_size=_BLOCK_BYTES)

    def read(self, path: str, limit: int) -> bytes:
        """In one request, where `open` takes two."""
        if limit < 0:
            return self._files.cat_file(path)
        return self._files.cat_file(path, start=0, end=limit)[:limit]

    def _prefix(self, path: str) -> str:
        return fsspec.core.strip_protocol(path).rstrip("/") + "/"


class Website(Bucket):
    """HTTP has no listings, only pages of links, and those give no sizes."""

    def _options(self, url: str) -> dict[str, Any]:
        import aiohttp

        timeout = aiohttp.ClientTimeout(sock_connect=30, sock_read=120)
        return {"client_kwargs": {"timeout": timeout}, "encoded": True}  # Escaping again breaks a signature.

    def kind(self, path: str) -> Literal["file", "folder"] | None:
        page = None if signed_urls.is_signed(path) else self._details(f"{path}/")
        if page and page.get("mimetype") == "text/html":
            return "folder"
        return "file" if self._details(path) else None

    def names(self, path: str) -> list[str]:
        return [name.rstrip("/") for name in self._links(path)]

    def walk(self, path: str) -> Iterator[tuple[str, FileInfo]]:
        links = [name for name in self._links(path) if not is_hidden(name)]
        files = [name for name in links if not name.endswith("/")]
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            yield from zip(files, pool.map(self.info, (f"{path}/{name}" for name in files)), strict=True)
        for folder in sorted(set(links) - set(files)):
            yield from ((folder + name, info) for name, info in self.walk(f"{path}/{folder.rstrip('/')}"))

    def info(self, path: str) -> FileInfo:
        if details := self._details(path):
            return _info(details)
        raise FileNotFoundError(path)

    def open(self, path: str) -> IO[bytes]:
        return self._files.open(_escaped(path), "rb", block_size=0)

    def open_seekable(self, path: str) -> IO[bytes]:
        """In place if the server sends parts of files, and otherwise from a nameless copy."""
        file = super().open(_escaped(path))
        with suppress(ValueError):
            file.seek(-1, os.SEEK_END)
            file.read(1)
            return file
        copy = tempfile.TemporaryFile()  # noqa: SIM115
        with self.open(path) as stream:
            shutil.copyfileobj(stream, copy)
        return copy

    def read(self, path: str, limit: int) -> bytes:
        return super().read(_escaped(path), limit)

    def _details(self, path: str) -> dict[str, Any] | None:
        try:
            return self._files.info(_escaped(path))
        except FileNotFoundError as error:
            # fsspec calls every failure "not found", a refused connection included.
            is_absent = getattr(error.__cause__, "status", None) in (
                (403, 404) if path[-1] == "/" else (404,)
            )
            if error.__cause__ and not is_absent:
                raise error.__cause__ from None
            return None

    def _links(self, path: str) -> list[str]:
        folder = unquote(path) + "/"
        links = self._files.ls(_escaped(path) + "/", detail=False)
        names = {unquote(link).removeprefix(folder) for link in links if "?" not in link}
        return sorted(name for name in names if name and "/" not in name.rstrip("/"))


def _escaped(url: str) -> str:
    path, mark, query = signed_urls.signed(url).partition("?")
    if signed_urls.is_signed(url):
        return quote(path, safe="/:@%=&[]+,") + mark + query
    return quote(url, safe="/:@%=&[]")


def _google_token() -> Any:
    """Left alone, gcsfs looks for credentials at a metadata address, which hangs outside Google Cloud."""
    for protocol in ("gs", "gcs"):
        if token := fsspec.config.conf.get(protocol, {}).get("token"):
            return token
    login = Path.home() / ".config/gcloud/application_default_credentials.json"
    return "google_default" if "GOOGLE_APPLICATION_CREDENTIALS" in os.environ or login.exists() else "anon"


def _info(details: dict[str, Any]) -> FileInfo:
    return FileInfo(int(details["size"] or 0), next((str(details[k]) for k in _STAMPS if details.get(k)), ""))
