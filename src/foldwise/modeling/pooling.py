"""From what a backbone returns to one row of numbers an image."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

_MAIN_NAMES = ("logits", "out", "features")
_GEM_START = 3.0
_GEM_FLOOR = 1e-6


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
