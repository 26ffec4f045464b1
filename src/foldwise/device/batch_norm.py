"""BatchNorm as plain arithmetic, for a batch that is spread over CPUs or over TorchTPU's chips.

torch's SyncBatchNorm refuses both. XLA's CPU compiler cannot partition its own BatchNorm: it would gather
the whole batch onto every core, and do all of the work on each.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributed.nn.functional import all_reduce
from torch.overrides import TorchFunctionMode


class SpreadBatchNorm(TorchFunctionMode):
    """Inside it, statistics are those of the batches of all `ranks`. XLA's cores are one rank."""

    def __init__(self, ranks: int = 1, *, unbiased: bool) -> None:
        super().__init__()
        self._ranks, self._unbiased = ranks, unbiased

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        if function is torch.nn.functional.batch_norm:
            function = self._batch_norm
        return function(*args, **(kwargs or {}))

    def _batch_norm(
        self,
        x: Tensor,
        running_mean: Tensor,
        running_var: Tensor,
        *,
        weight: Tensor | None,
        bias: Tensor | None,
        training: bool,
        momentum: float,
        eps: float,
    ) -> Tensor:
        values, mean, variance = x.float().movedim(1, -1), running_mean, running_var
        if training:
            count = values.shape[:-1].numel() * self._ranks
            mean = self._sum(values) / count
            variance = self._sum((values - mean).square()) / count
            if running_mean is not None:
                running_mean.lerp_(mean.detach(), momentum)
                correction = count / (count - 1) if self._unbiased else 1
                running_var.lerp_(variance.detach() * correction, momentum)
        values = (values - mean) * torch.rsqrt(variance + eps)
        if weight is not None:
            values = values * weight
        if bias is not None:
            values = values + bias
        return values.movedim(-1, 1).to(x.dtype)

    def _sum(self, values: Tensor) -> Tensor:
        """For each channel, which is the last dimension."""
        total = values.sum(tuple(range(values.dim() - 1)))
        return all_reduce(total) if self._ranks > 1 else total
