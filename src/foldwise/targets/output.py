"""What the network's outputs mean, and how they become the task's predictions."""

from typing import Literal, Self

import numpy as np
from pydantic import BaseModel
from scipy.special import expit, softmax

from foldwise.targets.matrix import Labels


class OutputTransform(BaseModel):
    link: Literal["softmax", "sigmoid", "linear"]
    names: list[str]
    """One for each of the network's outputs."""
    offset: list[float] | None = None
    scale: list[float] | None = None
    """Regression learns standardised targets."""
    to_task: list[list[float]] | None = None
    """For a finer label: the task's mean label within each fine class."""

    @classmethod
    def for_fine_label(cls, names: list[str], fine: np.ndarray, labels: Labels) -> Self:
        """`fine` is each training row's place in `names`."""
        means = [(labels.take(fine == k) if k in fine else labels).mean() for k in range(len(names))]
        return cls(link="softmax", names=names, to_task=np.array(means).tolist())

    def targets(self, labels: Labels) -> Labels:
        if self.link != "linear":
            return labels
        return Labels.of(((labels[:] - self.offset) / self.scale).astype(np.float32))

    def predictions(self, logits: np.ndarray) -> np.ndarray:
        if self.link == "linear":
            values = logits * self.scale + self.offset
        else:
            values = softmax(logits, axis=-1) if self.link == "softmax" else expit(logits)
        return (values if self.to_task is None else values @ self.to_task).astype(np.float32)
