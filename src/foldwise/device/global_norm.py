"""BatchNorm over the batches of all ranks, on CPUs, which torch's SyncBatchNorm refuses."""

from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed.nn.functional import all_reduce
from torch.overrides import TorchFunctionMode


class GlobalBatchNorm(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if function is torch.nn.functional.batch_norm and kwargs["training"]:
            function = _batch_norm
        return function(*args, **(kwargs or {}))


def _batch_norm(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    *,
    weight: Tensor | None,
    bias: Tensor | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Tensor:
    values = x.float().movedim(1, -1)
    others = tuple(range(values.dim() - 1))
    count = values[..., 0].numel() * dist.get_world_size()
    mean = all_reduce(values.sum(others)) / count
    variance = all_reduce((values - mean).square().sum(others)) / count
    if running_mean is not None and running_var is not None:
        running_mean.lerp_(mean.detach(), momentum)
        running_var.lerp_(variance.detach() * count / (count - 1), momentum)
    values = (values - mean) * torch.rsqrt(variance + eps)
    if weight is not None and bias is not None:
        values = values * weight + bias
    return values.movedim(-1, 1).to(x.dtype)
