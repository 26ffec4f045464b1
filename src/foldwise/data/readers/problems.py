"""Telling the user about images that cannot be used, all at once."""

import csv
from collections.abc import Mapping
from pathlib import Path

from foldwise.core.errors import InputError
from foldwise.core.files import atomic
from foldwise.data.readers.files import ImageFiles
from foldwise.data.readers.source import Source

_LISTED = 25


def nothing_found(source: Source, need: str = "") -> InputError:
    """For a folder that has none of its images, which is a mistake in the config and not in the files."""
    folder = source.folder
    remedy = f"Check {folder.config_key}, or run `make download` again."
    if source.is_ambiguous(0):
        problem = f"{folder.table}, row {folder.lines[0]}: {source.why_missing(0)}"
        remedy = f"Point {folder.config_key} at a folder with one file for each id."
    elif source.example:
        problem = (
            f"{folder.table}, row {folder.lines[0]}: {source.why_missing(0)}, nor for any other of its "
            f'{len(folder.ids):,} ids. The images there have names like "{source.example}"'
        )
        remedy = f"Check task.id and {folder.config_key}."
    elif source.root.exists(folder.path):
        problem = f"{source.place}/ holds no images, and {folder.table} asks for {len(folder.ids):,}"
    else:
        problem = f"There is no folder {source.place}/, where {folder.table} has {len(folder.ids):,} images"
    return InputError(f"{need}. {problem}." if need else f"{problem}.", remedy)


def list_problems(files: ImageFiles, problems: Mapping[int, str], path: Path) -> str:
    """A line for each of the first few rows. All of them are written to `path`, as CSV."""
    entries = []
    for row, problem in sorted(problems.items()):
        source, position = files.locate(row)
        entries.append(
            (source.folder.table, source.folder.lines[position], source.folder.ids[position], problem)
        )
    # A name that is not UTF-8 must not be what stops the report.
    with (
        atomic(path) as temporary,
        temporary.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        csv.writer(file).writerows([("table", "row", "id", "problem"), *entries])
    lines = [f"  {table}, row {line}: {problem}" for table, line, _, problem in entries[:_LISTED]]
    if len(entries) > _LISTED:
        lines.append(f"  and {len(entries) - _LISTED:,} more. All are listed in {path}")
    return "\n".join(lines)
