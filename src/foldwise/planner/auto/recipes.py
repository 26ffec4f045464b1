"""From a choice of backbone, size and epochs to the keys of an ordinary config."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from foldwise.planner.auto.backbones import Backbone
from foldwise.planner.auto.facts import VIEWS, DataProfile, Machine, Stated
from foldwise.planner.auto.plan import Choice, Flip

_SIZES = (16, 24, 32, 48, 64, 96, 128, 160, 192, 224, 288, 352, 448, 512, 640, 768)
_TILED_SIZES = (1024, 1536, 2048, 3072, 4096, 6144, 8192)
_STORED_SIZES = (40, 80, 160, 320, 640, 1280)
"""Few, so that runs share their shards."""
_GMACS_A_CORE = 400
"""A batch of this much work fits in 16 GB."""
_TTA = {views: name for name, views in VIEWS.items()}
_PRETRAINING_SIDE = 224
_GROWTH, _FEWEST_TO_GROW, _COST_OF_GROWING = [0.5, 0.75], 6, 0.7


class Input(NamedTuple):
    height: int
    width: int
    stored_size: int
    tiles: float = 0.0
    """How many cover an image, if it is cut into tiles."""


@dataclass(frozen=True)
class Recipes:
    data: DataProfile
    machine: Machine
    stated: Stated
    flips: tuple[Flip, ...] = ()

    def best_size(self, backbone: Backbone) -> float:
        """The images' own, within reason. A network that shrinks them 32-fold gains if small ones grow."""
        data = self.data
        if self.stated.shape:
            return math.sqrt(math.prod(self.stated.shape))
        growth = 1 if backbone.is_3d else 4 if backbone.pretrained and not data.has_masks else 2
        usual = _SIZES[-1] if backbone.pretrained else _PRETRAINING_SIDE
        grown = max(data.side, min(growth * data.side, _PRETRAINING_SIDE))
        return min(grown, _TILED_SIZES[-1] if data.has_masks else usual)

    def sizes(self, backbone: Backbone) -> list[int]:
        best, least = self.best_size(backbone), 16 if backbone.is_3d else 32
        if self.stated.shape:
            return [round(best)]
        return [size for size in (*_SIZES, *_TILED_SIZES) if least <= size <= max(best * 1.05, least)]

    def best_epochs(self, backbone: Backbone) -> int:
        """Fewer for more rows, and more where much is learned afresh."""
        afresh = 3 if self.data.has_masks else 2.5 if self.data.has_gallery or not backbone.pretrained else 1
        usual = min(max(10 * (5000 / self.data.rows) ** 0.25, 4), 30)
        return self.stated.epochs or round(usual * afresh)

    def can_grow(self, backbone: Backbone, size: int) -> bool:
        """Whether early epochs may be smaller. A CPU saves most by it, and has nothing to compile again."""
        is_fixed = (
            backbone.is_stated
            or backbone.attention
            or self.stated.shape
            or self.stated.has("train.progressive")
        )
        return not (is_fixed or self.machine.is_accelerator) and 96 <= size <= _SIZES[-1]

    def full_epochs(self, backbone: Backbone, size: int, epochs: int) -> float:
        """How many epochs at the full size cost as much."""
        return epochs * (
            _COST_OF_GROWING if epochs >= _FEWEST_TO_GROW and self.can_grow(backbone, size) else 1
        )

    def epochs_within(self, backbone: Backbone, size: int, full_epochs: float) -> int:
        growing = int(full_epochs / _COST_OF_GROWING)
        return growing if growing >= _FEWEST_TO_GROW and self.can_grow(backbone, size) else int(full_epochs)

    def input(self, backbone: Backbone, size: int) -> Input:
        data, stated = self.data, self.stated
        shorter = round(size * min(data.height, data.width) / data.side)
        if not stated.shape and size in _TILED_SIZES:
            tile = 512 if self.machine.is_accelerator else 256
            return Input(tile, tile, stated.stored_size or shorter, 1.2 * (size / tile) ** 2)
        multiple = 32 if stated.has("model.decoder") else backbone.multiple
        height, width = stated.shape or (
            max(round(size * side / data.side / multiple), 1) * multiple for side in (data.height, data.width)
        )
        stored = next((each for each in _STORED_SIZES if each >= 1.1 * shorter), shorter)
        stored = min(shorter if backbone.is_3d else stored, data.shorter_side)
        return Input(height, width, stated.stored_size or max(stored, 8))

    def gmacs(self, backbone: Backbone, seen: Input) -> float:
        """For a row of a batch."""
        area = seen.height * seen.width / _PRETRAINING_SIDE**2
        growth = area * (1 + backbone.attention * area) / (1 + backbone.attention)
        return backbone.gmacs * growth * self.data.items * (1.5 if self.data.has_masks else 1)

    def batch_size(self, backbone: Backbone, seen: Input) -> int:
        """As large as the device likes, while an epoch keeps some twenty steps."""
        machine, rows = self.machine, self.data.rows * (seen.tiles or 1)
        usual = 128 if machine.is_accelerator else 16 if self.data.has_masks else 32
        fitting = machine.cores * _GMACS_A_CORE / self.gmacs(backbone, seen)
        share = min(usual, max(rows / 20, 8), max(fitting, 4)) / machine.cores
        return self.stated.batch_size or machine.cores * 2 ** max(int(math.log2(share)), 0)

    def view_counts(self, seen: Input) -> list[int]:
        """Of the TTAs that the safe flips allow."""
        if self.stated.views:
            return [self.stated.views]
        order, counts = ("HorizontalFlip", "VerticalFlip", "Transpose"), [1]
        for flip in order[: 2 + (seen.height == seen.width)]:
            if flip not in self.flips:
                break
            counts.append(2 * counts[-1])
        return counts

    def settings(self, backbone: Backbone, choice: Choice) -> dict[str, Any]:
        """By dotted key, less what the user has stated."""
        data, seen = self.data, self.input(backbone, choice.size)
        keys: dict[str, Any] = {"shards.size": seen.stored_size, "model.name": backbone.name}
        keys |= {"model.args": backbone.args} if backbone.args else {}
        keys |= {} if backbone.pretrained else {"model.pretrained": False}
        keys |= {"model.items": "3d", "model.pooling": "gem"} if backbone.is_3d else {}
        keys |= {
            "train.image_size": seen.height if seen.height == seen.width else [seen.height, seen.width],
            "train.resize": "tile" if seen.tiles else "crop" if self._can_crop else "squash",
            "train.batch_size": self.batch_size(backbone, seen),
            "predict.tta": _TTA[choice.views],
        }
        if choice.frozen:
            # Texture shows in the spread of the patches and at lower depths, and costs no more to read.
            keys |= {} if ":" in backbone.name else {"model.pooling": "multilevel"}
            keys["model.probe"] = {"views": "plain" if choice.views == 1 else _TTA[choice.views]}
        else:
            keys |= self._training(backbone, choice, seen)
            keys |= self._for_masks(backbone, choice) if data.has_masks else {}
        return {key: value for key, value in keys.items() if not self.stated.has(key)}

    @property
    def _can_crop(self) -> bool:
        """A large photo's class shows in most parts of it. An amount or a small picture needs the whole."""
        data = self.data
        return (
            data.is_photo and data.has_classes and not (data.has_masks or data.has_gallery or data.side < 128)
        )

    def _training(self, backbone: Backbone, choice: Choice, seen: Input) -> dict[str, Any]:
        data, scale = self.data, math.sqrt(self.batch_size(backbone, seen) / 32)
        lr = backbone.lr * (3 if data.has_masks and backbone.pretrained else 1) * scale
        keys = {
            "train.epochs": choice.epochs,
            "train.lr": float(f"{lr:.2g}"),
            "augment.transforms": self._transforms(seen),
        }
        if self.full_epochs(backbone, choice.size, choice.epochs) < choice.epochs:
            keys["train.progressive"] = _GROWTH
        if backbone.lr < 5e-4:
            keys |= {"train.head_lr": 1e-3, "train.clip_norm": 1.0}
        keys |= {} if backbone.pretrained else {"train.weight_decay": 0.05}
        keys |= {"model.items": "attention"} if data.items > 1 and not backbone.is_3d else {}
        if data.has_rare_positives and not self.stated.has("train.balanced_sampling"):
            keys["train.positive_share"] = 0.125
        keys |= {"train.seeds": [choice.seed]} if choice.seed else {}
        return keys | ({"train.init_from": choice.start} if choice.start else {})

    def _transforms(self, seen: Input) -> list[Any]:
        data, limits = self.data, {"rotate_limit": 10, "scale_limit": 0.05, "shift_limit": 0.06}
        flips: list[Any] = [f for f in self.flips if f != "Transpose" or seen.height == seen.width]
        if self._can_crop:
            moves = [{"name": "RandomResizedCrop", "args": {"scale": [0.5, 1.0]}}, *flips]
        elif data.has_masks and not seen.tiles:
            moves = [{"name": "RandomResizedCrop", "args": {"scale": [0.65, 1.0], "p": 0.5}}, *flips]
        else:
            limits |= {} if data.has_classes or data.has_masks else {"scale_limit": 0, "shift_limit": 0.02}
            moves = [*flips, {"name": "ShiftScaleRotate", "args": limits}]
        light = {"name": "RandomBrightnessContrast", "args": {"brightness_limit": 0.1, "contrast_limit": 0.1}}
        return moves + [light] * (data.has_masks or (data.is_photo and data.has_classes))

    def _for_masks(self, backbone: Backbone, choice: Choice) -> dict[str, Any]:
        keys: dict[str, Any] = {}
        if ":" not in backbone.name:  # A plug-in brings its own decoder.
            # A decoder's finest levels take a third of a CPU's step, and add little to a thick shape.
            stride = 1 if self.machine.is_accelerator else 4 if self.data.thickness * choice.size >= 24 else 2
            keys["model.decoder"] = {"name": "unet", "args": {"width": max(16, 8 * stride), "stride": stride}}
            keys |= {"model.presence": True} if self.data.empty_share >= 0.1 else {}
        if choice.size < 160 and backbone.name.startswith("resnet"):
            # The last stage has most of the weights, and would see a handful of places.
            keys["model.args.out_indices"] = [0, 1, 2, 3]
        if self.data.metric in ("iou", "mean_precision"):
            has_presence = "model.presence" in keys and not self.stated.has("model.presence")
            args = {"elu": True} | ({"empty": 0.15} if has_presence else {})
            keys["train.loss"] = {"name": "bce+lovasz", "args": args}
        return keys
