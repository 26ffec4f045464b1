"""Which files under the root are the tables, and which folders hold the images."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from foldwise.core.errors import InputError, some
from foldwise.data.storage import Root
from foldwise.data.tables.table import IMAGE_SUFFIX, Table, stems

_TABLE = re.compile(r"\.[ct]sv$", re.I)
_RECORDS = re.compile(r"\.tfrec(ords?)?$", re.I)
_NOT_TRAINING = re.compile(r"sample|submission|solution|duplicate|(^|[^a-z])test")
_DEPTH = 4
CLASS_FOLDER_COLUMNS = ("image", "label")


class Layout:
    """A root that is searched only for what the config leaves out."""

    def __init__(self, root: str) -> None:
        self.location = root
        self.root = Root(root)

    def training_table(self, key: str) -> str | None:
        tables = [path for path in self._tables if not _NOT_TRAINING.search(_stem(path))]
        return self._choose(
            key, tables, r"^train(ing)?$", r"^train(ing)?[_ -]?labels?$", "train", "label", ""
        )

    def sample(self) -> str | None:
        patterns = r"^sample[_ -]?submission$", r"sample.*submission|submission.*(sample|format)"
        return self._choose("task.sample_submission", self._tables, *patterns)

    def test_table(self) -> str | None:
        return self._choose("task.test", self._tables, r"^test$")

    def images(self, ids: np.ndarray, part: str, key: str) -> str | None:
        """The deepest folder that holds the most of `ids`. `part` is "train" or "test"."""
        held = self._held(ids)
        if not held:
            records = [path for path, names in self._folders.items() if _has_records(path, names, part)]
            return records[0] if records else None
        # One image can be in train/ and in test/ under one name, and as both a DICOM and a quicker JPEG.
        ranks = {
            path: (count, part in path.lower(), not self._is_dicom(path), _depth(path))
            for path, count in held.items()
        }
        best = max(ranks.values())
        found = sorted(path for path, rank in ranks.items() if rank == best)
        if len(found) > 1:
            raise InputError(
                f"{self.location}: the {part} images are in each of {some(found)}.",
                f"Set {key} to one of them.",
            )
        return found[0] or "."

    def has_images(self, ids: np.ndarray) -> bool:
        return bool(self._held(ids))

    def named_folder(self, part: str) -> str | None:
        """The top folder of images that is called after `part`, such as test/ or seg_test/."""
        for path in sorted(self._folders, key=lambda path: (_depth(path), len(path))):
            if part in posixpath.basename(path).lower() and any(self._images_under(path)):
                return path
        return None

    def listed_images(self, folder: str, key: str) -> list[str]:
        """The paths, from `folder`, of the images under it."""
        if not self.root.is_dir(folder):
            raise InputError(f"{self.root.show(folder)}: there is no such folder.", f"Correct {key}.")
        paths = (path for path in self.root.files(folder) if IMAGE_SUFFIX.search(path))
        return sorted(path for path in paths if not any(map(_is_hidden, path.split("/"))))

    def class_folders(self, folder: str | None, key: str) -> tuple[str, Table]:
        """The folder that holds a folder for each class, and the table that says the same."""
        folder = folder or self.named_folder("train") or "."
        paths = self.listed_images(folder, key)
        while len(tops := {path.partition("/")[0] for path in paths}) == 1 and paths[0].count("/") > 1:
            folder = posixpath.normpath(posixpath.join(folder, tops.pop()))
            paths = [path.partition("/")[2] for path in paths]
        paths = [path for path in paths if "/" in path]
        if not paths:
            raise InputError(
                f"{self.root.show(folder)} has no training table, and no folder of images for each class.",
                f"Check the root, or set {key.removesuffix('_images')} to the table.",
            )
        rows = [(path, path.partition("/")[0]) for path in paths]
        frame = pd.DataFrame(rows, range(1, len(rows) + 1), list(CLASS_FOLDER_COLUMNS), object)
        return folder, Table(self.root.show(folder), frame)

    @cached_property
    def _tables(self) -> list[str]:
        """The tables at the top, or inside the one folder that some archives wrap everything in."""
        folder = ""
        while True:
            paths = [posixpath.join(folder, name) for name in self.root.list(folder) if not _is_hidden(name)]
            if len(paths) != 1 or not self.root.is_dir(paths[0]):
                return sorted(filter(_TABLE.search, paths))
            folder = paths[0]

    def _choose(self, key: str, paths: list[str], *patterns: str) -> str | None:
        """The path whose name fits the earliest pattern that any fits."""
        for pattern in patterns:
            found = [path for path in paths if re.search(pattern, _stem(path))]
            if len(found) > 1:
                raise InputError(
                    f"{self.location}: {key} could be {some(found)}.", f"Set {key} to one of them."
                )
            if found:
                return found[0]
        return None

    @cached_property
    def _folders(self) -> dict[str, list[str]]:
        """The names in each folder. Sizes are not asked for: on a network mount that takes minutes."""
        folders, waiting = {}, [""]
        while waiting:
            folder = waiting.pop()
            folders[folder] = names = [name for name in self.root.list(folder) if not _is_hidden(name)]
            if _depth(folder) < _DEPTH:
                paths = (posixpath.join(folder, name) for name in names if not IMAGE_SUFFIX.search(name))
                waiting += filter(self.root.is_dir, paths)
        return dict(sorted(folders.items()))

    def _held(self, ids: np.ndarray) -> dict[str, int]:
        """For each folder, how many of `ids` are in it at any depth."""
        wanted = {posixpath.basename(stem): stem for stem in stems(ids)}
        held: dict[str, set[str]] = {}
        for folder, names in self._folders.items():
            found = wanted.keys() & {
                IMAGE_SUFFIX.sub("", name) for name in filter(IMAGE_SUFFIX.search, names)
            }
            # An id that is a path, such as cats/1.jpg, starts above the folder that holds the file.
            inner = max((wanted[name].count("/") for name in found), default=0)
            parts = folder.split("/") if folder else []
            for depth in range(len(parts) - inner + 1 if found else 0):
                held.setdefault("/".join(parts[:depth]), set()).update(found)
        return {folder: len(found) for folder, found in held.items()}

    def _images_under(self, top: str) -> Iterator[str]:
        for folder, names in self._folders.items():
            if not top or f"{folder}/".startswith(f"{top}/"):
                yield from filter(IMAGE_SUFFIX.search, names)

    def _is_dicom(self, folder: str) -> bool:
        kinds = Counter(name.lower().endswith((".dcm", ".dicom")) for name in self._images_under(folder))
        return kinds[True] >= kinds[False]


def _has_records(folder: str, names: list[str], part: str) -> bool:
    return any(part in f"{folder}/{name}".lower() for name in filter(_RECORDS.search, names))


def _stem(path: str) -> str:
    return _TABLE.sub("", posixpath.basename(path)).lower()


def _depth(folder: str) -> int:
    return folder.count("/") + bool(folder)


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX", "~$"))
