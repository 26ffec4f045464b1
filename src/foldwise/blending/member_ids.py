"""Find the ids in anyone's prediction file, so that rows are never joined by position."""

import re

import numpy as np
import pandas as pd

from foldwise.core.errors import InputError, some

ROW_NUMBERS = re.compile(r"(unnamed.*|index|idx|level_0|row(_?(number|no|num))?|)", re.IGNORECASE)
"""What a saved row counter is called."""
_SPELLING = r"^.*[/\\]|\.(?:jpe?g|png|dcm|tiff?|webp|bmp|0+)$"
_SAMPLE = 200


def locate_rows(
    frame: pd.DataFrame, name: str, column: str, known: np.ndarray, part: str
) -> tuple[str, np.ndarray]:
    """The id column, and where each row stands in `known` (-1 for an id that is not there).

    `column` is what the task calls its ids, and `part` what `known` is, for messages.
    """
    lookup = _Lookup(known)
    if column not in frame:
        column = _likeliest_column(frame, name, column, lookup, part)
    ids = frame[column]
    if (ids == "").any():
        raise InputError(
            f'{name}, row {ids.index[ids == ""][0]}: "{column}" is empty.', "Give every row its id."
        )
    at = lookup.find(ids)
    if (at < 0).all():
        raise InputError(
            f'{name}: none of its ids in "{column}" ({some(ids, 2)}) is a {part} id ({some(known[:2])}).',
            "Check that the oof and test files are not swapped, and that they are from this competition.",
        )
    _refuse_repeats(ids[at >= 0], at[at >= 0], name)
    return column, at


class _Lookup:
    """Ids as the tables write them, or else without folder, extension, leading zeros or a final ".0"."""

    def __init__(self, known: np.ndarray) -> None:
        self.exact = pd.Index(known)
        self._loose: pd.Series | None = None

    def find(self, ids: pd.Series) -> np.ndarray:
        at = self.exact.get_indexer(ids)
        if (missed := at < 0).any():
            if self._loose is None:
                bare = _bare(self.exact.to_series())
                self._loose = pd.Series(np.arange(len(bare)), bare)[~bare.duplicated(keep=False).to_numpy()]
            at[missed] = self._loose.reindex(_bare(ids[missed]), fill_value=-1)
        return at


def _bare(ids: pd.Series) -> pd.Series:
    return ids.str.replace(_SPELLING, "", regex=True, case=False).str.replace(r"^0+(?=\d+$)", "", regex=True)


def _likeliest_column(frame: pd.DataFrame, name: str, expected: str, lookup: _Lookup, part: str) -> str:
    sample = frame.iloc[:: max(len(frame) // _SAMPLE, 1)]
    found = {
        column: len(set(lookup.find(sample[column])) - {-1})
        for column in frame
        if not _counts_rows(frame[column], column)
    }
    best = max(found, key=found.__getitem__, default=None)
    if best is None or found[best] < max(min(len(sample), len(lookup.exact)) / 4, 1):
        raise InputError(
            f"{name} has no column of {part} ids, such as {lookup.exact[0]} (it has: {some(frame, 8)}).",
            f'Add a column "{expected}". Members are joined by id, never by position.',
        )
    return best


def _counts_rows(cells: pd.Series, column: str) -> bool:
    """Where ids are whole numbers, a row counter would pass for them."""
    if "id" in re.split(r"[\W_]+", column.lower()) or not cells.head(_SAMPLE).str.isdigit().all():
        return False
    steps = pd.to_numeric(cells, errors="coerce").diff().iloc[1:]
    return bool(ROW_NUMBERS.fullmatch(column) or (cells.iloc[0] in ("0", "1") and (steps == 1).all()))


def _refuse_repeats(ids: pd.Series, at: np.ndarray, name: str) -> None:
    again = pd.Index(at).duplicated()
    if again.any():
        first, second = ids.index[at == at[again][0]][:2]
        raise InputError(
            f'{name}, rows {first} and {second}: id "{ids[second]}" is repeated ({again.sum():,} in all).',
            "Keep one row an id. Average the rows first if they are folds, seeds or views of one image.",
        )
