"""Which of `model.args` a model reads. Many of timm's and all of transformers' take any name in silence."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any

import timm
import torch
from timm.models import build_model_with_cfg
from torch import nn

from foldwise.config.training import ModelConfig
from foldwise.core import plugins
from foldwise.core.errors import InputError, suggest
from foldwise.modeling.backbone import self_contained
from foldwise.modeling.transformers_backbone import config_of, is_transformers

_OWN_KEYS = {"pretrained": "model.pretrained"}


def unread(model: ModelConfig, backbone: nn.Module) -> Iterator[str]:
    """Those that mean something to the library, but not to this model. An unknown one raises InputError."""
    if not model.args or plugins.is_plugin(model.name):
        return
    for name in model.args.keys() & _OWN_KEYS:
        raise InputError(f"model.args holds {name}.", f"Set {_OWN_KEYS[name]} instead.")
    if is_transformers(model.name):
        known = set(config_of(model.model_copy(update={"args": {}})).to_dict()) | {"attn_implementation"}
        dropped = [name for name in model.args if name not in known or name in ("image_size", "num_channels")]
    else:
        general = _parameters(timm.create_model) | _parameters(build_model_with_cfg)
        classes = {kind for layer in backbone.modules() for kind in type(layer).__mro__}
        known = general.union({"img_size", "drop_rate", "drop_path_rate"}, *map(_parameters, classes))
        dropped = [name for name in model.args if name not in general and not _reads(model, name)]
    for name in dropped:
        if name not in known:
            raise InputError(f'model.args: {model.name} has no argument "{name}".', suggest(name, known))
        yield name


class _Tracer:
    """Stands in for an argument. Most uses of it raise, and it makes the others raise too."""

    def __bool__(self) -> bool:
        raise TypeError

    def __eq__(self, other: object) -> bool:
        raise TypeError


def _reads(model: ModelConfig, name: str) -> bool:
    """Whether the model fails to build with nonsense for `name`, or keeps the nonsense for later."""
    model, tracer = self_contained(model), _Tracer()
    arguments: dict[str, Any] = {"num_classes": 0, **model.args, name: tracer}
    try:
        with torch.device("meta"):
            built = timm.create_model(model.name, **arguments)
    except Exception:
        return True
    kept = [value for layer in built.modules() for value in vars(layer).values()]
    kept += [field for value in kept if is_dataclass(value) for field in vars(value).values()]
    return any(value is tracer for value in kept)


def _parameters(function: plugins.Factory) -> set[str]:
    with suppress(ValueError):
        return set(inspect.signature(function).parameters) - {"args", "kwargs"}
    return set()
