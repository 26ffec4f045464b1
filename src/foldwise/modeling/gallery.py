"""The photos whose individuals are known, as embeddings, for nearest neighbours."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Gallery:
    embeddings: np.ndarray
    """(photos, features), each of length 1."""
    classes: np.ndarray
    """Each photo's individual, in ascending order."""

    @classmethod
    def of(cls, embeddings: np.ndarray, classes: np.ndarray) -> Self:
        order = np.argsort(classes, kind="stable")
        return cls(embeddings[order], classes[order].astype(np.int64))

    def similarities(self, embeddings: np.ndarray, outputs: int) -> np.ndarray:
        """The cosine to each individual's nearest photo. Only an individual with no photo here gets 0."""
        known, starts = np.unique(self.classes, return_index=True)
        values = np.zeros((*embeddings.shape[:-1], outputs), np.float32)
        nearest = np.maximum.reduceat(embeddings @ self.embeddings.T, starts, axis=-1)
        values[..., known] = nearest.clip(1e-6, 1)
        return values
