"""Eager torch on a CPU or a GPU, alone or as one rank of several."""

import os
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from timm.layers import convert_sync_batchnorm
from torch import Tensor, nn

from foldwise.core.errors import InputError
from foldwise.device.base import Device, parameters_of
from foldwise.device.batch_norm import SpreadBatchNorm
from foldwise.device.peers import Peers, join_ranks, sum_gradients
from foldwise.device.plan import DevicePlan


class NativeDevice(Device):
    def __init__(self, plan: DevicePlan, gpu: int | None = None) -> None:
        self.plan, self.cores, self.precision = plan, plan.cores, plan.precision
        self._cuda = plan.kind == "cuda"
        self.target = torch.device("cpu")
        if self._cuda:
            self.target = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) if gpu is None else gpu)
            torch.cuda.set_device(self.target)
            require_kernels(self.target)
            torch.backends.cudnn.benchmark = True  # Every batch has the same shape.
            torch.backends.cudnn.allow_tf32 = plan.precision != "fp32"
        if plan.precision == "auto":
            self.precision = self._best_precision()
        meeting = os.environ.get("FOLDWISE_RENDEZVOUS")  # Unset under torchrun.
        self.peers = join_ranks("nccl" if self._cuda else "gloo", meeting) if plan.cores > 1 else Peers()
        self._scaler = torch.GradScaler(self.target.type, enabled=self.precision == "fp16")

    def _best_precision(self) -> str:
        if not self._cuda:
            return "fp32"
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"

    def place(self, module: nn.Module) -> nn.Module:
        if self._cuda and self.cores > 1:
            module = convert_sync_batchnorm(module)
        module.to(self.target)
        for parameter in module.parameters():
            if parameter.dim() == 4:  # Batches arrive with their channels last, which is also faster.
                parameter.data = parameter.data.to(memory_format=torch.channels_last)
        return module

    def put(self, array: np.ndarray | Tensor) -> Tensor:
        tensor = torch.as_tensor(array)
        return tensor.pin_memory().to(self.target, non_blocking=True) if self._cuda else tensor

    def put_like(self, tensor: Tensor, like: Tensor) -> Tensor:
        if tensor.shape != like.shape:
            return tensor.to(self.target, copy=True)
        return torch.empty_like(like, dtype=tensor.dtype).copy_(tensor.detach())

    def put_rows(self, array: np.ndarray) -> Tensor:
        return self.put(array)

    def get_rows(self, tensor: Tensor) -> np.ndarray:
        return tensor.cpu().numpy()

    def seed(self, seed: int) -> None:
        torch.default_generator.manual_seed(seed + self.peers.rank)
        if self._cuda:
            torch.cuda.manual_seed(seed + self.peers.rank)

    def _batch_norm(self) -> AbstractContextManager[object]:
        spread = self.cores > 1 and not self._cuda
        return SpreadBatchNorm(self.cores, unbiased=True) if spread else nullcontext()

    def backward(self, loss: Tensor, *, create_graph: bool = False) -> None:
        self._scaler.scale(loss).backward(create_graph=create_graph)

    def update(self, optimizer: torch.optim.Optimizer, clip_norm: float | None) -> None:
        parameters = parameters_of(optimizer)
        if self.cores > 1:
            sum_gradients(parameters)
        if clip_norm:
            self._scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(parameters, clip_norm)
        self._scaler.step(optimizer)
        self._scaler.update()

    def state_dict(self) -> dict[str, Any]:
        return self._scaler.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state:
            self._scaler.load_state_dict(state)

    def wait(self) -> None:
        if self._cuda:
            torch.cuda.synchronize()


def require_kernels(target: torch.device) -> None:
    """torch counts a GPU that it has no code for, such as a P100, and fails only at the first operation."""
    try:
        torch.ones(1, device=target).item()
    except RuntimeError as error:
        if "no kernel image" not in str(error):
            raise
        major, minor = torch.cuda.get_device_capability(target)
        raise InputError(
            f"torch {torch.__version__} has no kernels for this GPU, a {torch.cuda.get_device_name(target)} "
            f"(sm_{major}{minor}). It was built for {', '.join(torch.cuda.get_arch_list())}.",
            "On Kaggle, pick the T4 GPUs in the notebook's settings. "
            "Elsewhere, install a build of torch for this GPU, or use device.kind=cpu.",
        ) from error
