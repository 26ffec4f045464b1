"""Torch itself, eager or compiled, on a CPU or a GPU, alone or as one rank of several."""

import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np
import torch
from timm.layers import convert_sync_batchnorm
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from foldwise.core.errors import InputError
from foldwise.device.base import Counters, Device, Loss, Step, parameters_of
from foldwise.device.batch_norm import SpreadBatchNorm
from foldwise.device.cuda import GraphStep, Uploader
from foldwise.device.inductor import Inductor
from foldwise.device.peers import Peers, join_ranks
from foldwise.device.plan import DevicePlan
from foldwise.device.shortcuts import use_quicker_layers

_SHARDS_SHARE = 0.25
"""Of a GPU's memory. The rest is the step's."""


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
        self.precision = self.usable_precision(None)
        meeting = os.environ.get("FOLDWISE_RENDEZVOUS")  # Unset under torchrun.
        self.peers = join_ranks("nccl" if self._cuda else "gloo", meeting) if plan.cores > 1 else Peers()
        self._scaler = torch.GradScaler(self.target.type, enabled=self.precision == "fp16")
        self._inductor, self._compiles = Inductor(self.target), False
        self._clip: Callable[..., None] = _clip
        self._upload = Uploader(self.target) if "stream" in plan.cuda else None
        # Collectives inside a CUDA graph need more care than the launches that it would save are worth.
        self._graph_stream = torch.cuda.Stream() if "graphs" in plan.cuda and plan.cores == 1 else None

    def usable_precision(self, earlier: str | None) -> str:
        """What was asked for, or else the `earlier` one if this device has it, or else its fastest."""
        if self.plan.precision != "auto":
            return self.plan.precision
        if not self._cuda:
            return earlier or "fp32"
        fastest = "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
        return fastest if earlier in (None, "bf16") else str(earlier)

    def lacks_for_compiling(self) -> str | None:
        return next(filter(None, self.peers.gather(self._inductor.lacks)), None)

    @property
    def is_cpu_with_bf16(self) -> bool:
        return not self._cuda and torch.cpu._is_avx512_bf16_supported()

    @contextmanager
    def one_model(self, *, shortcuts: bool = False) -> Iterator[None]:
        self.shortcuts = shortcuts and not self._cuda and self.plan.compile == "auto"
        try:
            yield
        finally:
            self.begin(None, self.usable_precision(None), compiles=False)

    def begin(self, run: Hashable, precision: str, *, compiles: bool, shortcuts: bool = False) -> None:
        """Set up for one fit of `run`."""
        self.precision, self._compiles, self.shortcuts = precision, compiles, shortcuts
        self._scaler = torch.GradScaler(self.target.type, enabled=precision == "fp16")
        if self._cuda:
            torch.backends.cudnn.allow_tf32 = precision != "fp32"
        if compiles:
            self._inductor.begin(run)
        self._clip = self.fuse(_clip)

    def place(self, module: nn.Module) -> nn.Module:
        if self._cuda and self.cores > 1:
            module = convert_sync_batchnorm(module)
        if self.shortcuts:
            use_quicker_layers(module)
        module.to(self.target)
        for parameter in module.parameters():
            if parameter.dim() == 4:  # Batches arrive with their channels last, which is also faster.
                parameter.data = parameter.data.to(memory_format=torch.channels_last)
        return module

    def put(self, array: np.ndarray | Tensor) -> Tensor:
        tensor = torch.as_tensor(array)
        return (
            tensor if tensor.device == self.target else tensor.pin_memory().to(self.target, non_blocking=True)
        )

    def put_like(self, tensor: Tensor, like: Tensor) -> Tensor:
        if tensor.shape != like.shape:
            return tensor.to(self.target, copy=True)
        return torch.empty_like(like, dtype=tensor.dtype).copy_(tensor.detach())

    def put_rows(self, array: np.ndarray) -> Tensor:
        if self._upload and isinstance(array, np.ndarray):
            return self._upload(torch.as_tensor(array))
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

    def compile(
        self, step: Step, state: Callable[[], Sequence[Tensor]], *, pure: bool, watch: Sequence[object] = ()
    ) -> Step:
        return GraphStep(step, state, self._graph_stream) if self._graph_stream and pure else step

    @property
    def needs_capturable(self) -> bool:
        return self._graph_stream is not None

    def fuse(self, function: Callable[..., Any], *, dynamic: bool = False) -> Callable[..., Any]:
        return torch.compile(function, dynamic=dynamic) if self._compiles else function

    def shared(self, loss: Loss, modules: Sequence[nn.Module]) -> Callable[[dict[str, Tensor], bool], Tensor]:
        if self.cores == 1:
            return super().shared(loss, modules)
        # A plug-in may skip layers. Looking for them also keeps the buckets, and so the order of sums, fixed.
        whole = DistributedDataParallel(
            _Objective(loss, modules), broadcast_buffers=False, find_unused_parameters=True
        )

        def exchanging(inputs: dict[str, Tensor], update: bool) -> Tensor:
            with nullcontext() if update else whole.no_sync():
                return whole(inputs) * self.cores  # It takes the mean over the ranks, and a sum is wanted.

        return exchanging

    def room_for_shards(self) -> int:
        if "shards" not in self.plan.cuda:
            return 0
        return int(_SHARDS_SHARE * torch.cuda.get_device_properties(self.target).total_memory)

    def backward(self, loss: Tensor, *, create_graph: bool = False) -> None:
        self._scaler.scale(loss).backward(create_graph=create_graph)

    def update(self, optimizer: torch.optim.Optimizer, clip_norm: float | None) -> None:
        if clip_norm:
            self._scaler.unscale_(optimizer)
            self._clip([p.grad for p in parameters_of(optimizer) if p.grad is not None], clip_norm)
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

    def counters(self) -> Counters | None:
        return self._inductor.counters() if self._compiles else None

    def reset_counters(self) -> None:
        self._inductor.reset_counters()


class _Objective(nn.Module):
    """DistributedDataParallel wants one module, whose output is all that gradients flow from."""

    def __init__(self, loss: Loss, modules: Sequence[nn.Module]) -> None:
        super().__init__()
        self.parts, self.forward = nn.ModuleList(modules), loss


@torch.no_grad()
def _clip(gradients: list[Tensor], largest: float) -> None:
    """The arithmetic of clip_grad_norm_, which torch.compile cannot take in one piece."""
    norm = torch.linalg.vector_norm(torch.stack(torch._foreach_norm(gradients)))
    torch._foreach_mul_(gradients, (largest / (norm + 1e-6)).clamp(max=1.0))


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
