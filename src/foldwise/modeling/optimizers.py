"""Any timm optimizer or the user's own, set up for the device."""

import inspect
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from pydantic import BaseModel, Field, ValidationError
from timm.optim import create_optimizer_v2, get_optimizer_class, get_optimizer_info, list_optimizers
from torch import Tensor
from torch.optim import Optimizer

from foldwise.config.section import Probability
from foldwise.config.training import TrainConfig
from foldwise.core import plugins
from foldwise.core.errors import InputError, brief, suggest
from foldwise.modeling.network import Network

Groups = list[dict[str, Any]]
_KEY = "train.optimizer"
_TORCH_ADAMS = (torch.optim.Adam, torch.optim.AdamW)


class Grouping(BaseModel):
    """The arguments with which timm would group a whole model. It ignores them for groups made elsewhere."""

    layer_decay: float | None = Field(None, gt=0, le=1)
    layer_decay_min_scale: Probability = 0.0
    layer_decay_no_opt_scale: Probability = 0.0
    filter_bias_and_bn: bool = True


def parameter_groups(
    network: Network, train: TrainConfig, of_loss: Iterable[Tensor] = (), grouping: Grouping | None = None
) -> Groups:
    """Split by rate, and by weight decay, which biases, norms, embeddings and a loss's own are spared."""
    grouping = grouping or _grouping(train)
    head, scales = set(network.head_parameters()), _layer_scales(network, grouping)
    spared = {f"backbone.{name}" for name in getattr(network.backbone, "no_weight_decay", tuple)()}
    groups: dict[tuple[float, float], list[Tensor]] = {}
    for name, parameter in network.named_parameters():
        if (scale := scales.get(name, 1.0)) < grouping.layer_decay_no_opt_scale:
            parameter.requires_grad_(False)
        if parameter.requires_grad:
            rate = train.head_lr if train.head_lr and parameter in head else train.lr * scale
            decays = (parameter.dim() > 1 and name not in spared) or not grouping.filter_bias_and_bn
            groups.setdefault((rate, train.weight_decay if decays else 0.0), []).append(parameter)
    if not groups:
        raise InputError("model: it has no parameter that training may change.", "Leave some unfrozen.")
    learned = [parameter for parameter in of_loss if parameter.requires_grad]
    return [
        {"params": parameters, "lr": rate, "full_lr": rate, "weight_decay": decay}
        for (rate, decay), parameters in (*groups.items(), ((train.head_lr or train.lr, 0.0), learned))
        if parameters
    ]


def build_optimizer(groups: Groups, train: TrainConfig, *, capturable: bool = False) -> Optimizer:
    name = train.optimizer.name
    arguments: dict[str, Any] = {"lr": train.lr, **_own_arguments(train)}
    for key in {"lr", "weight_decay"} & train.optimizer.args.keys():
        raise InputError(f"{_KEY}.args holds {key}.", f"Set train.{key} instead.")
    if plugins.is_plugin(name):
        optimizer = plugins.call(plugins.resolve(name, {}, _KEY), _KEY, groups, **arguments)
        if not hasattr(optimizer, "param_groups"):
            raise InputError(f"{_KEY}: {name} returned {optimizer!r}.", "Return a torch optimizer.")
        return optimizer
    if (plain := _timm_name(train)) not in list_optimizers():
        raise InputError(
            f'{_KEY}: timm has none called "{name}".', suggest(name, map(str, list_optimizers()))
        )
    try:
        kind = get_optimizer_class(plain, False)
    except (ImportError, AssertionError) as error:
        raise InputError(
            f"{_KEY}: {name} cannot be used here ({brief(error)}).", "Install its library, or choose another."
        ) from error
    if kind in _TORCH_ADAMS:
        # Capturable keeps the rate and the step count in tensors, so that the step can be replayed.
        if groups[0]["params"][0].device.type in ("xla", "tpu"):
            arguments = {"capturable": True} | arguments
        elif not arguments.get("foreach"):
            arguments = {"fused": True, "capturable": capturable} | arguments
    elif groups[0]["params"][0].device.type == "xla" and _is_torchs_and_capturable(kind):
        arguments = {"capturable": True} | arguments
    try:
        return create_optimizer_v2(groups, name, **arguments)
    except (TypeError, ValueError, AssertionError, RuntimeError, IndexError) as error:
        takes = [*inspect.signature(kind).parameters.keys() - {"params", "lr", "weight_decay"}, "layer_decay"]
        raise InputError(
            f"{_KEY}: {error}", f"Correct {_KEY}.args. {plain} takes: {', '.join(sorted(takes))}."
        ) from error


def unused_arguments(train: TrainConfig) -> Iterator[str]:
    """Those that timm accepts for any optimizer, and drops for this one."""
    if not plugins.is_plugin(train.optimizer.name):
        info = get_optimizer_info(_timm_name(train))
        used = {"momentum": info.has_momentum, "eps": info.has_eps, "betas": info.has_betas}
        used |= dict.fromkeys(("fallback_list", "fallback_no_weight_decay", "param_group_fn"), False)
        yield from (name for name in train.optimizer.args if not used.get(name, True))


def takes_tensor_rates(optimizer: Optimizer) -> bool:
    return type(optimizer) in _TORCH_ADAMS and optimizer.defaults["capturable"]


def first_state(optimizer: Optimizer, parameter: Tensor) -> dict[str, Tensor]:
    """What Adam would create in its first step. Having it beforehand saves XLA a compile."""
    moments = ["exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * optimizer.defaults["amsgrad"]]
    return {"step": torch.zeros(())} | {name: torch.zeros(parameter.shape) for name in moments}


def _is_torchs_and_capturable(kind: Any) -> bool:
    return kind.__module__.startswith("torch.optim.") and "capturable" in inspect.signature(kind).parameters


def _timm_name(train: TrainConfig) -> str:
    return train.optimizer.name.lower().removeprefix("lookahead_")


def _own_arguments(train: TrainConfig) -> dict[str, Any]:
    """All but the grouping's, unless a plug-in names one of those itself."""
    name, named = train.optimizer.name, set[str]()
    if plugins.is_plugin(name):
        named.update(inspect.signature(plugins.resolve(name, {}, _KEY)).parameters)
    return {k: v for k, v in train.optimizer.args.items() if k in named or k not in Grouping.model_fields}


def _grouping(train: TrainConfig) -> Grouping:
    own = _own_arguments(train)
    try:
        return Grouping(**{k: v for k, v in train.optimizer.args.items() if k not in own and v is not None})
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{_KEY}.args.{first['loc'][0]}: {first['msg']}.", "Correct it.") from error


def _layer_scales(network: Network, grouping: Grouping) -> dict[str, float]:
    """The head learns at the full rate, and each layer at `layer_decay` times that of the one after it."""
    if not grouping.layer_decay:
        return {}
    return {
        f"backbone.{name}": max(grouping.layer_decay**depth, grouping.layer_decay_min_scale)
        for depth, names in enumerate(reversed(network.layers()))
        for name in names
    }
