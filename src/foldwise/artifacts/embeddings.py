"""One frozen backbone's features, stored by each row's pixels, in chunks that several workers may add to."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.core import console
from foldwise.core.files import atomic
from foldwise.core.records import key_of

FORMAT = 1
"""It is in the folder's name. Another format's embeddings are computed again, as anything in the cache is."""


@dataclass(frozen=True)
class EmbeddingCache:
    """Of one view. A chunk holds digests of pixels, and a row of features for each."""

    folder: Path
    width: int

    @classmethod
    def of(cls, cache: Path, backbone: str, view: object, width: int) -> "EmbeddingCache":
        """`backbone` is the key of all but the view that turns pixels into features."""
        return cls(cache / "embeddings" / f"format{FORMAT}-{backbone}" / key_of(view), width)

    def read(self, pixels: np.ndarray) -> np.ndarray:
        """float32, (len(pixels), width), and NaN for those that are not stored. `pixels` are unique."""
        values, wanted = np.full((len(pixels), self.width), np.nan, np.float32), pd.Index(pixels)
        for path in sorted(self.folder.glob("*.npz")):
            try:
                with path.open("rb") as file, np.load(file) as chunk:
                    places = wanted.get_indexer(chunk["pixels"])
                    if (found := places >= 0).any():
                        values[places[found]] = chunk["values"][found]
            except (OSError, ValueError, EOFError, KeyError, zipfile.BadZipFile):
                console.warn(f"{path} is damaged, so its embeddings are computed again.")
                path.unlink(missing_ok=True)
        return values

    def add(self, pixels: np.ndarray, values: np.ndarray) -> None:
        with atomic(self.folder / f"{key_of(pixels)}.npz") as temporary, temporary.open("wb") as file:
            np.savez(file, pixels=pixels, values=values)
