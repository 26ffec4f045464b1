"""Where a table starts in a text file, and what separates its cells."""

import csv
import io
import itertools
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

_SEPARATORS = "\t;|,"  # The comma comes last and so loses ties: it may be a decimal mark.
_ROWS_LOOKED_AT = 60


class Row(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]


def spelling(name: str) -> str:
    """What is left of a name without its letter case, its stray spaces and the form of its accents."""
    return " ".join(unicodedata.normalize("NFKC", name).split()).casefold()


def find_layout(head: str, expect: Sequence[str]) -> tuple[str, Row] | None:
    """The separator and the header row of a file that starts with `head`, or None if it is blank."""
    wanted = {spelling(name) for name in expect}
    readings = {separator: _rows(head, separator) for separator in _SEPARATORS}
    separator = max(readings, key=lambda separator: _fit(readings[separator], wanted))
    if not _fit(readings[separator], wanted)[1]:
        separator = ","
    rows = readings[separator]
    return (separator, _header(rows, wanted)) if rows else None


def _rows(head: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(head, newline=""), delimiter=separator, skipinitialspace=True)
    rows: list[Row] = []
    line = 0
    try:
        for cells in itertools.takewhile(lambda _: len(rows) < _ROWS_LOOKED_AT, reader):
            if any(stripped := [cell.strip() for cell in cells]):
                rows.append(Row(line + 1, reader.line_num, stripped))
            line = reader.line_num
    except csv.Error:  # An unclosed quote, which the full reading will name.
        pass
    return rows


def _fit(rows: list[Row], wanted: set[str]) -> tuple[int, int]:
    """How well a separator explains the rows: expected names that it frees, then rows that it cuts alike."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    names = max((_matches(row, wanted) for row in rows if len(row.cells) > 1), default=0)
    return names, max(widths.values(), default=0)


def _matches(row: Row, wanted: set[str]) -> int:
    return len(wanted.intersection(map(spelling, row.cells)))


def _header(rows: list[Row], wanted: set[str]) -> Row:
    """The first row with the most expected names, or else the first that fills the columns in use."""
    filled = [{at for at, cell in enumerate(row.cells) if cell} for row in rows]
    counts = Counter(at for cells in filled for at in cells)
    # pandas leaves the name of its index column empty.
    used = {at for at, count in counts.items() if at > 0 and count > len(rows) / 2}
    full = next((number for number, cells in enumerate(filled) if used <= cells), 0)
    named = max(range(len(rows)), key=lambda n: (_matches(rows[n], wanted), n == full))
    # Below the first full row, a lone match is more likely a label that happens to be called "label".
    above = _matches(rows[named], wanted) > 0 and (named < full or len(filled[named]) > 1 or not used)
    return rows[named if above else full]
