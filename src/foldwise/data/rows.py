"""A competition's rows by their content, which is what models and predictions are known by."""

from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy import sparse

from foldwise.artifacts.origin import Rows, digest64
from foldwise.data.competition import Competition


def rows_of(
    competition: Competition, pixels: np.ndarray, inputs: Sequence[str], labels: Sequence[str]
) -> Rows:
    """`inputs` are the table columns that the network sees, and `labels` others that it learns."""
    ids, extra = competition.ids.copy(), competition.extra
    ids[competition.test] = "test/" + ids[competition.test]  # Test ids may start again from 0.
    tables = np.zeros(len(ids), np.uint64)
    tables[extra] = 1 + pd.Series(ids[extra]).groupby(ids[extra]).cumcount().to_numpy()
    return Rows(
        ids=_digests(name.encode(errors="surrogatepass") for name in ids),
        tables=tables,
        pixels=pixels,
        columns=_columns(competition, inputs),
        labels=_labels(competition) ^ _columns(competition, labels),
    )


def _labels(competition: Competition) -> np.ndarray:
    if (masks := competition.labels.masks) is not None:
        drawn = (list(row) if any(map(float, row)) else [] for row in masks)
        return _digests(repr(row).encode() for row in drawn)
    cells = sparse.csr_array(competition.labels.cells).sorted_indices()
    cells.eliminate_zeros()
    values = np.column_stack([cells.indices, np.nan_to_num(cells.data, nan=np.inf)]).astype("<f8")
    return _digests(values[start:end].tobytes() for start, end in pairwise(cells.indptr.tolist()))


def _columns(competition: Competition, names: Sequence[str]) -> np.ndarray:
    if not names:
        return np.zeros(len(competition.ids), np.uint64)
    cells = competition.columns.reindex(columns=list(names), fill_value="").to_numpy(object)
    return _digests("\0".join(row).encode(errors="surrogatepass") for row in cells)


def _digests(values: Iterable[bytes]) -> np.ndarray:
    return np.fromiter(map(digest64, values), np.uint64)
