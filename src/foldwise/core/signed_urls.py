"""A URL's query is as secret as a password, so only the request itself ever holds it."""

import posixpath
import re

from foldwise.core.records import key_of

_WITH_QUERY = re.compile(r"(https?://[^?]+)\?(.+)")
_UP_TO_ZIP = re.compile(r".*?\.zip(?=/)", re.IGNORECASE)
_NAMES_A_FILE = re.compile(r"\.(zip(/.*)?|[ct]sv|parquet|tfrec\w*|gz)$", re.IGNORECASE)
_signed: dict[str, str] = {}


def unsigned(location: str) -> str:
    """What to print, store and join paths to. A link that is signed anew gives the same."""
    if not (found := _WITH_QUERY.fullmatch(location)):
        return location
    url, query = found[1].rstrip("/"), found[2]
    if not _NAMES_A_FILE.search(url):  # In /download?id=7 only the query tells one file from another.
        _signed[shown := f"{url}~{key_of(query)[:8]}"] = location
        return shown
    file = archive[0] if (archive := _UP_TO_ZIP.match(url)) else url
    _signed[file] = f"{file}?{query}"
    return url


def signed(url: str) -> str:
    """What to ask the server for."""
    return _signed.get(url, url)


def is_signed(location: str) -> bool:
    """Whether it is, or lies inside, a file that was given with a query."""
    return any(posixpath.join(location, "").startswith(f"{file}/") for file in _signed)


def without_queries(text: str) -> str:
    """For a library's error, which may quote the URL that it asked for or was sent on to."""
    return re.sub(r"\?[^\s'\"]+", "", text)
