"""Which files under the root are the tables, and which folders hold the images."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
import pandas as pd

from foldwise.core import console
from foldwise.core.errors import InputError, some
from foldwise.core.table import Table
from foldwise.data.readers import composed, is_image, is_tfrecord
from foldwise.data.readers.matching import images_among, is_slow_to_read
from foldwise.data.storage import Root, as_text
from foldwise.data.tables.table import stems

_TABLE = re.compile(r"\.([ct]sv|csv\.zip)$", re.I)
_NOT_TRAINING = re.compile(r"sample|submission|solution|duplicate|(^|[^a-z])test")
_TEST_FOLDER = re.compile(r"test([_ -]?(images|set))?/", re.I)
_MASK_FOLDER = re.compile(r"(^|[^a-z])masks?$", re.I)
_NO_IMAGE = re.compile(r"(\.([ct]sv|txt|json|xml|md|ya?ml|db|ini)|license|readme)$", re.I)
_DEPTH = 4
_MOUNT = "Mount its disk, or mend or delete the link."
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

    def is_folder(self, path: str) -> bool:
        return not _TABLE.search(path) and self.root.is_dir(path)

    def images(self, ids: np.ndarray, part: str, key: str) -> str | None:
        """The deepest folder that holds the most of `ids`. `part` is "train" or "test"."""
        # train/1.jpg and test/1.jpg are two pictures.
        other = "test" if part == "train" else "train"
        held = self._held(ids, [f for f in self._folders if is_for(part, f) or not is_for(other, f)])
        if not held:
            return next(
                (path for path, names in self._folders.items() if _has_records(path, names, part)), None
            ) or self.named_folder(part)
        # Where a picture comes as both, the JPEG is quicker to read than the DICOM.
        ranks = {
            path: (count, is_for(part, path), not _MASK_FOLDER.search(path), not self._is_slow(path))
            for path, count in held.items()
        }
        best = max(ranks.values())
        found = sorted(path for path, rank in ranks.items() if rank == best)
        found = [path for path in found if not any(_is_inside(inner, path) for inner in found)]
        if len(found) > 1:
            raise InputError(
                f"{self.location}: the {part} images are in each of {some(found)}.",
                f"Set {key} to one of them.",
            )
        return found[0] or "."

    def has_images(self, ids: np.ndarray) -> bool:
        return bool(self._held(ids, self._folders))

    def named_folder(self, part: str) -> str | None:
        """The top folder of images that is called after `part`, a pattern, such as test/ or seg_test/."""
        for path in sorted(self._folders, key=lambda path: (_depth(path), len(path))):
            if (
                is_for(part, path)
                and not is_for("train", posixpath.dirname(path))
                and any(self._images_under(path))
            ):
                return path
        return None

    def listed_images(self, folder: str, key: str) -> list[str]:
        """The paths, from `folder`, of the images under it. No table vouches for them, so gaps are named."""
        if link := self.root.broken_link(folder):
            raise InputError(f"{link}.", _MOUNT)
        if not self.root.is_dir(folder):
            raise InputError(f"{self.root.show(folder)}: there is no such folder.", f"Correct {key}.")
        sizes, place = self.root.files(folder), self.root.show(folder)
        others = [path for path in sizes if not is_image(path) and not _NO_IMAGE.search(path)]
        if links := [posixpath.join(folder, path) for path in others if sizes[path] < 0]:
            raise InputError(f"{self.root.broken_link(links[0])}, and may be a folder of images.", _MOUNT)
        if others:
            console.warn(as_text(f"{place}: left out, as their names are not an image's: {some(others, 3)}."))
        if foreign := [as_text(path) for path in sizes if as_text(path) != path]:
            console.warn(f"{place}: names that are not UTF-8 are read as Windows-1252: {some(foreign, 3)}.")
        return sorted(map(as_text, images_among(sizes)))

    def class_folders(self, folder: str | None, key: str) -> tuple[str, Table]:
        """The folder that holds a folder for each class, and the table that says the same."""
        folder = folder or self.named_folder("train") or "."
        paths = self.listed_images(folder, key)
        while len(tops := {path.partition("/")[0] for path in paths}) == 1 and paths[0].count("/") > 1:
            folder = posixpath.normpath(posixpath.join(folder, tops.pop()))
            paths = [path.partition("/")[2] for path in paths]
        loose = [path for path in paths if "/" not in path]
        paths = [path for path in paths if "/" in path and not _TEST_FOLDER.match(path)]
        if not paths:
            raise InputError(
                f"{self.root.show(folder)} has no training table, and no folder of images for each class.",
                f"Check the root, or set {key.removesuffix('_images')} to the table.",
            )
        if loose:
            console.warn(f"{self.root.show(folder)}: left out, as no class holds them: {some(loose, 3)}.")
        rows = [(path, composed(path.partition("/")[0])) for path in paths]
        frame = pd.DataFrame(rows, range(1, len(rows) + 1), list(CLASS_FOLDER_COLUMNS), object)
        return folder, Table(self.root.show(folder), frame)

    @cached_property
    def _tables(self) -> list[str]:
        """The tables at the top, or inside the one folder that some archives wrap everything in."""
        folder = ""
        while True:
            paths = [posixpath.join(folder, name) for name in self.root.list(folder)]
            if len(paths) != 1 or not self.is_folder(paths[0]):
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
            folders[folder] = names = self.root.list(folder)
            if _depth(folder) < _DEPTH:
                for path in (posixpath.join(folder, name) for name in names if not is_image(name)):
                    if self.is_folder(path):
                        waiting.append(path)
                    elif link := self.root.broken_link(path):
                        console.warn(f"{link}. Any images behind it are not seen.")
        return dict(sorted(folders.items()))

    def _held(self, ids: np.ndarray, folders: Iterable[str]) -> dict[str, int]:
        """For each of `folders` and those above them, how many of `ids` are in it at any depth."""
        wanted = {stem.rpartition("/")[2]: stem for stem in stems(map(composed, ids))}
        held: dict[str, set[str]] = {}
        for folder in folders:
            found = wanted.keys() & set(stems(map(composed, filter(is_image, self._folders[folder]))))
            # An id that is a path, such as cats/1.jpg, starts above the folder that holds the file.
            inner = max((wanted[name].count("/") for name in found), default=0)
            parts = folder.split("/") if folder else []
            for depth in range(len(parts) - inner + 1 if found else 0):
                held.setdefault("/".join(parts[:depth]), set()).update(found)
        return {folder: len(found) for folder, found in held.items()}

    def _images_under(self, top: str) -> Iterator[str]:
        for folder, names in self._folders.items():
            if folder == top or _is_inside(folder, top):
                yield from filter(is_image, names)

    def _is_slow(self, folder: str) -> bool:
        kinds = Counter(map(is_slow_to_read, self._images_under(folder)))
        return kinds[True] >= kinds[False]


def _has_records(folder: str, names: list[str], part: str) -> bool:
    return any(part in f"{folder}/{name}".lower() for name in filter(is_tfrecord, names))


def _stem(path: str) -> str:
    return _TABLE.sub("", posixpath.basename(path)).lower()


def _depth(folder: str) -> int:
    return folder.count("/") + bool(folder)


def _is_inside(folder: str, top: str) -> bool:
    return folder != top and (not top or folder.startswith(f"{top}/"))


def is_for(part: str, folder: str) -> bool:
    return bool(re.search(f"(^|[^a-z]){part}", folder.lower()))
