"""Shards of format 1 knew their images by name, size and time. Those that still match are kept."""

import hashlib
import re
from functools import cached_property
from pathlib import Path

import numpy as np

from foldwise.core.records import key_of
from foldwise.data.readers import ImageFiles
from foldwise.data.storage.filesystem import FileInfo

_LOCAL_TIMES = re.compile(r"(?P<old>.*\d+) (?P<changed>\d+) \d+")
_DICOM = ("", ".dcm", ".dicom")


class Format1Sources:
    def __init__(self, files: ImageFiles) -> None:
        self._files = files

    def made(self, shard: Path, rows: range, source: str) -> bool:
        """Whether a shard that records `source` holds what packing `rows` would give today."""
        listed, options = self._listed[rows.start : rows.stop], self._files.options
        present = [entry for entry in listed if entry]
        # Some of these files were misread by the release that wrote format 1.
        if options.windows or any(Path(name).suffix.lower() in _DICOM for name in self._loose(present)):
            return False
        times = (_LOCAL_TIMES.fullmatch(info.stamp) for _, info in present)
        if not shard.is_file() or any(int(t["changed"]) > shard.stat().st_mtime_ns for t in times if t):
            return False
        return source == key_of(np.array([_stamp(entry) for entry in listed], np.uint64), options)

    @cached_property
    def _listed(self) -> list[tuple[str, FileInfo] | None]:
        return [entry for source in self._files.sources for entry in source.listed()]

    def _loose(self, entries: list[tuple[str, FileInfo]]) -> list[str]:
        """A TFRecord's images have no suffix either."""
        return [name for name, _ in entries if not any(name in s.entries for s in self._files.sources)]


def _stamp(entry: tuple[str, FileInfo] | None) -> int:
    facts = entry and (entry[0], entry[1].size, _LOCAL_TIMES.sub(r"\g<old>", entry[1].stamp))
    return int.from_bytes(hashlib.blake2b(repr(facts).encode(), digest_size=8).digest())
