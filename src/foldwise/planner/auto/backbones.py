"""The few backbones that are tried, and which of them can be had."""

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any

from foldwise.config.training import ModelConfig
from foldwise.core import plugins
from foldwise.core.errors import brief
from foldwise.planner.auto.facts import DataProfile, Machine, Stated

_MOST_GMACS_ON_A_CPU = 7.0
_LARGEST_SIDE_IN_3D = 128
_ANSWER_SECONDS = 5.0
_WEIGHTS = "model.safetensors"
_WANTS_A_LOW_RATE = re.compile("vit|deit|beit|dino|eva|swin|siglip|clip|convnext", re.I)


@dataclass(frozen=True)
class Backbone:
    label: str
    """Its part of a run's name."""
    name: str
    gmacs: float
    """For an image of 224 px. It stands in for the speed until that is measured."""
    strength: float
    """In the points of `promise`."""
    lr: float
    """At a batch of 32."""
    multiple: int = 16
    """Of which the input's sides must be one."""
    attention: float = 0.0
    """What grows with the square of the pixels, over what grows with the pixels, at 224 px."""
    pretrained: bool = True
    can_freeze: bool = True
    is_3d: bool = False
    args: dict[str, Any] = field(default_factory=dict)
    is_stated: bool = False

    @property
    def repository(self) -> str:
        return self.name if "/" in self.name else f"timm/{self.name}"


PRETRAINED = (
    Backbone("resnet18", "resnet18.a1_in1k", 1.8, 0.0, 1e-3),
    Backbone("convnext-tiny", "convnext_tiny.fb_in22k_ft_in1k", 4.5, 2.0, 1e-4, 32),
    Backbone("dinov2-small", "facebook/dinov2-small", 6.1, 2.5, 2e-5, 14, 0.11),
    Backbone("convnext-base", "convnext_base.fb_in22k_ft_in1k", 15.4, 3.0, 7e-5, 32),
    Backbone("dinov2-base", "facebook/dinov2-base", 23.2, 3.4, 1e-5, 14, 0.06),
    Backbone("dinov2-large", "facebook/dinov2-large", 81.0, 4.0, 5e-6, 14, 0.04),
)
FROM_SCRATCH = Backbone("resnet10", "resnet10t", 1.1, -3.0, 3e-3, pretrained=False, can_freeze=False)
# On a few thousand small volumes a wider one only overfits, and pretraining on photos brings little.
IN_3D = replace(
    FROM_SCRATCH,
    label="resnet10-3d",
    gmacs=0.15,
    strength=1.0,
    multiple=8,
    is_3d=True,
    args={"stem_type": "deep", "stem_width": 8, "channels": [16, 32, 48, 64]},
)


def candidates(model: ModelConfig, stated: Stated, data: DataProfile, machine: Machine) -> list[Backbone]:
    """The cheapest first. FROM_SCRATCH, the last, is for when no other is left."""
    if stated.has("model.name") or stated.has("model.args") or not isinstance(model.pretrained, bool):
        return [_as_stated(model)]
    is_small_volume = data.is_volume and data.side <= _LARGEST_SIDE_IN_3D
    found = [IN_3D] * (model.items == "3d" if stated.has("model.items") else is_small_volume)
    for backbone in PRETRAINED if model.pretrained else ():
        gives_maps = "/" not in backbone.name
        if (machine.is_accelerator or backbone.gmacs <= _MOST_GMACS_ON_A_CPU) and (
            gives_maps or not (data.has_masks or model.items == "3d")
        ):
            found.append(backbone)
    return [*found, FROM_SCRATCH]


def _as_stated(model: ModelConfig) -> Backbone:
    pretrained, is_plugin = bool(model.pretrained), plugins.is_plugin(model.name)
    lr = 5e-5 if pretrained and _WANTS_A_LOW_RATE.search(model.name) else 1e-3
    label = re.sub(r"\W+", "-", re.split("[/:]", model.name)[-1].partition(".")[0]) or "model"
    unknown = Backbone(label, model.name, 2.0, 0.0, lr, 32)
    known = next((backbone for backbone in PRETRAINED if backbone.name == model.name), unknown)
    # A plug-in's own weights may be random, and its features then worth nothing.
    can_freeze = pretrained and not (is_plugin and model.pretrained is True)
    lr = known.lr if pretrained else FROM_SCRATCH.lr
    return replace(known, lr=lr, pretrained=pretrained, can_freeze=can_freeze, is_stated=True)


def out_of_reach(backbones: list[Backbone]) -> dict[str, str]:
    """By label, why a backbone's weights cannot be had. A download would retry for minutes to find that."""
    asked = [backbone for backbone in backbones if backbone.pretrained and not backbone.is_stated]
    with ThreadPoolExecutor() as threads:
        answers = threads.map(_why_absent, [backbone.repository for backbone in asked])
    return {backbone.label: why for backbone, why in zip(asked, answers, strict=True) if why}


def _why_absent(repository: str) -> str:
    import huggingface_hub as hub

    if isinstance(hub.try_to_load_from_cache(repository, _WEIGHTS), str):
        return ""
    try:
        hub.get_hf_file_metadata(hub.hf_hub_url(repository, _WEIGHTS), timeout=_ANSWER_SECONDS)
    except Exception as error:  # Each release of the client has its own.
        return brief(error).partition(":")[0]
    return ""
