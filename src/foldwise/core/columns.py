"""How a table column's text becomes numbers, for a network or a stacker."""

from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel, model_validator

_MOST_CATEGORIES = 64
_OLD_BOUND = 100.0
"""For a checkpoint that recorded no range."""
_MISSING = ("", "nan", "na", "n/a", "null")


class Column(BaseModel):
    name: str
    categories: list[str] | None = None
    """None for a numeric column."""
    mean: float = 0.0
    spread: float = 1.0
    bounds: tuple[float, float] = (-_OLD_BOUND, _OLD_BOUND)
    """Of the scaled value. A model has learned nothing of what lies far outside the training rows."""

    @classmethod
    def fit(cls, text: pd.Series) -> Self:
        present = text[~text.str.lower().isin(_MISSING)]
        numbers = numbers_in(present)
        if len(numbers) and np.isfinite(numbers).all():
            return cls._fit_numbers(str(text.name), numbers)
        commonest = present.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        return cls(name=str(text.name), categories=sorted(commonest.index[:_MOST_CATEGORIES]))

    @classmethod
    def _fit_numbers(cls, name: str, numbers: np.ndarray) -> Self:
        from sklearn.preprocessing import StandardScaler  # It takes a second, and few runs need it.

        scaler = StandardScaler().fit(numbers[:, None])
        mean, spread = scaler.mean_[0], scaler.scale_[0]
        low, high = (numbers.min() - mean) / spread, (numbers.max() - mean) / spread
        return cls(name=name, mean=mean, spread=spread, bounds=(2 * low - high, 2 * high - low))

    @model_validator(mode="after")
    def _bound_an_old_constant(self) -> Self:
        """An older checkpoint took a constant column's rounding error for its spread."""
        if "bounds" not in self.model_fields_set and self.spread < 1e-12 * abs(self.mean):
            self.bounds = (-1.0, 1.0)  # Its own value was scaled to one of these.
        return self

    def encode(self, text: pd.Series) -> np.ndarray:
        """The value, then a flag for one that is missing or was never seen in training."""
        if self.categories is None:
            scaled = (numbers_in(text) - self.mean) / self.spread
            known = np.isfinite(scaled)
            return np.column_stack([np.where(known, scaled.clip(*self.bounds), 0), ~known])
        codes = pd.Index(self.categories).get_indexer(text)
        return np.eye(len(self.categories) + 1)[codes]


def numbers_in(text: pd.Series) -> np.ndarray:
    return pd.to_numeric(text.str.replace(",", "."), errors="coerce").to_numpy(np.float64, na_value=np.nan)
