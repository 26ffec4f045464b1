"""The map from samples to answers: the images that are scored and submitted as one."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.task import Task
from foldwise.targets import target_for


@dataclass(frozen=True)
class Answers:
    """Of one table's rows. Predictions are stored by image, and reduced only where they are used."""

    task: Task
    ids: np.ndarray
    names: np.ndarray | None
    """Each image's answer. None where each is its own."""
    reduce: str

    def leading(self, ids: np.ndarray) -> np.ndarray:
        """Which of these images stand for their answers: the first of each."""
        return np.ones(len(ids), bool) if self.names is None else ~pd.Index(self._codes(ids)).duplicated()

    def labels(self, ids: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """For each image, its answer's label. Loading has refused any that a maximum would not settle."""
        return labels if self.names is None else self._by_answer(ids, labels, "max")

    def pooled(self, predictions: Predictions) -> Predictions:
        """For each image, its answer's prediction."""
        if self.names is None:
            return predictions
        values = self._by_answer(predictions.ids, predictions.values, self.reduce)
        return replace(predictions, values=target_for(self.task).normalised(values))

    def blended(
        self, combine: Callable[[Sequence[np.ndarray]], np.ndarray], members: Sequence[np.ndarray]
    ) -> np.ndarray:
        """For each of the first images, the blend of the members' answers. Ranks count an answer once."""
        if self.names is None:
            return combine(members)
        ids = self.ids[: len(members[0])]
        leading = self.leading(ids)
        return combine([self.pooled(Predictions(ids, one)).values[leading] for one in members])[
            self._codes(ids)
        ]

    def _codes(self, ids: np.ndarray) -> np.ndarray:
        """Numbers for the answers, in the order that they first appear."""
        assert self.names is not None
        at = pd.Index(self.ids).get_indexer(ids)
        return pd.factorize(np.append(self.names, "")[at])[0]

    def _by_answer(self, ids: np.ndarray, values: np.ndarray, how: str) -> np.ndarray:
        return pd.DataFrame(values).groupby(self._codes(ids)).transform(how).to_numpy(values.dtype)
