"""Tables as people save them, read as text so that an id like 00123 stays what it is."""

import csv
import io
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.core.errors import InputError, shortened, suggest
from foldwise.core.files import atomic

_Row = tuple[int, list[str]]
"""The line on which it ends, and its cells."""

_SEPARATORS = "\t;|,"  # The comma comes last and so loses ties: it may be a decimal mark.
_HEAD_CHARACTERS, _HEAD_ROWS = 1 << 20, 60
_INDEX_COLUMN = re.compile(r"(unnamed: ?\d+(\.\d+)?)?")
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")
_FORMULA = re.compile(r"[=@\t\r]|[-+](?!\d*\.?\d+(e[-+]?\d+)?$)")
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
    wanted = set(map(spelling, expect))
    separator, rows = _separated(text[:_HEAD_CHARACTERS], wanted)
    if not rows:
        raise InputError(f"{name} is empty.", "It needs a header and a row for each image.")
    line, header = rows[_header_at([cells for _, cells in rows], wanted)]
    frame = _named(_cells(text, name, separator, line, header), header, name, expect)
    if respell:
        frame.columns = _respelt(list(frame.columns), expect)
    return frame


def write_for_spreadsheet(frame: pd.DataFrame, path: Path) -> None:
    """A table that people will open, in which no cell runs as a formula."""
    cells = frame.map(lambda cell: as_text(cell) if isinstance(cell, str) else cell)
    with atomic(path) as temporary:
        cells.rename(columns=as_text).to_csv(temporary, index=False, errors="replace")


def as_text(cell: str) -> str:
    """With the apostrophe that keeps a spreadsheet from running it, if it needs one."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _respelt(columns: list[str], expect: Sequence[str]) -> list[str]:
    alike, exact = Counter(map(spelling, columns)), set(expect)
    names = {spelling(name): name for name in reversed(expect) if alike[spelling(name)] == 1}
    return [column if column in exact else names.get(spelling(column), column) for column in columns]


def spelling(name: str) -> str:
    """What is left of a name without its letter case, its stray spaces and the form of its accents."""
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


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
        cause = "has a comma that may mark decimals or thousands"
        remedy = "Write the column's numbers with a decimal point and no thousands separator."
        raise cell_error(frame, column, name, frame[column].isin(commas).to_numpy(), cause, remedy)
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
    fault = f'{column} "{shortened(values[first])}" {cause}' if values[first] else f"{column} is empty"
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


def _separated(head: str, wanted: set[str]) -> tuple[str, list[_Row]]:
    """The separator that frees most expected names, then cuts most rows alike, and the rows that it gives.

    csv.Sniffer would be misled by a title above the header, and by decimal commas.
    """
    readings = {separator: list(islice(_rows(head, separator), _HEAD_ROWS)) for separator in _SEPARATORS}
    fits = {
        separator: (max(_matches(cells, wanted) for cells in cut), max(Counter(map(len, cut)).values()))
        for separator, rows in readings.items()
        if (cut := [cells for _, cells in rows if len(cells) > 1])
    }
    best = max(fits, key=fits.__getitem__, default=",")
    return best, readings[best]


def _rows(head: str, separator: str) -> Iterator[_Row]:
    reader = csv.reader(io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=True)
    with suppress(csv.Error):  # An unclosed quote, which the full reading will name.
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield reader.line_num, stripped


def _matches(cells: list[str], wanted: set[str]) -> int:
    return len(wanted.intersection(map(spelling, cells)))


def _header_at(rows: list[list[str]], wanted: set[str]) -> int:
    """The first row with the most expected names, or else the first that fills the columns in use."""
    filled = [{at for at, cell in enumerate(row) if cell} for row in rows]
    counts = Counter(at for cells in filled for at in cells)
    # pandas leaves the name of its index column empty.
    used = {at for at, count in counts.items() if at > 0 and count > len(rows) / 2}
    full = next((number for number, cells in enumerate(filled) if used <= cells), 0)
    named = max(range(len(rows)), key=lambda n: (_matches(rows[n], wanted), n == full))
    if named > full and len(set(rows[full])) == len(rows[full]) > len(set(rows[named])):
        return full  # A row of labels may spell the sample's columns, and a header repeats no name.
    # Below the first full row, a lone match is more likely a label that happens to be called "label".
    return named if named < full or len(filled[named]) > 1 or not used else full


def _cells(text: str, name: str, separator: str, header_line: int, header: list[str]) -> pd.DataFrame:
    """The rows under the header, in numbered columns. One column more catches a separator that ends a row."""
    # pandas takes the width from the first row, so a blank one stands in for the header.
    body = separator * len(header) + "\n" + "".join(text.split("\n", header_line)[header_line:])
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
        line = header_line + (int(found[2]) - (found[1] == "line") if found else 0)
        if "EOF inside string" in str(error):
            raise InputError(f"{name}, row {line}: a quote is never closed.", "Close or remove it.") from None
        raise _too_wide(name, line) from error
    lines = header_line + np.arange(len(frame))
    if body.count("\n") > len(frame):  # Some quoted cells span several lines.
        lines[1:] += np.cumsum(sum(frame[at].str.count("\n").to_numpy() for at in frame))[:-1]
    cells = frame.to_numpy()
    if not body.isascii() or any(space in body for space in ' \t"'):
        cells = np.frompyfunc(str.strip, 1, 1)(cells)
    # Blank rows go, and so does the header where files that were joined end to end repeat it.
    skipped = np.isin(cells[:, 0], np.array(["", header[0]], object))
    skipped[skipped] = (cells[skipped] == "").all(axis=1) | (cells[skipped, :-1] == header).all(axis=1)
    return pd.DataFrame(cells[~skipped], lines[~skipped], dtype=object, copy=False)


def _named(frame: pd.DataFrame, header: list[str], name: str, expect: Sequence[str]) -> pd.DataFrame:
    """Give the columns their names, and drop the empty ones and pandas' index."""
    names = [" ".join(cell.replace("\ufeff", "").split()) for cell in (*header, "")]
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
