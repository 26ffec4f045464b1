"""Any timm optimizer or the user's own, set up for the device."""

from typing import Any

import torch
from timm.optim import create_optimizer_v2, get_optimizer_class, list_optimizers

from foldwise.config.training import TrainConfig
from foldwise.core import plugins
from foldwise.core.errors import InputError, suggest
from foldwise.modeling.network import Network

_KEY = "train.optimizer"


def build_optimizer(network: Network, train: TrainConfig) -> torch.optim.Optimizer:
    name, groups = train.optimizer.name, _groups(network, train)
    arguments = {"lr": train.lr} | train.optimizer.args
    for key in {"lr", "weight_decay"} & train.optimizer.args.keys():
        raise InputError(f"{_KEY}.args holds {key}.", f"Set train.{key} instead.")
    if plugins.is_plugin(name):
        return plugins.call(plugins.resolve(name, {}, _KEY), _KEY, groups, **arguments)
    if (plain := name.lower().removeprefix("lookahead_")) not in list_optimizers():
        raise InputError(
            f'{_KEY}: timm has none called "{name}".', suggest(name, map(str, list_optimizers()))
        )
    on_xla = groups[0]["params"][0].device.type == "xla"
    if get_optimizer_class(name.lower() if name == plain else plain, False) in _TORCH_ADAMS:
        # Capturable keeps the rate and the step count in tensors, so that the step can be replayed.
        arguments = {"capturable" if on_xla else "fused": True} | arguments
    return plugins.call(create_optimizer_v2, _KEY, groups, name, **arguments)


_TORCH_ADAMS = (torch.optim.Adam, torch.optim.AdamW)


def takes_tensor_rates(optimizer: torch.optim.Optimizer) -> bool:
    return type(optimizer) in _TORCH_ADAMS and optimizer.defaults["capturable"]


def first_state(optimizer: torch.optim.Optimizer, parameter: torch.Tensor) -> dict[str, torch.Tensor]:
    """What Adam would create in its first step. Having it beforehand saves XLA a compile."""
    moments = ["exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * optimizer.defaults["amsgrad"]]
    return {"step": torch.zeros(())} | {name: torch.zeros(parameter.shape) for name in moments}


def _groups(network: Network, train: TrainConfig) -> list[dict[str, Any]]:
    """Split by rate, and by weight decay, which biases, norms and embeddings are spared."""
    head = set(network.head_parameters())
    spared = {f"backbone.{name}" for name in getattr(network.backbone, "no_weight_decay", tuple)()}
    groups: dict[tuple[float, float], list[torch.Tensor]] = {}
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            rate = train.head_lr if train.head_lr and parameter in head else train.lr
            decay = train.weight_decay if parameter.dim() > 1 and name not in spared else 0.0
            groups.setdefault((rate, decay), []).append(parameter)
    return [
        {"params": parameters, "lr": rate, "full_lr": rate, "weight_decay": decay}
        for (rate, decay), parameters in groups.items()
    ]
