"""The part of a network that looks at the image: a timm model or the user's own, with its first weights."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import timm
from timm.models import load_model_config_from_hf, load_state_dict
from timm.models._hub import load_model_config_from_path
from torch import Tensor, nn

from foldwise.config.input import InputSpec
from foldwise.config.training import ModelConfig
from foldwise.core import plugins
from foldwise.core.errors import InputError, ModelError, brief, suggest
from foldwise.modeling.transformers_backbone import by_type, is_transformers

Weights = dict[str, Tensor]
_PREFIX = "backbone."
_MOST_ABSENT = 0.05
"""A few small layers, such as a last norm, may be new."""
_CONFIG_READERS: dict[str, Callable[[str], tuple[Any, str, dict[str, Any]]]] = {
    "hf-hub": load_model_config_from_hf,
    "hf_hub": load_model_config_from_hf,
    "local-dir": load_model_config_from_path,
}


def timm_backbone(
    model: ModelConfig, spec: InputSpec, weights: Weights | None = None, *, maps: bool = False
) -> nn.Module:
    """The model without its classifier. It starts from `weights`, or else as `model.pretrained` says.

    With `maps` it gives each stage's feature map.
    """
    size = spec.height if spec.height == spec.width else (spec.height, spec.width)
    arguments: dict[str, Any] = {"img_size": size} if _has_fixed_size(model.name) else {}
    if spec.channels != 3:
        arguments["in_chans"] = spec.channels  # timm spreads a pretrained stem's three over them.
    if isinstance(model.pretrained, Path) and weights is None:
        weights = read_weights(model.pretrained)
    if maps and weights is not None:  # timm renames the layers of such a model, and cannot read those names.
        backbone = timm_backbone(model.model_copy(update={"pretrained": False}), spec, maps=True)
        if load_matching(backbone, weights) == len(backbone.state_dict()):
            return backbone
    if weights is not None:
        # Through timm, which renames old keys and resamples position embeddings for another image size.
        arguments["pretrained_cfg_overlay"] = {"state_dict": weights, "custom_load": False}
    arguments |= {"pretrained": weights is not None or bool(model.pretrained), "num_classes": 0}
    if maps:
        arguments["features_only"] = True
    try:
        backbone = timm.create_model(model.name, **arguments | model.args)
        if weights is not None:
            _require_loaded(backbone, weights)
            if spec.channels != 3:  # timm drops a stem that has these channels already.
                stem = {key: value for key, value in weights.items() if value.shape[1:2] == (spec.channels,)}
                load_matching(backbone, stem)
    except Exception as error:
        raise _explain(model, error, from_file=weights is not None) from error
    return backbone


def plugin_backbone(model: ModelConfig, outputs: int, weights: Weights | None = None) -> nn.Module:
    factory = plugins.resolve(model.name, {}, "model.name")
    if "num_classes" in model.args:
        raise InputError("model.args holds num_classes, which follows from the task.", "Remove it.")
    backbone = plugins.call(factory, "model", num_classes=outputs, **model.args)
    if not isinstance(backbone, nn.Module):
        raise InputError(
            f"model.name: {model.name} returned a {type(backbone).__name__}.", "Return a torch.nn.Module."
        )
    if isinstance(model.pretrained, Path) and weights is None:
        weights = read_weights(model.pretrained)
    if weights is not None and not load_matching(backbone, weights):
        raise InputError(f"None of the first weights fits {model.name}.", "Use weights of the same model.")
    return backbone


def self_contained(model: ModelConfig) -> ModelConfig:
    """A model from the hub or a folder, under its library's own name, so that it can be built anywhere."""
    if is_transformers(model.name):
        return by_type(model)
    source, _, place = model.name.partition(":")
    if source not in _CONFIG_READERS:
        return model
    _, architecture, stored = _CONFIG_READERS[source](place)
    arguments = {key: value for key, value in stored.items() if key != "num_classes"}
    return model.model_copy(update={"name": architecture, "args": arguments | model.args})


def read_weights(path: Path) -> Weights:
    """A state dict saved by torch, safetensors or foldwise."""
    if not path.is_file():
        raise InputError(
            f"model.pretrained: there is no file {path}.", "Give a .safetensors or .pth file, true or false."
        )
    try:
        weights = load_state_dict(str(path))
    except Exception as error:
        raise InputError(
            f"model.pretrained: {path} is not a file of weights ({type(error).__name__}).",
            "Download it again. It should hold a state dict, as .safetensors or .pth.",
        ) from error
    return backbone_part(weights) or weights


def backbone_part(weights: Weights) -> Weights:
    return {key.removeprefix(_PREFIX): value for key, value in weights.items() if key.startswith(_PREFIX)}


def load_matching(module: nn.Module, weights: Weights) -> int:
    """Load the tensors whose name and shape fit, and count them."""
    own = module.state_dict()
    fitting = {key: value for key, value in weights.items() if key in own and own[key].shape == value.shape}
    module.load_state_dict(fitting, strict=False)
    return len(fitting)


def _require_loaded(backbone: nn.Module, weights: Weights) -> None:
    """timm lets missing tensors pass when it drops a classifier. One that it renamed is known by its sum."""

    def mark(tensor: Tensor) -> tuple[int, float]:
        return tensor.numel(), round(tensor.detach().double().sum().item(), 6)

    given, own = set(map(mark, weights.values())), dict(backbone.named_parameters())
    absent = sum(
        value.numel() for key, value in own.items() if key not in weights and mark(value) not in given
    )
    if (share := absent / sum(value.numel() for value in own.values())) > _MOST_ABSENT:
        raise LookupError(f"{share:.0%} of the model's weights are not among them")


def _has_fixed_size(name: str) -> bool:
    name = name.removeprefix("timm/").rpartition("timm/")[2]
    if ":" in name:
        return False
    if not timm.is_model(name):
        raise InputError(f'model.name: timm has no model "{name}".', suggest(name, timm.list_models()))
    try:
        defaults = timm.get_pretrained_cfg(name)
    except RuntimeError as error:
        tagged = timm.list_pretrained(name.partition(".")[0] + ".*")
        raise InputError(f'model.name: timm has no weights "{name}".', suggest(name, tagged)) from error
    return bool(defaults and defaults.fixed_input_size)


def _explain(model: ModelConfig, error: Exception, *, from_file: bool) -> InputError:
    cause = brief(error)
    if isinstance(error, KeyError) and model.name.startswith(("hf-hub:", "hf_hub:")):
        return InputError(
            f"model.name: {model.name} is not one of timm's models ({cause}).",
            f"For a model from transformers, write model.name={model.name.partition(':')[2]}.",
        )
    if model.name.startswith("local-dir:") and not (from_file or isinstance(error, TypeError)):
        return InputError(
            f"model.name: timm cannot load {model.name} ({cause}).",
            "The folder needs the model's config.json and its weights, as timm saves them.",
        )
    if isinstance(error, TypeError | AssertionError) or not (from_file or model.pretrained):
        return ModelError(
            f"model: timm cannot build {model.name} ({cause}).", "Check model.args and train.image_size."
        )
    if from_file:
        return InputError(
            f"model.pretrained: the weights do not fit {model.name} ({cause}).",
            "Use the file that was made for this model.",
        )
    return InputError(
        f"model.pretrained: cannot get the weights of {model.name} from the hub ({cause}).",
        "Turn the internet on, give a local file as model.pretrained=FILE, or set model.pretrained=false.",
    )
