"""The tables hook of recursion.yaml."""

import pandas as pd


def batches(table: pd.DataFrame, part: str) -> pd.DataFrame:
    """Folds keep each experiment whole. A lone one cannot be held out, so its wells get no batch."""
    return table.assign(batch=table.experiment if table.experiment.nunique() > 1 else None)
