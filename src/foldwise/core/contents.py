"""Digests of what a config names: files and the user's own code. Nothing is imported or run to get them."""

import os
from functools import lru_cache
from pathlib import Path
from typing import Any

from foldwise.core.files import digest_of
from foldwise.core.own_code import module_file, modules_behind
from foldwise.core.plugins import is_plugin, plugin_file
from foldwise.core.records import key_of

_TIMM_FOLDER = "local-dir:"


def content_key(value: Any) -> str | None:
    """A key of a config value in which each file or plug-in counts by its content, wherever it lies.

    None if the value names nothing that is here to be read.
    """
    filled = _filled(value)
    return None if filled == value else key_of(filled)


def checksum_of(path: Path) -> str:
    """`digest_of`, which reads a file once for as long as nothing touches it."""
    status = path.stat()
    return _remembered(path.absolute(), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino)


@lru_cache(maxsize=4096)
def _remembered(path: Path, *_: int) -> str:
    return digest_of(path)


def _filled(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _filled(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item) for item in value]
    if isinstance(value, Path):
        return checksum_of(value) if value.is_file() else value
    if not isinstance(value, str) or "://" in value:
        return value
    if value.startswith(_TIMM_FOLDER):
        files = sorted(filter(Path.is_file, Path(value.removeprefix(_TIMM_FOLDER)).glob("[!.]*")))
        weights = [file for file in files if file.suffix not in (".md", ".txt")]
        return {file.name: checksum_of(file) for file in weights} or value
    if is_plugin(value):
        source, _, factory = value.rpartition(":")
        file = plugin_file(value) or module_file(source)
        if not file or not _is_file(file):
            return value
        return [sorted(module.text for module in modules_behind(file, source)), factory]
    # A bare word is a setting, even where a file happens to have that name.
    return checksum_of(Path(value)) if ("." in value or "/" in value) and _is_file(value) else value


def _is_file(path: str | Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (Path.is_file raises for a name that is too long)
