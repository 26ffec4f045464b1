"""From what a backbone returns to one row of numbers an image."""

import inspect
import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

_MAIN_NAMES = ("logits", "out", "features")
_GEM_START = 3.0
_GEM_FLOOR = 1e-6
_LEVELS = 4


class Pooling(nn.Module):
    """Pools (rows, places, channels) over the places, in float32."""

    def __init__(self, kind: str) -> None:
        super().__init__()
        self.kind = kind
        if kind == "gem":
            self.power = nn.Parameter(torch.full((1,), _GEM_START))

    def forward(self, places: Tensor) -> Tensor:
        places = places.float()
        if self.kind != "gem":
            return places.amax(1) if self.kind == "max" else places.mean(1)
        # The generalised mean (Radenović et al., 2018), through logarithms so that no power overflows.
        logs = (self.power * places.clamp(min=_GEM_FLOOR).log()).logsumexp(1)
        return ((logs - math.log(places.shape[1])) / self.power).exp()


def multilevel(backbone: Any, images: Tensor) -> Tensor:
    """The places' mean and deviation, and any class token, at evenly spaced depths.

    The deviation shows a small lesion that the mean hides, and early layers keep the texture.
    """
    parts = []
    for level, prefix in _levels(backbone, images):
        if level.dim() == 3:  # A transformer reads its tokens only through a norm, and a few grow huge.
            level = functional.layer_norm(level.float(), level.shape[-1:])
            parts += [level[:, 0]] * bool(prefix)
            places = level[:, prefix:]
        else:
            places = level.float().flatten(2).transpose(1, 2)
        mean = places.mean(1, keepdim=True)
        parts += [mean[:, 0], ((places - mean).square().mean(1) + 1e-6).sqrt()]
    return torch.cat(parts, 1)


def _levels(backbone: Any, images: Tensor) -> list[tuple[Tensor, int]]:
    """Tokens, with how many of them come before the patches, or maps with their channels first."""
    prefix = getattr(backbone, "num_prefix_tokens", 0)
    if hasattr(backbone, "hidden_states"):
        states = backbone.hidden_states(images)
        return [(states[depth], prefix) for depth in _depths(len(states))]
    if not hasattr(backbone, "forward_intermediates"):
        raise ValueError("it has no forward_intermediates, which model.pooling=multilevel needs")
    options = {"indices": _depths(len(backbone.feature_info)), "intermediates_only": True}
    if prefix and "return_prefix_tokens" in inspect.signature(backbone.forward_intermediates).parameters:
        pairs = backbone.forward_intermediates(images, return_prefix_tokens=True, output_fmt="NLC", **options)
        return [(torch.cat([first, patches], 1), prefix) for patches, first in pairs]
    return [(level, 0) for level in backbone.forward_intermediates(images, **options)]


def _depths(count: int) -> list[int]:
    return sorted(range(count - 1, -1, -max(count // _LEVELS, 1))[:_LEVELS])


def feature_places(backbone: nn.Module, images: Tensor) -> Tensor:
    """The last feature map, or the patches' tokens, as (rows, places, channels)."""
    found = getattr(backbone, "forward_features", backbone)(images)
    if not isinstance(found, Tensor) or found.dim() < 3:
        raise ValueError("it gives no feature map for model.pooling to pool")
    if found.dim() == 3:
        return found[:, getattr(backbone, "num_prefix_tokens", 0) :]
    channels_last = getattr(backbone, "output_fmt", None) == "NHWC" or (
        found.shape[1] != getattr(backbone, "num_features", found.shape[1])
        and found.shape[-1] == backbone.num_features
    )
    return (found if channels_last else found.movedim(1, -1)).flatten(1, -2)


def outputs_of(returned: Any, rows: int, width: int | None = None) -> list[Tensor]:
    """The main output among what a model returned, then the auxiliary ones, each as (rows, width).

    Where outputs have names, an auxiliary one has "aux" in its name. Any other output is left aside.
    """
    if hasattr(returned, "_asdict"):
        returned = returned._asdict()
    if isinstance(returned, Mapping):
        auxiliary = [name for name in returned if "aux" in str(name).lower()]
        others = [name for name in (*_MAIN_NAMES, *returned) if name in returned and name not in auxiliary]
        main = _fitting([returned[name] for name in others], rows, width)[:1]
        return main + _fitting([returned[name] for name in auxiliary], rows, width, required=False)
    is_many = isinstance(returned, (list, tuple))  # A union of types would cut torch.compile's graph.
    return _fitting(list(returned) if is_many else [returned], rows, width)


def _fitting(values: list[Any], rows: int, width: int | None, *, required: bool = True) -> list[Tensor]:
    tensors = [value for value in values if isinstance(value, Tensor)]
    squared = [t.reshape(rows, -1) if t.dim() < 2 and t.numel() in (rows, width) else t for t in tensors]
    found = [t for t in squared if t.dim() == 2 and len(t) == rows and width in (None, t.shape[1])]
    if required and not found:
        given = [tuple(v.shape) if isinstance(v, Tensor) else type(v).__name__ for v in values]
        wanted = f"({rows}, {width}) logits" if width else f"({rows}, features), with num_classes=0,"
        raise ValueError(f"for {rows} images it returns {', '.join(map(str, given))}, where {wanted} are due")
    return found
