"""The local files that a config names, and what the config must call them on Kaggle."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from foldwise.core.plugins import is_plugin, plugin_file
from foldwise.kaggle.package import Files, tree

_TIMM_FOLDER = "local-dir:"
_TAKEN = ("code", "spare", "runs", "files", "config.yaml", "parcel.json", "bundle.json", "__main__.py")


class UploadFiles:
    """The notebook starts in the unpacked parcel, so a plain relative path keeps its spelling."""

    def __init__(self) -> None:
        self.files: Files = {}
        self._places: dict[Path, str] = {}

    def add(self, path: Path) -> str:
        """Take a file or a folder along, and return its path in the parcel."""
        if path.is_absolute() or ".." in path.parts or path.parts[0] in _TAKEN:
            # The file's own name is kept, because it is part of a run's key.
            place = self._places.setdefault(path, f"files/{len(self._places)}/{path.name}")
        else:
            place = path.as_posix()
        self.files |= tree(path, place)
        return place

    def carry(self, value: Any) -> Any:
        """Part of a config, with every plug-in and file that it names taken along."""
        if isinstance(value, dict):
            return {key: self.carry(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.carry(item) for item in value]
        if not isinstance(value, str) or "://" in value:
            return value
        if value.startswith(_TIMM_FOLDER):
            return _TIMM_FOLDER + self.add(Path(value.removeprefix(_TIMM_FOLDER)))
        if is_plugin(value):
            return self._carry_plugin(value)
        return self.add(Path(value).expanduser()) if _is_file(value) else value

    def _carry_plugin(self, name: str) -> str:
        source, _, factory = name.rpartition(":")
        if file := plugin_file(name):
            return f"{self.add(file)}:{factory}" if file.is_file() else name
        if module := _own_module(source.partition(".")[0]):
            self.files |= tree(module, f"code/{module.name}")
        return name


def _is_file(text: str) -> bool:
    """A word with no extension and no folder is a setting, even where a file happens to have that name."""
    return ("." in text or "/" in text) and os.path.isfile(os.path.expanduser(text))  # noqa: PTH111, PTH113


def _own_module(name: str) -> Path | None:
    """Where a module is, if it is the user's own work and not an installed library."""
    if not name.isidentifier() or name == "foldwise" or name in sys.stdlib_module_names:
        return None
    if not (spec := find_spec(name)):
        return None
    path = Path(next(iter(spec.submodule_search_locations or [spec.origin or ""])))
    return None if {"site-packages", "dist-packages"} & set(path.parts) else path
