"""Rows whose pixels are in several files or in folders, as task.images.files names them."""

import fnmatch
import posixpath
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from itertools import chain
from pathlib import Path

from foldwise.artifacts.origin import digest64
from foldwise.config import template
from foldwise.config.images import HookedImages, ImageOptions
from foldwise.core.errors import InputError, suggest
from foldwise.data.readers.dicom import DicomReader
from foldwise.data.readers.matching import images_among, match, stem
from foldwise.data.readers.slices import by_numbers
from foldwise.data.readers.source import ImageFolder, Series, Source, stamp_of
from foldwise.data.readers.values import UnreadableImage
from foldwise.data.storage import FileInfo, as_text

_BESIDE_SLICES = ("dicomdir", ".txt", ".json", ".csv", ".xml")


class RowFiles(Source):
    """Each path of a row names a file, a folder of slices, or with a * any number of files."""

    def _find(self, listing: dict[str, FileInfo]) -> tuple[list[int], list[int]]:
        self._patterns = self.options.series or [[f"{{{self.folder.id_column}}}"]]
        self._paths = self._paths_by_row()
        wanted = sorted({path for row in self._paths for series in row for path in series if path})
        self._files = self._resolve(wanted, listing)
        self._around = _neighbours(listing, self.options.neighbours or 0)
        self._is_hooked = isinstance(self.options, HookedImages)
        # A hook may need no file at all, as when the pixels are in a column.
        self._needs_no_files = self._is_hooked and not self.options.files and not self._files
        sizes, stamps = [], []
        for row in range(len(self._paths)):
            files = [] if self._lacks(row) else [(name, *listing[name]) for name in self.names(row)]
            sizes.append(-1 if self._lacks(row) else sum(max(listing[name].size, 0) for name, *_ in files))
            stamps.append(stamp_of(files, self._paths[row], self._is_hooked and self.folder.row(row)))
        return sizes, stamps

    def series(self, row: int) -> list[Series]:
        if self._lacks(row):
            raise UnreadableImage(self.why_missing(row))
        if self._needs_no_files:
            return []
        if self._around and len(own := self._files[self._paths[row][0][0]]) == 1:
            return [[[name] for name in self._around[own[0]]]]
        return [[self._files[path] for path in paths] if all(paths) else [] for paths in self._paths[row]]

    def digest(self, row: int) -> int:
        """How the files are grouped counts too, and so does all that a hook is told."""
        layout = [[len(channel) for channel in series] for series in self.series(row)]
        files, told = super().digest(row), self._is_hooked and sorted(self.folder.row(row).items())
        return files if layout == [[1]] and not told else digest64(repr((files, layout, told)).encode())

    def renamed(self, row: int, id_: str, column: str | None = None) -> dict[str, str]:
        """What each of the row's files would be called under another id, or with that in another column."""
        columns, names = self.folder.row(row) | {column or self.folder.id_column: id_}, {}
        for pattern, path in zip(chain(*self._patterns), chain(*self._paths[row]), strict=True):
            old, new = path.partition("*")[0], str(template.filled(pattern, columns)).partition("*")[0]
            for name in self._files.get(path, ()):
                rest = name.removeprefix(old) if name.startswith(old) else name.removeprefix(stem(name))
                names[name] = new + rest
        return names

    def why_missing(self, row: int) -> str:
        paths, id_ = self._asked(row), self.folder.ids[row]
        if not paths:
            return f'the columns that task.images.files names are empty for id "{id_}"'
        path = next(path for path in paths if path not in self._files)
        if path in self._clashes:
            return f'"{path}" fits several files in {self.place}/: {self._clashes[path]}'
        return as_text(f'no file or folder of images {self.place}/{path}, for id "{id_}"')

    def nothing_found(self, need: str = "") -> InputError:
        error = super().nothing_found(need)
        if not self._example:
            return error
        return InputError(error.problem, f"Check task.images.files and {self.folder.config_key}.")

    def _asked(self, row: int) -> list[str]:
        """A series is blank, and is not asked for, where the row leaves one of its columns empty."""
        return [path for paths in self._paths[row] if all(paths) for path in paths]

    def _lacks(self, row: int) -> bool:
        paths = self._asked(row)
        return not self._needs_no_files and not (paths and all(path in self._files for path in paths))

    def _paths_by_row(self) -> list[list[list[str]]]:
        folder = self.folder
        if not self.options.files or not len(folder.ids):
            return [[[id_]] for id_ in folder.ids]
        known = {name: folder.columns[name].to_numpy() for name in folder.columns} | {
            folder.id_column: folder.ids
        }
        named = {
            name for series in self._patterns for pattern in series for name in template.columns_in(pattern)
        }
        for name in sorted(named - known.keys()):
            raise InputError(
                f'task.images.files: {folder.table} has no column "{name}" beside its labels.',
                suggest(name, known),
            )
        rows = ({name: known[name][row] for name in named} for row in range(len(folder.ids)))
        return [
            [[template.filled(each, row) or "" for each in series] for series in self._patterns]
            for row in rows
        ]

    def _resolve(self, paths: list[str], listing: dict[str, FileInfo]) -> dict[str, list[str]]:
        """The files of each path that has any."""
        names, found = sorted(listing), {}

        def starting(prefix: str) -> list[str]:
            return names[bisect_left(names, prefix) : bisect_left(names, prefix + chr(0x10FFFF))]

        for path in paths:
            if "*" in path and "*" in (self.options.files or ""):
                files = fnmatch.filter(starting(path.partition("*")[0]), path.replace("[", "[[]"))
                found[path] = self._slices_among(files)
            else:
                found[path] = self._slices_among(starting("" if path == "." else posixpath.join(path, "")))
        single = [path for path in paths if not found[path]]
        matched, clashes = match(single, listing, self.folder.path)
        self._clashes = {single[place]: files for place, files in clashes.items()}
        found |= {path: [name] for path, name in zip(single, matched, strict=True) if name}
        return {path: sorted(files, key=by_numbers) for path, files in found.items() if files}

    def _slices_among(self, names: list[str]) -> list[str]:
        if isinstance(self.options, HookedImages):
            return names
        # A DICOM file often has no extension, and a preview may lie beside it.
        images, bare = images_among(names), [name for name in names if not _extension(name)]
        if len(bare) > len(images) > 0:
            return bare
        return images or [name for name in names if not name.lower().endswith(_BESIDE_SLICES)]


def _extension(name: str) -> str:
    """The last number of a DICOM UID is none."""
    ending = posixpath.splitext(name)[1].lower()
    return "" if ending[1:].isdigit() else ending


def _neighbours(names: Iterable[str], reach: int) -> dict[str, list[str]]:
    """Each file between those before and after it in its folder. At either end, the last is repeated."""
    folders, around = defaultdict(list), dict[str, list[str]]()
    for name in sorted(names, key=by_numbers) if reach else ():
        folder, own = posixpath.split(name)
        # Only numbers may differ, or slice_7_mask.png would be a channel of slice_7.png.
        is_dicom = _extension(own) in ("", *DicomReader.suffixes)
        folders[folder, _extension(own) if is_dicom else re.sub(r"\d+", "", own)].append(name)
    for files in folders.values():
        padded = files[:1] * reach + files + files[-1:] * reach
        around |= {name: padded[at : at + 2 * reach + 1] for at, name in enumerate(files)}
    return around


def source_for(folder: ImageFolder, cache: Path | None, options: ImageOptions) -> Source:
    is_plain = not (options.files or options.items or isinstance(options, HookedImages))
    return (Source if is_plain else RowFiles)(folder, cache, options)
