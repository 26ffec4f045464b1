"""Tables as people save them, read as text so that an id like 00123 stays what it is."""

import io
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.core.csv_layout import Row, find_layout, spelling
from foldwise.core.errors import InputError, suggest

_HEAD_CHARACTERS = 1 << 20
_INDEX_COLUMN = re.compile(r"(unnamed: ?\d+(\.\d+)?)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_RESAVE = 'Save it as "CSV UTF-8".'


def read_table(
    source: Path | bytes, name: str | None = None, expect: Sequence[str] = (), *, respell: bool = True
) -> pd.DataFrame:
    """Stripped text, with "" for a missing value. The index is each row's line in the file.

    `expect` names columns that may be there, the id first. They help to find the header under a title,
    and with `respell` a column that differs only in letter case or spaces takes the expected name.
    """
    name = name or (str(source) if isinstance(source, Path) else "the table")
    text = _text(source, name)
    if (layout := find_layout(text[:_HEAD_CHARACTERS], expect)) is None:
        raise InputError(f"{name} is empty.", "It needs a header and a row for each image.")
    separator, header = layout
    frame = _named(_cells(text, name, separator, header), header, name, expect)
    if respell:
        found = {find_column(frame.columns, wanted): wanted for wanted in reversed(expect)}
        frame.columns = [c if c in expect else found.get(c, c) for c in frame.columns]
    return frame


def find_column(columns: Iterable[str], wanted: str) -> str | None:
    """The column called `wanted`, or else the only one that differs just in letter case or spaces."""
    alike = [column for column in columns if spelling(column) == spelling(wanted)]
    return wanted if wanted in alike else alike[0] if len(alike) == 1 else None


def require_column(frame: pd.DataFrame, column: str, name: str, key: str) -> None:
    if column not in frame.columns:
        raise InputError(f'{name} has no column "{column}" ({key}).', suggest(column, frame.columns))


def numbers(frame: pd.DataFrame, column: str, name: str) -> np.ndarray:
    """A column as finite float64, written with decimal points or decimal commas."""
    codes, texts = pd.factorize(frame[column])
    values = as_numbers(texts)[codes]
    if not (finite := np.isfinite(values)).all():
        raise cell_error(frame, column, name, ~finite, "is not a number", "Correct it, or remove the row.")
    commas = [text for text in texts if "," in text]
    if commas and (all(map(_THOUSANDS.fullmatch, commas)) or any("." in text for text in texts)):
        raise cell_error(
            frame,
            column,
            name,
            frame[column].isin(commas).to_numpy(),
            "has a comma that may mark decimals or thousands",
            "Write the column's numbers with a decimal point and no thousands separator.",
        )
    return values


def as_numbers(texts: Iterable[str]) -> np.ndarray:
    """float64, with NaN for what is not a number."""
    return np.array([_number(text) for text in texts], np.float64)


def cell_error(
    frame: pd.DataFrame, column: str, name: str, wrong: np.ndarray, cause: str, remedy: str
) -> InputError:
    """An error that names the first of the `wrong` rows in the file, and counts the others."""
    lines, values = frame.index[wrong], frame[column].to_numpy()[wrong]
    first = int(np.argmin(lines))
    fault = f'{column} "{values[first]}" {cause}' if values[first] else f"{column} is empty"
    others = f" ({len(lines):,} of {len(frame):,} rows are wrong)" if len(lines) > 1 else ""
    return InputError(f"{name}, row {lines[first]}: {fault}{others}.", remedy)


def _number(text: str) -> float:
    try:
        # Python would read 1_2 as twelve.
        return np.nan if "_" in text else float(text.replace(",", ".").replace("\N{MINUS SIGN}", "-"))
    except ValueError:
        return np.nan


def _text(source: Path | bytes, name: str) -> str:
    try:
        data = source.read_bytes() if isinstance(source, Path) else source
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}.", "Correct the path.") from error
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b", b"PAR1")):
        raise InputError(f"{name} is a workbook, an archive or Parquet, and not a text table.", _RESAVE)
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{name}, row {line}: the text is not UTF-8 or UTF-16.", _RESAVE) from error
    if "\0" in text:  # pandas would end the cell there, and say nothing.
        raise InputError(f"{name} holds zero bytes, so it is damaged or not text.", "Fetch or save it again.")
    return re.sub(r"\r+\n?", "\n", text).rstrip("\x1a") if "\r" in text else text


