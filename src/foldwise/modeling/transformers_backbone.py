"""A vision model from the transformers library, with the face of a timm model that has no classifier."""

import inspect
import json
from contextlib import suppress
from pathlib import Path
from typing import Any, cast

from timm.layers import resample_abs_pos_embed
from timm.models import adapt_input_conv
from torch import Tensor, nn

from foldwise.config.input import InputSpec
from foldwise.config.training import ModelConfig
from foldwise.core import plugins
from foldwise.core.errors import InputError, ModelError, brief

_BY_TYPE = "transformers/"
"""With a model type after it, this names an architecture, which needs no hub."""
_FOLDER = "local-dir:"
_PREFIX_TOKENS = ("cls_token", "class_embedding", "distillation_token", "register_tokens")
_ABOUT_THE_FILE = ("model_type", "architectures", "id2label", "label2id", "transformers_version", "dtype")
_MOST_ABSENT = 0.05


class TransformersBackbone(nn.Module):
    """Its state_dict has the hub's names, which stay while releases of transformers rename their layers."""

    def __init__(self, model: nn.Module, normalisation: dict[str, Any]) -> None:
        super().__init__()
        self.model, self.pretrained_cfg = model, normalisation
        tokens = [value for name, value in model.named_parameters() if name.endswith(_PREFIX_TOKENS)]
        self.num_prefix_tokens = sum(value.shape[:-1].numel() for value in tokens)
        self.hub_names = _hub_names(model)
        self.register_state_dict_post_hook(_to_hub_names)
        self.register_load_state_dict_pre_hook(_to_own_names)

    def no_weight_decay(self) -> set[str]:
        return {name for name, _ in self.named_parameters() if "token" in name or "position" in name}

    def forward_features(self, images: Tensor) -> Tensor:
        return self.model(pixel_values=images).last_hidden_state

    def hidden_states(self, images: Tensor) -> tuple[Tensor, ...]:
        """After each block or stage."""
        return self.model(pixel_values=images, output_hidden_states=True).hidden_states[1:]

    def forward(self, images: Tensor) -> Tensor:
        outputs = self.model(pixel_values=images)
        if (pooled := getattr(outputs, "pooler_output", None)) is not None:
            return pooled.flatten(1)
        hidden = outputs.last_hidden_state
        if hidden.dim() > 3:
            return hidden.flatten(2).mean(2)
        return hidden[:, 0] if self.num_prefix_tokens else hidden.mean(1)


def _hub_names(model: nn.Module) -> dict[str, str]:
    """For each tensor that this release knows by another name."""
    try:
        from transformers.core_model_loading import revert_weight_conversion
    except ImportError:  # Before release 5 nothing was renamed.
        return {}
    own = model.state_dict()
    names = {id(tensor): name for name, tensor in own.items()}
    published = revert_weight_conversion(cast(Any, model), dict(own))
    return {names[id(t)]: name for name, t in published.items() if names.get(id(t), name) != name}


