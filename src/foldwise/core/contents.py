"""Digests of what a config names: files and the user's own code. Nothing is imported or run to get them."""

import ast
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from foldwise.core.files import digest_of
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


def own_module(name: str) -> Path | None:
    """Where a top-level module or package is, if it is the user's own work and not an installed library."""
    if not name.isidentifier() or name in ("foldwise", "__main__") or name in sys.stdlib_module_names:
        return None
    with suppress(ValueError):  # A module that was made in memory.
        if spec := find_spec(name):
            path = Path(next(iter(spec.submodule_search_locations or [spec.origin or ""])))
            if path.name and path.exists() and {"site-packages", "dist-packages"}.isdisjoint(path.parts):
                return path
    return None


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
        file = plugin_file(value) or _module_file(source)
        return [_code(file, source), factory] if file and os.path.isfile(file) else value  # noqa: PTH113
    is_file = ("." in value or "/" in value) and os.path.isfile(value)  # noqa: PTH113 (Path's may raise)
    return checksum_of(Path(value)) if is_file else value


def _code(file: Path, module: str) -> list[str]:
    """The text of a plug-in, and of the user's own modules that it imports, directly or not."""
    texts: dict[Path, str] = {}
    waiting = [(file, module)]
    while waiting:
        file, module = waiting.pop()
        if file not in texts:
            texts[file] = file.read_text(encoding="utf-8", errors="replace")
            package = module if file.name == "__init__.py" else module.rpartition(".")[0]
            names = _imports(texts[file], package)
            waiting += [(found, name) for name in names if (found := _module_file(name))]
    return sorted(texts.values())


def _imports(text: str, package: str) -> Iterator[str]:
    with suppress(SyntaxError, ValueError, ImportError):  # Importing the plug-in will say what is wrong.
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield (base := resolve_name("." * node.level + (node.module or ""), package))
                yield from (f"{base}.{alias.name}" for alias in node.names)


def _module_file(name: str) -> Path | None:
    """find_spec would import the packages above it, and with them perhaps torch."""
    top, *below = name.split(".")
    if not (place := own_module(top)):
        return None
    path = place.joinpath(*below)
    return next(filter(Path.is_file, (path / "__init__.py", path.with_suffix(".py"))), None)
