"""The whole config."""

import math
from operator import attrgetter
from pathlib import Path
from typing import Any, Self

from pydantic import Field, model_validator

from foldwise.config.audit import AuditConfig
from foldwise.config.ensemble import EnsembleConfig
from foldwise.config.images import AugmentConfig, ImageOptions, LoaderConfig, ShardsConfig
from foldwise.config.input import InputSpec, sides
from foldwise.config.kaggle import KaggleConfig
from foldwise.config.recipe import Recipe, dotted, portable
from foldwise.config.section import Section
from foldwise.config.sweep import SweepConfig
from foldwise.config.task import FoldsConfig, TaskConfig
from foldwise.config.training import DeviceConfig, ModelConfig, PredictConfig, TrainConfig
from foldwise.core.errors import InputError

CROP_MARGIN = 1.25
_NO_LIMIT = 1_000_000
_ONLY_FOR_MASKS = "task.masks model.decoder model.presence"
_NOT_FOR_MASKS = (
    "task.heads task.bounds task.answer task.extra task.top_k task.hooks.submission task.images.middle "
    "model.metadata model.pooling model.probe model.dropout train.class_weights train.balanced_sampling "
    "train.heads train.fine_label train.pseudo_labels.teachers predict.scales predict.crops"
)
_SHAPES_WEIGHTS: dict[str, Any] = {
    "task": {"images": ImageOptions.model_fields.keys() - {"max_pixels"}, "hooks": {"pixels"}},
    "shards": {"size"},
    "augment": True,
    "model": True,
    "train": True,
}
_CHOOSES_WHAT_AND_WHEN = {
    "train": {"folds", "seeds", "refit", "hours", "checkpoint_minutes", "resume_from", "loggers"}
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
    sweep: SweepConfig = SweepConfig()
    audit: AuditConfig = AuditConfig()
    kaggle: KaggleConfig = KaggleConfig()
    paths: PathsConfig = PathsConfig()

    @model_validator(mode="after")
    def _suits_the_input(self) -> Self:
        height, width = sides(self.train.image_size)
        views = {"predict.tta": self.predict.tta, "model.probe.views": getattr(self.model.probe, "views", "")}
        for key in (key for key in views if views[key] == "dihedral" and height != width):
            raise InputError(
                f"{key}: dihedral swaps the height and the width, and the input is {height} x {width}.",
                f"Set {key}=flips, or make train.image_size a square.",
            )
        if self.model.items != "mean" and self.task.images.stored.items == 1:
            raise InputError(
                f"model.items is {self.model.items}, and a row has only one image.",
                "Say how many slices or tiles to take with task.images.items, or remove model.items.",
            )
        return self

    @model_validator(mode="after")
    def _suits_masks(self) -> Self:
        has_masks, resize = self.task.has_masks, self.train.resize
        unfit = [
            key for key in (_NOT_FOR_MASKS if has_masks else _ONLY_FOR_MASKS).split() if self._is_set(key)
        ]
        unfit += [f"train.resize={resize}"] * (resize == ("crop" if has_masks else "tile"))
        if not has_masks and unfit:
            raise InputError(f"{unfit[0]} is for masks.", "Set task.kind=segmentation, or remove it.")
        unfit += ["ensemble.method=rank"] * (self.ensemble.method == "rank")
        unfit += ["A member made of files"] * any(not isinstance(m, str) for m in self.ensemble.members)
        unfit += ["A row of several images"] * (self.task.images.stored.items > 1)
        if has_masks and unfit:
            raise InputError(f"{unfit[0]} does not go with masks.", "Remove it. See docs/masks.md.")
        return self

    def _is_set(self, key: str) -> bool:
        section, _, name = key.rpartition(".")
        owner = attrgetter(section)(self)
        return getattr(owner, name) != type(owner).model_fields[name].get_default(call_default_factory=True)

    @property
    def recipe(self) -> Recipe:
        height, width = sides(self.train.image_size)
        resize = self.train.resize or (
            "squash" if self.augment.has("Resize") or self.task.has_masks else "crop"
        )
        usual = _NO_LIMIT if resize == "tile" else math.ceil(max(height, width) * CROP_MARGIN)
        stored_size = self.shards.size or usual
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
