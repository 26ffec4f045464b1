"""The hooks of hms.yaml."""

from pathlib import Path

import numpy as np
import pandas as pd


def recordings(table: pd.DataFrame, part: str) -> pd.DataFrame:
    """A row for each EEG, as the test table has: its middle window, with the votes of all its windows."""
    if part == "test":
        return table
    eegs, votes = table.groupby("eeg_id"), list(table.filter(regex="_vote$"))
    is_middle = eegs.cumcount() == eegs.eeg_id.transform("size") // 2
    return table.assign(**eegs[votes].transform("sum"))[is_middle]


def spectrogram(row: dict[str, str], paths: list[Path]) -> np.ndarray:
    """Ten minutes, at a row every two seconds. A test file holds no more than that."""
    start = int(float(row.get("spectrogram_label_offset_seconds", 0))) // 2
    return np.log1p(pd.read_parquet(paths[0]).iloc[start : start + 300, 1:].to_numpy())
