"""Which of the files under `task` are the user's own, and so are not on Kaggle's mount."""

import glob
import zipfile
import zlib
from pathlib import Path
from typing import Any

from foldwise.config.task import TaskConfig
from foldwise.core import console
from foldwise.core.errors import InputError
from foldwise.kaggle.unpack import HOME
from foldwise.kaggle.upload_files import UploadFiles

_PATHS = {"train", "test", "sample_submission", "train_images", "test_images"}
_MOST_DATA = 2_000_000_000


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
    return fields | copy.carry_paths(fields) | {"metric": uploads.carry(fields.get("metric"))}


class _LocalCopy:
    def __init__(self, root: Path | None, uploads: UploadFiles) -> None:
        self._root, self._luggage = root or Path("/kaggle"), uploads
        self._official = _checksums_in(Path(f"{root}.zip")) if root else {}

    def expand(self, pattern: str) -> list[str]:
        return sorted(glob.glob(pattern, root_dir=self._root)) or [pattern]  # noqa: PTH207 (it may be absolute)

    def carry_paths(self, fields: dict[str, Any]) -> dict[str, str]:
        # People clean and relabel a training table, and leave the rest as it came.
        return {k: self.carry(fields[k], likely_ours=k == "train") for k in _PATHS if fields.get(k)}

    def carry(self, name: str, *, likely_ours: bool) -> str:
        """`likely_ours` decides about a path under the root when there is no archive to compare it with."""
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
        return f"{HOME}/{self._luggage.add(path.absolute())}"

    def _is_official(self, name: str, likely_ours: bool) -> bool:
        if not self._official:
            return not likely_ours
        if (path := self._root / name).is_dir():
            return name == "." or any(
                member.startswith(f"{Path(name).as_posix()}/") for member in self._official
            )
        return self._official.get(Path(name).as_posix()) == zlib.crc32(path.read_bytes())


def _checksums_in(archive: Path) -> dict[str, int]:
    if not zipfile.is_zipfile(archive):
        return {}
    with zipfile.ZipFile(archive) as opened:
        return {member.filename: member.CRC for member in opened.infolist()}
