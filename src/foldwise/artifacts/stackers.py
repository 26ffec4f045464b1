"""A fitted stacker as plain numbers. A blend's record and a bundle hold it, and NumPy alone applies it."""

from typing import Literal

import numpy as np
from pydantic import BaseModel

from foldwise.core.columns import Column


class StackInputs(BaseModel, frozen=True):
    """How predictions and table columns become features. No label has a part in it."""

    members: list[str]
    centres: list[list[float]]
    scales: list[list[float]]
    """Both (outputs, members): they standardise each member's logits or amounts."""
    columns: list[Column]
    group: str | None
    """The column that names a row's group, where features are relative to it."""
    largest_group: int

    @property
    def needed(self) -> list[str]:
        """The columns that a table must have."""
        return [column.name for column in self.columns] + ([self.group] if self.group else [])


class Tree(BaseModel, frozen=True):
    """A full binary tree, level by level: node n has the children 2n + 1 and 2n + 2."""

    features: list[int]
    thresholds: list[float]
    """A row goes right if its feature is above this."""
    leaves: list[float]

    def predict(self, design: np.ndarray) -> np.ndarray:
        features, thresholds = np.array(self.features), np.array(self.thresholds)
        rows, nodes = np.arange(len(design)), np.zeros(len(design), np.int64)
        for _ in range(len(features).bit_length()):
            nodes = 2 * nodes + 1 + (design[rows, features[nodes]] > thresholds[nodes])
        return np.array(self.leaves)[nodes - len(features)]


class OutputModel(BaseModel, frozen=True):
    """One output's logit or standardised amount: a linear function of the first features, plus trees."""

    intercept: float
    coefficients: list[float]
    trees: list[Tree] = []

    def predict(self, design: np.ndarray) -> np.ndarray:
        linear = self.intercept + design[:, : len(self.coefficients)] @ np.array(self.coefficients)
        return sum((tree.predict(design) for tree in self.trees), linear)


class StackerRecord(BaseModel, frozen=True):
    name: str
    inputs: StackInputs
    models: list[OutputModel | None]
    """One for each output. None keeps the members' mean, as where there was too little to learn from."""


class Reliance(BaseModel, frozen=True):
    """How far a stacker's predictions move when one input is shuffled, as a share of that for all inputs."""

    source: Literal["member", "column", "group"]
    name: str
    share: float
