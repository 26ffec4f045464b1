"""The tables hook of rsna-lumbar.yaml."""

from collections.abc import Callable

import pandas as pd

SERIES = {"t1": "Sagittal T1", "t2": "Sagittal T2/STIR", "axial": "Axial T2"}


def with_series(table: pd.DataFrame, part: str, read: Callable[[str], pd.DataFrame]) -> pd.DataFrame:
    """A row for each study, with the id of its first series of each kind, or a gap where it has none."""
    series = read(f"{part}_series_descriptions.csv").drop_duplicates(["study_id", "series_description"])
    studies = table if part == "train" else table[["study_id"]].drop_duplicates()
    for column, description in SERIES.items():
        ids = series[series.series_description == description].set_index("study_id").series_id.astype(str)
        studies = studies.assign(**{column: studies.study_id.map(ids)})
    return studies
