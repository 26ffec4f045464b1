"""Which of some loose files make up one row, for a model that reads several files or a series a row."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

import pandas as pd

from foldwise.config import template
from foldwise.config.images import ImageOptions
from foldwise.core.errors import InputError
from foldwise.data.readers.dicom import has_frames
from foldwise.data.readers.matching import is_array, is_image
from foldwise.data.storage import Root

GIVE_TABLE = "--table FILE, TABLE=FILE, or table= in Python"


def series_among(root: Root, names: Sequence[str], options: ImageOptions) -> list[str]:
    """Each file that is a whole volume or slide, and each top folder of slices. "." is the root itself."""
    rows: dict[str, None] = {}
    holds_slices: dict[str, bool] = {}
    for name in names:
        top = name.partition("/")[0] if "/" in name else "."
        if is_array(name) or (options.tile and is_image(name)) or name.lower().endswith((".tif", ".tiff")):
            rows[name] = None
        elif is_image(name) or not posixpath.splitext(name)[1][1:].isalpha():
            if top not in holds_slices:
                holds_slices[top] = not has_frames(partial(root.read, name))
            rows[top if holds_slices[top] else name] = None
    return [row for row in rows if row != "." or len(rows) == 1]


def rows_among(names: Sequence[str], options: ImageOptions) -> pd.DataFrame:
    """The columns for which task.images.files gives these names, or the folders that hold them."""
    pattern = _telling_pattern(options)
    fits = re.compile(f"{template.as_regex(pattern)}(?:/.*)?").fullmatch
    return _table(
        [found.groups() for found in map(fits, names) if found], template.columns_in(pattern)
    ).drop_duplicates()


def link_rows(paths: Sequence[Path], options: ImageOptions, folder: Path) -> pd.DataFrame:
    """Like `rows_among` for a path in each row: any of its files, or its folder. Links their files."""
    columns, rows = template.columns_in(_telling_pattern(options)), []
    for path in paths:
        if not (found := next(_rows_at(path, columns, options), None)):
            raise InputError(
                f'{path} is not of a row that has all of "{options.files}".',
                "Give each row's folder, or one of its files.",
            )
        rows.append(found[0])
        for name, target in found[1].items():
            _link(folder / name, target)
    return _table(rows, columns)


def _rows_at(
    path: Path, columns: list[str], options: ImageOptions
) -> Iterator[tuple[tuple[str, ...], dict[Path, Path]]]:
    """Each way to read `path` as the start of a pattern, for which the row is whole: its values and files."""
    patterns = [pattern for series in options.series for pattern in series]
    starts = [pattern.rsplit("/", up)[0] for pattern in patterns for up in range(pattern.count("/") + 1)]
    for start in sorted(starts, key=len) if path.is_dir() else patterns:
        found = re.fullmatch(f"(.*?/){template.as_regex(start)}", path.as_posix())
        if not found or template.columns_in(start) != columns:
            continue
        top, row = Path(found[1]), dict(zip(columns, values := found.groups()[1:], strict=True))
        files = [list(top.glob(str(template.filled(each, row)).replace("[", "[[]"))) for each in patterns]
        if all(files):
            files += [list(files[0][0].parent.iterdir())] if options.neighbours else []
            yield values, {file.relative_to(top): file for file in chain(*files)}


def needs_folder_and_table(options: ImageOptions) -> InputError:
    return InputError(
        f'This model finds a row\'s files by its table columns, as "{options.files}".',
        f"Give the folder that holds them, and a table of the rows: {GIVE_TABLE}.",
    )


def _telling_pattern(options: ImageOptions) -> str:
    """The first, if a name that fits it tells every column."""
    first, *others = (pattern for series in options.series for pattern in series)
    if not {column for other in others for column in template.columns_in(other)} <= {
        *template.columns_in(first)
    }:
        raise needs_folder_and_table(options)
    return first


def _table(values: list[tuple[str, ...]], columns: list[str]) -> pd.DataFrame:
    rows = pd.DataFrame(values, columns=columns, dtype=object)
    return rows.loc[:, ~rows.columns.duplicated()]


def _link(link: Path, target: Path) -> None:
    if link.exists() and not link.samefile(target):
        raise InputError(f"{target} and {link.resolve()} have one name.", "Predict them in separate calls.")
    if not link.exists():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(target)
