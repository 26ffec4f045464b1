"""All that an optimizer remembers, saved on one device and taken over on any other."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.utils._pytree import tree_map_only

from foldwise.device.base import parameters_of

_DEVICE_SETTINGS = ("params", "lr", "capturable", "fused", "foreach")
_ALIKE_IN_ALL = ("state", "param_groups")


def optimizer_state(optimizer: Optimizer) -> dict[str, Any]:
    whole = optimizer.state_dict()
    return {
        "optimizer": dict(whole.get("state", {})),
        "groups": [{k: v for k, v in g.items() if k not in _DEVICE_SETTINGS} for g in optimizer.param_groups],
        "optimizer_extras": {key: value for key, value in whole.items() if key not in _ALIKE_IN_ALL},
        "optimizer_attributes": [_attributes(part) for part in _parts(optimizer)],
    }


def load_optimizer_state(
    optimizer: Optimizer, saved: dict[str, Any], put_like: Callable[[Tensor, Tensor], Tensor]
) -> None:
    whole = optimizer.state_dict() | saved.get("optimizer_extras", {})
    if "state" in whole:
        whole["state"] = {index: dict(values) for index, values in saved["optimizer"].items()}
    optimizer.load_state_dict(whole)
    for group, settings in zip(optimizer.param_groups, saved["groups"], strict=True):
        group.update(settings)
    # torch has cast the tensors to their parameters' type, and not laid them out as the device needs.
    counts_on_device = optimizer.defaults.get("capturable") or optimizer.defaults.get("fused")
    parameters = parameters_of(optimizer)
    for index, live in optimizer.state_dict().get("state", {}).items():
        put = partial(put_like, like=parameters[index])  # type: ignore[call-arg]
        for key, value in saved["optimizer"][index].items():
            live[key] = value if key == "step" and not counts_on_device else tree_map_only(Tensor, put, value)
    for part, attributes in zip(_parts(optimizer), saved.get("optimizer_attributes", ()), strict=False):
        _restore(part, attributes)


def _parts(optimizer: Optimizer) -> list[Optimizer]:
    """It, and those that it wraps."""
    inner = [value for value in vars(optimizer).values() if isinstance(value, Optimizer)]
    return [optimizer, *(part for each in inner for part in _parts(each))]


def _attributes(optimizer: Optimizer) -> dict[str, Any]:
    """Counters and generators, which many optimizers leave out of their state_dict."""
    found: dict[str, Any] = {}
    for name, value in vars(optimizer).items():
        if type(value) in (int, float):
            found[name] = value
        elif isinstance(value, random.Random):
            found[name] = value.getstate()
        elif isinstance(value, torch.Generator):
            found[name] = value.device.type, value.get_state()
    return found


def _restore(optimizer: Optimizer, attributes: dict[str, Any]) -> None:
    device = parameters_of(optimizer)[0].device
    for name, value in attributes.items():
        current = getattr(optimizer, name, None)
        if isinstance(current, random.Random):
            current.setstate(value)
        elif not isinstance(current, torch.Generator):
            setattr(optimizer, name, value)
        elif value[0] in ("cpu", device.type):  # One kind of device cannot go on with another's generator.
            generator = torch.Generator("cpu" if value[0] == "cpu" else device)
            setattr(optimizer, name, generator.set_state(value[1]))
