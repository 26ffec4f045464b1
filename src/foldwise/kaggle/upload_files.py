"""The local files that a config names, and what the config must call them on Kaggle."""

import glob
import os
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from foldwise.config.task import TaskConfig
from foldwise.core import console
from foldwise.core.errors import InputError
from foldwise.core.own_code import own_module
from foldwise.core.plugins import is_plugin, plugin_file
from foldwise.core.signed_urls import is_signed
from foldwise.kaggle import libraries
from foldwise.kaggle.package import Files, tree
from foldwise.kaggle.unpack import HOME

_TIMM_FOLDER = "local-dir:"
_TAKEN = ("code", "spare", "runs", "files", "config.yaml", "parcel.json", "bundle.json", "__main__.py")
_TASK_PATHS = {"train", "test", "sample_submission", "train_images", "test_images"}
_MOST_DATA = 2_000_000_000


class UploadFiles:
    """The notebook starts in the unpacked package, so a plain relative path keeps its spelling."""

    def __init__(self) -> None:
        self.files: Files = {}
        self._places: dict[Path, str] = {}
        self._modules: set[str] = set()

    def libraries(self) -> set[str]:
        """Those that the plug-ins import, and that read the files taken along."""
        return libraries.for_modules(self._modules) | libraries.for_names(self.files)

    def add(self, path: Path) -> str:
        """Take a file or a folder along, and return its path in the package."""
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
            folder = Path(value.removeprefix(_TIMM_FOLDER))
            return value if folder.is_relative_to("/kaggle") else _TIMM_FOLDER + self.add(folder)
        if is_plugin(value):
            return self._carry_plugin(value)
        return self.add(Path(value).expanduser()) if _is_file(value) else value

    def _carry_plugin(self, name: str) -> str:
        source, _, factory = name.rpartition(":")
        if not (file := plugin_file(name)):
            self._carry_module(source.partition(".")[0])
        elif file.is_file():
            self._follow_imports([file])
            return f"{self.add(file)}:{factory}"
        return name

    def _carry_module(self, name: str) -> None:
        if name not in self._modules:
            self._modules.add(name)
            if module := own_module(name):
                self.files |= (files := tree(module, f"code/{module.name}"))
                self._follow_imports(files.values())

    def _follow_imports(self, files: Iterable[Path | bytes]) -> None:
        for file in files:
            if isinstance(file, Path) and file.suffix == ".py":
                for module in libraries.imports_in(file.read_bytes()):
                    self._carry_module(module)


def _is_file(text: str) -> bool:
    """A word with no extension and no folder is a setting, even where a file happens to have that name."""
    return ("." in text or "/" in text) and os.path.isfile(os.path.expanduser(text))  # noqa: PTH111, PTH113


def carry_task(task: TaskConfig, root: Path | None, uploads: UploadFiles) -> dict[str, Any]:
    """`task` for a notebook. `root` is this machine's copy of the competition, which need not exist."""
    fields, copy = task.model_dump(mode="json", exclude_unset=True), _LocalCopy(root, uploads)
    for extra in fields.get("extra", ()):
        if extra.get("root"):
            extra["root"] = copy.carry(extra["root"], likely_ours=True)
        else:
            extra |= copy.carry_paths(extra)
    if task.duplicates:
        lists = [name for pattern in task.duplicates for name in copy.expand(pattern)]
        fields["duplicates"] = [copy.carry(name, likely_ours=True) for name in lists]
    code = {key: uploads.carry(fields[key]) for key in ("heads", "hooks") if key in fields}
    return fields | copy.carry_paths(fields) | code | {"metric": uploads.carry(fields.get("metric"))}


def refuse_signed(location: str) -> None:
    if is_signed(location):
        raise InputError(
            f"{location} is a signed link, and its signature is never stored or sent to Kaggle.",
            "Upload the data as a Kaggle dataset, list that in kaggle.datasets, "
            "and name it as /kaggle/input/datasets/OWNER/SLUG.",
        )


class _LocalCopy:
    """Tells the user's own files under `task` from the competition's, which are on Kaggle's mount."""

    def __init__(self, root: Path | None, uploads: UploadFiles) -> None:
        self._root, self._uploads = root or Path("/kaggle"), uploads
        self._official: dict[str, int] = {}
        if root and zipfile.is_zipfile(f"{root}.zip"):
            with zipfile.ZipFile(f"{root}.zip") as archive:
                self._official = {member.filename: member.CRC for member in archive.infolist()}

    def expand(self, pattern: str) -> list[str]:
        return sorted(glob.glob(pattern, root_dir=self._root)) or [pattern]  # noqa: PTH207 (it may be absolute)

    def carry_paths(self, fields: dict[str, Any]) -> dict[str, str]:
        # People clean and relabel a training table, and leave the rest as it came.
        return {k: self.carry(fields[k], likely_ours=k == "train") for k in _TASK_PATHS if fields.get(k)}

    def carry(self, name: str, *, likely_ours: bool) -> str:
        """`likely_ours` decides about a path under the root when there is no archive to compare it with."""
        refuse_signed(name)
        path = self._root / Path(name).expanduser()
        if "://" in name or path.is_relative_to("/kaggle") or not path.exists():
            return name
        is_under_root = not name.startswith(("/", "~")) and ".." not in Path(name).parts
        if is_under_root and self._is_official(name, likely_ours):
            return name
        if (size := sum(file.stat().st_size for file in path.rglob("*") if file.is_file())) > _MOST_DATA:
            raise InputError(
                f"{path} holds {console.size(size)}, which is too much to send along with a notebook.",
                "Upload it as a Kaggle dataset, list that in kaggle.datasets, "
                "and name it as /kaggle/input/datasets/OWNER/SLUG.",
            )
        return f"{HOME}/{self._uploads.add(path.absolute())}"

    def _is_official(self, name: str, likely_ours: bool) -> bool:
        if not self._official:
            return not likely_ours
        path, member = self._root / name, Path(name).as_posix()
        if path.is_dir():
            return name == "." or any(other.startswith(f"{member}/") for other in self._official)
        return self._official.get(member) == zlib.crc32(path.read_bytes())
