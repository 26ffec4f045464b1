"""The user's own Python files behind a plug-in, found without importing them."""

import ast
import importlib
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import cache_from_source, find_spec, resolve_name
from pathlib import Path
from typing import NamedTuple

_imported: dict[Path, str] = {}


class Module(NamedTuple):
    name: str
    file: Path
    text: str


def modules_behind(file: Path, name: str) -> list[Module]:
    """A plug-in's module, and the user's own modules that it imports, directly or not."""
    found: dict[Path, Module] = {}
    waiting = [(file, name)]
    while waiting:
        file, name = waiting.pop()
        if file not in found:
            found[file] = module = Module(name, file, file.read_text(encoding="utf-8", errors="replace"))
            names = _imports(module.text, name if file.name == "__init__.py" else name.rpartition(".")[0])
            waiting += [(path, each) for each in names if (path := module_file(each))]
    return list(found.values())


def forget_if_edited(modules: list[Module]) -> None:
    """Have them imported anew, so that a notebook runs the text that results are recorded under."""
    texts = {module.file.absolute(): module.text for module in modules}
    if any(_imported.get(file, text) != text for file, text in texts.items()):
        for module in modules:
            sys.modules.pop(module.name, None)
            with suppress(
                OSError
            ):  # Python takes bytecode for fresh if the size and the second are the same.
                Path(cache_from_source(str(module.file))).unlink()
        importlib.invalidate_caches()
    _imported.update(texts)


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


def _imports(text: str, package: str) -> Iterator[str]:
    with suppress(SyntaxError, ValueError, ImportError):  # Importing the plug-in will say what is wrong.
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield (base := resolve_name("." * node.level + (node.module or ""), package))
                yield from (f"{base}.{alias.name}" for alias in node.names)


def module_file(name: str) -> Path | None:
    """find_spec would import the packages above it, and with them perhaps torch."""
    top, *below = name.split(".")
    if not (place := own_module(top)):
        return None
    path = place.joinpath(*below)
    return next(filter(Path.is_file, (path / "__init__.py", path.with_suffix(".py"))), None)
