"""What a plan is made from: the data, the machine, and what the user has stated."""

import math
from dataclasses import dataclass
from typing import Self

from pydantic import BaseModel

from foldwise.config import Config
from foldwise.config.input import sides
from foldwise.config.recipe import dotted
from foldwise.core import host
from foldwise.device.plan import choose

VIEWS = {"none": 1, "hflip": 2, "flips": 4, "dihedral": 8}


class DataProfile(BaseModel, frozen=True):
    rows: int
    """Labelled ones."""
    test_rows: int
    folds: int
    outputs: int
    height: int
    width: int
    """Of a typical image, as it is read. They are equal where the images' proportions differ."""
    shorter_side: int
    """The longest that was seen."""
    items: int = 1
    is_photo: bool = True
    """In 8-bit colour, like what backbones are pretrained on."""
    is_volume: bool = False
    has_classes: bool = True
    has_gallery: bool = False
    has_masks: bool = False
    empty_share: float = 0.0
    """Of the rows, for masks."""
    thickness: float = 0.0
    """A typical mask's mean run, as a share of the image's side."""
    has_rare_positives: bool = False
    """And a metric that does not mind if they are drawn more often."""
    metric: str = ""
    read_seconds: float = 0.0
    """To decode a row, with all CPUs at work."""

    @property
    def side(self) -> float:
        """Of a square with as many pixels."""
        return math.sqrt(self.height * self.width)

    @property
    def fold_rows(self) -> float:
        return self.rows / self.folds


@dataclass(frozen=True)
class Machine:
    kind: str = "cpu"
    cores: int = 1
    """That share a batch."""
    lanes: int = 1
    """How many folds train at once."""
    cpus: int = 2

    @classmethod
    def of(cls, config: Config) -> Self:
        plan = choose(config.device)
        cores, lanes = (1, plan.cores) if plan.mode == "folds" else (plan.cores, 1)
        return cls(plan.kind, cores, lanes, host.usable_cpus())

    @property
    def is_accelerator(self) -> bool:
        return self.kind in ("tpu", "cuda")


@dataclass(frozen=True)
class Stated:
    """The user's keys, which no choice overrules, and the values of those that bear on the cost."""

    keys: frozenset[str] = frozenset()
    shape: tuple[int, int] | None = None
    stored_size: int | None = None
    epochs: int | None = None
    batch_size: int | None = None
    views: int | None = None
    crops: int = 1
    folds: tuple[int, ...] = ()
    seeds: int = 1
    refit: bool = False
    frozen: bool | None = None
    """Whether every backbone must be frozen, or none may be."""

    @classmethod
    def of(cls, config: Config) -> Self:
        keys = frozenset(dict(dotted(config.model_dump(mode="json", exclude_unset=True))))
        has, model, train, predict = cls(keys).has, config.model, config.train, config.predict
        return cls(
            keys,
            sides(train.image_size) if has("train.image_size") else None,
            config.shards.size,
            train.epochs if has("train.epochs") else None,
            train.batch_size if has("train.batch_size") else None,
            VIEWS[predict.tta] if has("predict.tta") else None,
            len(predict.scales) * (5 if predict.crops == "five" else 1),
            train.folds,
            len(train.seeds),
            train.refit,
            bool(model.probe) if has("model.probe") or model.learns_items else None,
        )

    def has(self, key: str) -> bool:
        """Whether it, or anything under it, is stated."""
        return any(f"{own}.".startswith(f"{key}.") for own in self.keys)
