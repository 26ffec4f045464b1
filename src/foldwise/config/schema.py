"""The whole config."""

import math
from pathlib import Path
from typing import Any

from pydantic import Field

from foldwise.config.ensemble import EnsembleConfig
from foldwise.config.images import AugmentConfig, LoaderConfig, ShardsConfig
from foldwise.config.input import InputSpec
from foldwise.config.kaggle import KaggleConfig
from foldwise.config.recipe import Recipe, dotted, portable
from foldwise.config.section import Section
from foldwise.config.task import FoldsConfig, TaskConfig
from foldwise.config.training import DeviceConfig, ModelConfig, PredictConfig, TrainConfig

_CROP_MARGIN = 1.25
_SHAPES_WEIGHTS: dict[str, Any] = {
    "task": {"images": {"windows"}},
    "shards": {"size"},
    "augment": True,
    "model": True,
    "train": True,
}
_CHOOSES_WHAT_AND_WHEN = {"train": {"seeds", "refit", "hours", "checkpoint_minutes", "resume_from"}}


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

    @property
    def recipe(self) -> Recipe:
        side = self.train.image_size
        spec = InputSpec(side, side, self.shards.size or math.ceil(side * _CROP_MARGIN), self.task.images)
        return Recipe(spec, self.augment, self.model, self.train)

    def recipe_keys(self) -> dict[str, Any]:
        """The recipe's dotted keys that are not at their defaults, in the same form on every machine."""
        tree = self.model_dump(
            mode="json", include=_SHAPES_WEIGHTS, exclude=_CHOOSES_WHAT_AND_WHEN, exclude_defaults=True
        )
        keys = dict(dotted(portable(tree)))
        if isinstance(self.model.pretrained, Path):
            keys["model.pretrained"] = self.model.pretrained.name
        return keys
