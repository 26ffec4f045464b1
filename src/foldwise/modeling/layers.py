"""A backbone as a stack of layers, for what depends on depth: freezing the first, and a rate for each."""

import itertools
import re

from timm.layers import freeze_batch_norm_2d
from timm.models._manipulate import group_with_matcher
from torch import nn

_BLOCK = re.compile(r".*?\.\d+(?=\.)|[^.]*")
"""A parameter's name up to its first number, as in encoder.layer.3, or else its first part."""


def layers_of(backbone: nn.Module) -> list[list[str]]:
    """The names of the parameters, from the input on. The last layer is the head's, and may be empty."""
    parameters = dict(backbone.named_parameters())
    if matcher := getattr(backbone, "group_matcher", None):
        # timm counts the classifier, which has been taken off, and puts whatever it cannot place with it.
        classifier = f"{getattr(backbone, 'pretrained_cfg', {}).get('classifier')}.weight"
        named = [*parameters.items(), (classifier, None)]
        groups = group_with_matcher(iter(named), matcher(coarse=False))
        return [[name for name in dict.fromkeys(names) if name in parameters] for names in groups.values()]
    layers: list[list[str]] = []
    for _, block in itertools.groupby(parameters, lambda name: _BLOCK.findall(name)[0]):
        names = list(block)
        if layers and all(parameters[name].dim() < 2 for name in names):  # A norm goes with what it follows.
            layers[-1] += names
        else:
            layers.append(names)
    return [*layers, []]


def freeze(module: nn.Module, names: list[str]) -> None:
    """Keep these parameters as they are, with the statistics of the BatchNorm layers among them."""
    for name in names:
        module.get_parameter(name).requires_grad_(False)
    for owner in {name.rpartition(".")[0] for name in names} - {""}:
        if isinstance(layer := module.get_submodule(owner), nn.BatchNorm2d):
            module.set_submodule(owner, freeze_batch_norm_2d(layer))
