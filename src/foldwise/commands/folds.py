"""Split the training rows into folds."""

from typing import Any

import numpy as np

from foldwise.config import Config
from foldwise.session import Session


def folds(config: Config) -> dict[str, Any]:
    session = Session(config)
    table, duplicates = session.fold_store.table, session.fold_store.describe()
    return {
        "path": str(table.path),
        "count": table.count,
        "sizes": np.bincount(table.folds[table.folds >= 0]).tolist(),
        "inferred": dict(session.competition.inferred),
        "duplicates": duplicates,
    }
