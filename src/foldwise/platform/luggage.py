"""The local files that a config names, and what the config must call them on Kaggle."""

import glob
import os
import sys
import zipfile
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from foldwise.core import console
from foldwise.core.config.task import TaskConfig
from foldwise.core.errors import InputError
from foldwise.core.plugins import is_plugin, plugin_file
from foldwise.platform.archive import is_inside
from foldwise.platform.parcel import Files, tree
from foldwise.platform.unpack import HOME

_TIMM_FOLDER = "local-dir:"
_MOST_DATA = 2_000_000_000
_TAKEN = ("code", "spare", "runs", "files", "config.yaml", "parcel.json", "bundle.json", "__main__.py")


class Luggage:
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

    def carry_task(self, task: TaskConfig, root: Path | None) -> dict[str, Any]:
        """`task`, with the files that it names and the competition lacks. `root` is the local copy."""
        fields = task.model_dump(mode="json", exclude_unset=True)
        official = _names_in(root.with_name(f"{root.name}.zip")) if root else set()

        def carry(name: str, *, ours: bool) -> str:
            """`ours` is the guess for a path under the root when there is no archive to look it up in."""
            path = (root or Path("/")) / Path(name).expanduser()
            if "://" in name or name.startswith("/kaggle/") or not path.exists():
                return name
            if (
                is_inside(name)
                and not name.startswith("~")
                and (Path(name) in official if official else not ours)
            ):
                return name
            if (size := sum(file.stat().st_size for file in path.rglob("*"))) > _MOST_DATA:
                raise InputError(
                    f"{path} holds {console.size(size)}, which is too much to send along with a notebook.",
                    "Upload it as a Kaggle dataset, list that in kaggle.datasets, "
                    "and name it as /kaggle/input/datasets/OWNER/SLUG.",
                )
            return f"{HOME}/{self.add(path.absolute())}"

        for part in (fields, *fields.get("extra", ())):
            if part is not fields and part.get("root"):
                part["root"] = carry(part["root"], ours=True)
                continue
            for key in part.keys() & {"train", "test", "sample_submission", "train_images", "test_images"}:
                part[key] = part[key] and carry(part[key], ours=key == "train" and part[key] != "train.csv")
        if task.duplicates:
            fields["duplicates"] = [
                carry(n, ours=True) for name in task.duplicates for n in _expand(name, root)
            ]
        return fields | {key: self.carry(fields[key]) for key in fields.keys() & {"metric"}}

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


def _names_in(archive: Path) -> set[Path]:
    if not zipfile.is_zipfile(archive):
        return set()
    with zipfile.ZipFile(archive) as opened:
        files = [Path(name) for name in opened.namelist()]
    return {
        *files,
        *(above for folder in {file.parent for file in files} for above in (folder, *folder.parents)),
    }


def _expand(pattern: str, root: Path | None) -> list[str]:
    return (sorted(glob.glob(pattern, root_dir=root)) if root and "*" in pattern else []) or [pattern]  # noqa: PTH207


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