def _cells(text: str, name: str, separator: str, header: Row) -> pd.DataFrame:
    """The rows under the header, in numbered columns. One column more catches a separator that ends a row."""
    width = len(header.cells) + 1
    # pandas takes the width from the first row, so a blank one stands in for the header.
    body = separator * (width - 1) + "\n" + "".join(text.split("\n", header.last_line)[header.last_line :])
    try:
        frame = pd.read_csv(
            io.BytesIO(body.encode()),
            sep=separator,
            header=None,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        found = re.search(r"(line|row) (\d+)", str(error))
        line = header.last_line + (int(found[2]) - (found[1] == "line") if found else 0)
        if "EOF inside string" in str(error):
            raise InputError(
                f"{name}, row {line}: a quote is never closed.", "Close or remove it."
            ) from error
        raise _too_wide(name, line) from error
    lines = header.last_line + np.arange(len(frame))
    if body.count("\n") > len(frame):  # Some quoted cells span several lines.
        lines[1:] += np.cumsum(sum(frame[at].str.count("\n").to_numpy() for at in frame))[:-1]
    cells = [frame.pop(at).to_numpy() for at in range(width)]
    if not body.isascii() or any(space in body for space in ' \t"'):
        cells = [np.array([cell.strip() for cell in column], object) for column in cells]
    # Files that were joined end to end repeat their header.
    skipped = np.union1d(_rows_like(cells, [""] * width), _rows_like(cells, header.cells))
    kept = {at: np.delete(column, skipped) for at, column in enumerate(cells)}
    return pd.DataFrame(kept, np.delete(lines, skipped), dtype=object, copy=False)


def _rows_like(cells: list[np.ndarray], row: list[str]) -> np.ndarray:
    found = np.flatnonzero(cells[0] == row[0])
    for column, cell in zip(cells[1:], row[1:], strict=False):
        found = found[column[found] == cell]
    return found


def _named(frame: pd.DataFrame, header: Row, name: str, expect: Sequence[str]) -> pd.DataFrame:
    """Give the columns their names, and drop the empty ones and pandas' index."""
    names = [" ".join(cell.replace("\ufeff", "").split()) for cell in (*header.cells, "")]
    last = max((at for at, column in enumerate(names) if column), default=0)
    has_id = any(find_column(names, wanted) for wanted in expect[:1])
    kept: dict[str, int] = {}
    for at, column in enumerate(names):
        if _INDEX_COLUMN.fullmatch(column.casefold()):
            filled = frame[at].to_numpy() != ""
            if at > last and filled.any():
                raise _too_wide(name, frame.index[filled][0])
            if not filled.any() or _is_index(frame[at].to_numpy(), has_id):
                continue
            column = f"Unnamed: {at}"
        if column in kept and not frame[at].equals(frame[kept[column]]):
            raise InputError(f'{name} has two columns called "{column}".', "Rename or remove one of them.")
        kept.setdefault(column, at)
    if not kept:
        raise InputError(f"{name} has no named column.", "Put the columns' names in its first row.")
    return pd.DataFrame({column: frame[at] for column, at in kept.items()}, copy=False)


def _is_index(cells: np.ndarray, has_id: bool) -> bool:
    """Large numbers in a column with no name are ids, where the table has no others."""
    return all(cell.isdecimal() and (has_id or int(cell) < 20 * len(cells)) for cell in cells)


def _too_wide(name: str, line: int) -> InputError:
    return InputError(
        f"{name}, row {line}: it has more cells than the header.",
        "Put quotes around a value that holds the separator, such as a number with a decimal comma.",
    )
