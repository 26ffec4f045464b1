"""The whole config."""

import math
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from foldwise.config.ensemble import EnsembleConfig
from foldwise.config.images import AugmentConfig, ImageOptions, LoaderConfig, ShardsConfig
from foldwise.config.input import InputSpec, sides
from foldwise.config.kaggle import KaggleConfig
from foldwise.config.recipe import Recipe, dotted, portable
from foldwise.config.section import Section
from foldwise.config.task import FoldsConfig, TaskConfig
from foldwise.config.training import DeviceConfig, ModelConfig, PredictConfig, TrainConfig
from foldwise.core.errors import InputError

_CROP_MARGIN = 1.25
_SHAPES_WEIGHTS: dict[str, Any] = {
    "task": {"images": ImageOptions.model_fields.keys() - {"max_pixels"}, "hooks": {"pixels"}},
    "shards": {"size"},
    "augment": True,
    "model": True,
    "train": True,
}
_CHOOSES_WHAT_AND_WHEN = {
    "train": {"seeds", "refit", "hours", "checkpoint_minutes", "resume_from", "loggers"}
}


class PathsConfig(Section):
    data: Path = Field(Path("data"), description="Downloads, folds, shards, runs and reports.")
    submissions: Path = Field(Path("submissions"), description="Submission files and their ledger.")


class Config(Section):
    name: str = Field(
        "run",
        pattern=r"^\w[\w .+=@,()-]*$",
        description="Names the run's folder and its submission. In a file, the default is the file's stem.",
    )
    task: TaskConfig = TaskConfig()
    folds: FoldsConfig = FoldsConfig()
    shards: ShardsConfig = ShardsConfig()
    augment: AugmentConfig = AugmentConfig()
    loader: LoaderConfig = LoaderConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    predict: PredictConfig = PredictConfig()
    device: DeviceConfig = DeviceConfig()
    ensemble: EnsembleConfig = EnsembleConfig()
    kaggle: KaggleConfig = KaggleConfig()
    paths: PathsConfig = PathsConfig()

    @model_validator(mode="after")
    def _suits_the_input(self) -> Self:
        height, width = sides(self.train.image_size)
        if self.predict.tta == "dihedral" and height != width:
            raise InputError(
                f"predict.tta: dihedral swaps the height and the width, and the input is {height} x {width}.",
                "Set predict.tta=flips, or make train.image_size a square.",
            )
        if self.model.items != "mean" and self.task.images.stored.items == 1:
            raise InputError(
                f"model.items is {self.model.items}, and a row has only one image.",
                "Say how many slices or tiles to take with task.images.items, or remove model.items.",
            )
        return self

    @property
    def recipe(self) -> Recipe:
        height, width = sides(self.train.image_size)
        stored_size = self.shards.size or math.ceil(max(height, width) * _CROP_MARGIN)
        resize = self.train.resize or ("squash" if self.augment.has("Resize") else "crop")
        spec = InputSpec(height, width, stored_size, self.task.image_options, resize)
        return Recipe(spec, self.augment, self.model, self.train)

    def recipe_settings(self) -> dict[str, Any]:
        """The recipe's dotted keys that are not at their defaults."""
        tree = self.model_dump(
            mode="json", include=_SHAPES_WEIGHTS, exclude=_CHOOSES_WHAT_AND_WHEN, exclude_defaults=True
        )
        return dict(dotted(tree))

    def recipe_keys(self) -> dict[str, Any]:
        """`recipe_settings`, in the same form on every machine."""
        keys = portable(self.recipe_settings())
        if isinstance(self.model.pretrained, Path):
            keys["model.pretrained"] = self.model.pretrained.name
        return keys
