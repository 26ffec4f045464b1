"""What is needed to predict beside the weights, with how table columns are encoded. A checkpoint holds it."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from pydantic import BaseModel

from foldwise.artifacts.task import Task
from foldwise.config.images import HookedImages, ImageOptions
from foldwise.config.input import InputSpec, Resize, sides
from foldwise.config.recipe import Recipe
from foldwise.config.training import ModelConfig
from foldwise.core import plugins
from foldwise.core.columns import Column
from foldwise.core.records import Record
from foldwise.targets.output import OutputTransform

_WIDTH_STEP = 16
"""Folds that saw a category more or less still get one shape, and so one compiled step."""


class Metadata(BaseModel):
    columns: list[Column] = []

    @classmethod
    def fit(cls, table: pd.DataFrame) -> Self:
        return cls(columns=[Column.fit(table[name]) for name in table.columns])

    @property
    def width(self) -> int:
        used = sum(2 if column.categories is None else len(column.categories) + 1 for column in self.columns)
        return -(-used // _WIDTH_STEP) * _WIDTH_STEP

    def encode(self, table: pd.DataFrame) -> np.ndarray:
        """float32, (rows, width). A column that the table lacks counts as missing."""
        encoded = np.zeros((len(table), self.width), np.float32)
        if self.columns:
            text = table.reindex(columns=[column.name for column in self.columns], fill_value="")
            used = np.hstack([column.encode(text[column.name]) for column in self.columns])
            encoded[:, : used.shape[1]] = used
        return encoded


class ModelSpec(Record):
    FORMAT = 2

    task: Task
    head: OutputTransform
    metadata: Metadata
    model: ModelConfig
    source: str | None = None
    """The text of a `file.py:factory` model, so that the checkpoint works away from that file."""
    image_size: int | tuple[int, int]
    resize: Resize = "crop"
    stored_size: int
    image_options: ImageOptions | HookedImages
    mean: tuple[float, ...] = InputSpec.mean
    std: tuple[float, ...] = InputSpec.std

    @classmethod
    def of(cls, recipe: Recipe, task: Task, head: OutputTransform, metadata: Metadata) -> Self:
        file = plugins.plugin_file(recipe.model.name)
        return cls(
            task=task,
            head=head,
            metadata=metadata,
            model=recipe.model,
            source=file.read_text(encoding="utf-8") if file and file.is_file() else None,
            image_size=recipe.train.image_size,
            resize=recipe.input.resize,
            stored_size=recipe.input.stored_size,
            image_options=recipe.input.options,
        )

    @property
    def input(self) -> InputSpec:
        stored = self.stored_size, self.image_options
        return InputSpec(*sides(self.image_size), *stored, self.resize, self.mean, self.std)

    def normalised_as(self, pretrained: Mapping[str, Any]) -> Self:
        """With the mean and std of a backbone's `pretrained_cfg`, unless the pixels are standardised."""
        channels, update = self.input.channels, {}
        for key, own, neutral in (("mean", self.mean, 0.0), ("std", self.std, 1.0)):
            values = tuple(pretrained[key]) if len(pretrained.get(key, ())) in (3, channels) else own
            if self.input.scale == "image":
                values = (neutral,)
            elif self.input.scale == "train":
                values = own
            update[key] = values if len(values) == channels else (sum(values) / len(values),) * channels
        return self.model_copy(update=update)
