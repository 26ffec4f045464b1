"""One chip of a TPU through TorchTPU, alone or as one rank of several."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from foldwise.core.errors import InputError
from foldwise.device.base import Counters, Device, Step, parameters_of
from foldwise.device.batch_norm import SpreadBatchNorm
from foldwise.device.peers import Peers, join_ranks, sum_gradients
from foldwise.device.plan import DevicePlan
from foldwise.device.torch_tpu_replay import Tally, TorchTpuStep


class TorchTpuDevice(Device):
    def __init__(self, plan: DevicePlan) -> None:
        if (accelerator := torch.accelerator.current_accelerator()) is None or accelerator.type != "tpu":
            raise InputError(
                "TorchTPU found no chip that it can open.",
                "It needs a TPU v4 or later, access to /dev/vfio, and TORCH_DEVICE_BACKEND_AUTOLOAD unset.",
            )
        self.plan, self.cores, self.target = plan, plan.cores, torch.device("tpu")
        self.precision = "bf16" if plan.precision == "auto" else plan.precision
        self.peers = join_ranks("tpu_dist") if plan.cores > 1 else Peers()
        self._tpu: Any = torch.get_device_module("tpu")
        self._tally = Tally()
        if self.precision == "fp32":  # Or the chip rounds the factors of every product to bf16.
            torch.set_float32_matmul_precision("highest")

    def place(self, module: nn.Module) -> nn.Module:
        return module.to(self.target)

    def put(self, array: np.ndarray | Tensor) -> Tensor:
        return torch.as_tensor(array).detach().contiguous().to(self.target)

    def put_rows(self, array: np.ndarray) -> Tensor:
        return self.put(array)

    def get_rows(self, tensor: Tensor) -> np.ndarray:
        return tensor.cpu().numpy()

    def seed(self, seed: int) -> None:
        self._tpu.manual_seed(seed + self.peers.rank)

    def compile(
        self, step: Step, state: Callable[[], Sequence[Tensor]], *, pure: bool, watch: Sequence[object] = ()
    ) -> Step:
        # TorchTPU wants a collective to end a program, so a step that has some cannot be a single one.
        replay = pure and self.cores == 1 and self.plan.compile is not False
        return TorchTpuStep(step, state, self._tally, replay=replay)

    def _batch_norm(self) -> AbstractContextManager[object]:
        # Also on one chip: TorchTPU's own BatchNorm leaves the running statistics as they were.
        return SpreadBatchNorm(self.cores, unbiased=True)

    def update(self, optimizer: torch.optim.Optimizer, clip_norm: float | None) -> None:
        parameters = parameters_of(optimizer)
        if self.cores > 1:
            sum_gradients(parameters)
        if clip_norm:
            nn.utils.clip_grad_norm_(parameters, clip_norm)
        optimizer.step()

    def wait(self) -> None:
        torch.accelerator.synchronize()

    def counters(self) -> Counters:
        # An operation that TorchTPU lacks raises, so none falls back.
        return Counters(self._tally.compiles, self._tally.compile_seconds, self._tally.transfers, ())

    def compile_under_way(self) -> int | None:
        return self._tally.under_way

    def reset_counters(self) -> None:
        self._tally.reset()