def _to_hub_names(backbone: TransformersBackbone, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    _rename(state, f"{prefix}model.", backbone.hub_names)


def _to_own_names(backbone: TransformersBackbone, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    _rename(state, f"{prefix}model.", {hub: own for own, hub in backbone.hub_names.items()})


def _rename(state: dict[str, Tensor], prefix: str, names: dict[str, str]) -> None:
    state |= {prefix + new: state.pop(prefix + old) for old, new in names.items() if prefix + old in state}


def is_transformers(name: str) -> bool:
    """Whether `name` is OWNER/MODEL outside timm's own repositories, or a folder that transformers saved."""
    if name.startswith(_FOLDER):
        with suppress(OSError, ValueError):
            stored = json.loads(Path(name.removeprefix(_FOLDER), "config.json").read_bytes())
            return "model_type" in stored and "architecture" not in stored
    return "/" in name and ":" not in name and not name.startswith("timm/")


def transformers_backbone(
    model: ModelConfig, spec: InputSpec, weights: dict[str, Tensor] | None = None
) -> TransformersBackbone:
    """It starts from `weights`, or else as `model.pretrained` says."""
    config = config_of(model)
    if weights is None and model.pretrained:
        weights = _pretrained(model)
    # Built for the size that it will see: it would resample its positions in every step, on XLA's host.
    config.image_size = spec.height if spec.height == spec.width else (spec.height, spec.width)
    config.num_channels = spec.channels
    try:
        built = (kind := _model_class(config))(config, **_without_pooler(kind))
    except Exception as error:
        raise ModelError(f"model: transformers cannot build {model.name} ({brief(error)}).") from error
    embeddings: Any = getattr(built, "embeddings", None)
    if spec.height != spec.width and hasattr(embeddings, "interpolate_pos_encoding"):
        # Its own takes any grid of positions for a square.
        embeddings.interpolate_pos_encoding = _StoredPositions(embeddings)
    backbone = TransformersBackbone(built, _normalisation(model))
    if weights is not None:
        _load(backbone, weights, spec, model.name)
    return backbone


def config_of(model: ModelConfig) -> Any:
    """The vision model's configuration, with `model.args` laid over it."""
    auto = plugins.import_extra("transformers", "transformers", f"model.name={model.name}").AutoConfig
    try:
        if model.name.startswith(_BY_TYPE):
            config = auto.for_model(model.name.removeprefix(_BY_TYPE))
        else:
            config = auto.from_pretrained(_place(model), trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"model.name: transformers cannot find or read {model.name} ({brief(error)}).",
            "Check the name and turn the internet on, or name a copy of it as local-dir:FOLDER.",
        ) from error
    config = getattr(config, "vision_config", config)
    if not model.args:
        return config
    # Stages' names follow from the depth, which the arguments may change.
    derived = ("out_features", "out_indices", "stage_names")
    stored = {key: value for key, value in _arguments(config).items() if key not in derived}
    try:
        return type(config)(**stored | model.args)
    except Exception as error:
        raise InputError(f"model.args: {brief(error)}", "Correct model.args.") from error


def by_type(model: ModelConfig) -> ModelConfig:
    """The same model under its architecture's name, with all of its configuration as arguments."""
    config = config_of(model)
    return model.model_copy(update={"name": _BY_TYPE + config.model_type, "args": _arguments(config)})


class _StoredPositions:
    def __init__(self, embeddings: Any) -> None:
        self._embeddings = embeddings

    def __call__(self, *_: Any, **__: Any) -> Tensor:
        return self._embeddings.position_embeddings


def _place(model: ModelConfig) -> str:
    return model.name.removeprefix(_FOLDER)


def _arguments(config: Any) -> dict[str, Any]:
    stored = json.loads(config.to_json_string(use_diff=False))
    return {key: value for key, value in stored.items() if key not in _ABOUT_THE_FILE and key[0] != "_"}


def _model_class(config: Any) -> Any:
    import transformers

    kind: Any = transformers.MODEL_MAPPING[type(config)]
    if kind.main_input_name != "pixel_values":
        raise ValueError("it is not a model of images")
    return kind


def _without_pooler(kind: type) -> dict[str, bool]:
    """Where a pooler is optional, published weights seldom hold a trained one."""
    return {"add_pooling_layer": False} if "add_pooling_layer" in inspect.signature(kind).parameters else {}


def _pretrained(model: ModelConfig) -> dict[str, Tensor]:
    if model.name.startswith(_BY_TYPE):
        raise InputError(
            f"model.pretrained: {model.name} is an architecture, and has no weights.",
            "Name a model on the hub, such as facebook/dinov2-small, or set model.pretrained=false.",
        )
    config = config_of(model.model_copy(update={"args": {}}))
    try:
        kind = _model_class(config)
        loaded, report = kind.from_pretrained(
            _place(model), config=config, output_loading_info=True, **_without_pooler(kind)
        )
    except (KeyError, ValueError) as error:
        raise ModelError(f"model: transformers cannot build {model.name} ({brief(error)}).") from error
    except OSError as error:
        raise InputError(
            f"model.pretrained: cannot get the weights of {model.name} ({brief(error)}).",
            "Turn the internet on, name a whole copy as local-dir:FOLDER, or set model.pretrained=false.",
        ) from error
    return {key: value for key, value in loaded.state_dict().items() if key not in report["missing_keys"]}


def _normalisation(model: ModelConfig) -> dict[str, Any]:
    from transformers import ImageProcessingMixin

    if model.name.startswith(_BY_TYPE):
        return {}
    try:
        stored = ImageProcessingMixin.get_image_processor_dict(_place(model))[0]
    except OSError:  # preflight says that ImageNet's is used.
        return {}
    if not stored.get("do_normalize", True):
        return {"mean": (0.0,) * 3, "std": (1.0,) * 3}
    return {key: stored[f"image_{key}"] for key in ("mean", "std") if f"image_{key}" in stored}


def _load(backbone: TransformersBackbone, weights: dict[str, Tensor], spec: InputSpec, name: str) -> None:
    """Load `weights`, of the bare model or of a wrapped one, resampled for the input's size and channels."""
    own, model = backbone.model.state_dict(), backbone.model
    given = {key.removeprefix("model."): value for key, value in weights.items()}
    _rename(given, "", {hub: key for key, hub in backbone.hub_names.items()})
    fitted = {key: given[key] for key in own if key in given}
    try:
        for key, value in fitted.items():
            if value.shape != own[key].shape:
                fitted[key] = _resampled(key, value.float(), own[key], model.config, spec)
        model.load_state_dict(fitted, strict=False)
        sizes = {key: value.numel() for key, value in model.named_parameters()}
        if (share := sum(sizes[key] for key in sizes.keys() - fitted) / sum(sizes.values())) > _MOST_ABSENT:
            raise LookupError(f"{share:.0%} of the model's weights are not among them")
    except (RuntimeError, LookupError, NotImplementedError) as error:
        raise ModelError(
            f"model.pretrained: the weights do not fit {name} ({brief(error)}).",
            "Use weights that were made for this model.",
        ) from error


def _resampled(key: str, value: Tensor, like: Tensor, config: Any, spec: InputSpec) -> Tensor:
    if "position_ids" in key:
        return like
    if "position_embedding" in key:
        grid = [spec.height // config.patch_size, spec.width // config.patch_size]
        prefix = like.shape[-2] - grid[0] * grid[1]
        return resample_abs_pos_embed(
            value.reshape(1, -1, value.shape[-1]), grid, num_prefix_tokens=prefix, antialias=False
        ).reshape(like.shape)
    return adapt_input_conv(spec.channels, value) if value.dim() == 4 else value
