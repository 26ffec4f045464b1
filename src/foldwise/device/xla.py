"""Every XLA core from one process, through SPMD: the batch is sharded and the weights are replicated."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
import torch.distributed as dist
import torch_xla
import torch_xla.backends
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as metrics
import torch_xla.distributed.spmd as spmd
import torch_xla.runtime as runtime
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves, tree_map_only

from foldwise.core.errors import InputError
from foldwise.device.base import Counters, Device, Step, parameters_of
from foldwise.device.batch_norm import SpreadBatchNorm
from foldwise.device.peers import Peers
from foldwise.device.plan import DevicePlan
from foldwise.device.xla_replay import Replays, XlaStep
from foldwise.device.xla_stacks import host_reads


class XlaDevice(Device):
    def __init__(self, plan: DevicePlan) -> None:
        runtime.use_spmd()
        self.cores = runtime.global_runtime_device_count()
        if self.cores < plan.cores or (plan.exact and self.cores != plan.cores):
            raise InputError(
                f"XLA started {self.cores} of the {plan.cores} cores that were expected.",
                "Stop whatever else uses the TPU, unset TPU_VISIBLE_CHIPS, and restart the notebook.",
            )
        self.plan = replace(plan, cores=self.cores)
        self.precision = "bf16" if plan.precision == "auto" else plan.precision
        if self.precision == "fp32":  # Or a TPU rounds the factors of every product to bf16.
            torch_xla.backends.set_mat_mul_precision("highest")
        self.target = torch_xla.device()
        self.peers = _join_pod() if runtime.process_count() > 1 else Peers()
        self._mesh = spmd.Mesh(np.arange(self.cores), (self.cores,), ("batch",))
        self._replays = Replays()
        self._stacks = self._replays.stacks

    def place(self, module: nn.Module) -> nn.Module:
        module._apply(self.put)
        self._stacks.keep_together((*module.parameters(), *module.buffers()))
        return module

    def put(self, array: np.ndarray | Tensor) -> Tensor:
        # `.to()` would bake a scalar into the graph, or share its memory with every equal scalar.
        tensor = torch.as_tensor(array).detach().contiguous()
        return cast(list[Tensor], xm.send_cpu_data_to_device([tensor], self.target))[0]

    def put_rows(self, array: np.ndarray | Tensor) -> Tensor:
        if isinstance(array, Tensor):
            return array
        if self.cores == 1:
            return self.put(array)
        # Given the whole batch and a sharding, torch_xla copies it once more.
        shares = torch.from_numpy(array).chunk(runtime.addressable_runtime_device_count())
        by_row = self._mesh.get_op_sharding(("batch", *[None] * (array.ndim - 1)))
        return torch_xla._XLAC._global_tensor_from_cpu_shards(shares, by_row)

    @property
    def put_rows_in_thread(self) -> Callable[[np.ndarray], Tensor]:
        return self.put if self.cores == 1 else self._put_rows_without_the_gil

    def _put_rows_without_the_gil(self, array: np.ndarray) -> Tensor:
        by_row = ("batch", *[None] * (array.ndim - 1))
        sharding = spmd.ShardingSpec(self._mesh, by_row, minibatch=self.peers.count > 1)
        sent = xm.send_cpu_data_to_device([torch.from_numpy(array)], self.target, sharding)
        return cast(list[Tensor], sent)[0]

    def get_rows(self, tensor: Tensor) -> np.ndarray:
        self.wait()
        if not torch_xla._XLAC._get_xla_sharding_spec(tensor).startswith("{devices"):
            return self.peers.share(tensor.cpu().numpy())
        # Reading a sharded tensor whole would compile a gather, on every call.
        shards = spmd.XLAShardedTensor(tensor).local_shards
        return np.concatenate(
            [shard.data.numpy() for shard in sorted(shards, key=lambda s: s.indices[0].start)]
        )

    def seed(self, seed: int) -> None:
        torch_xla.manual_seed(seed)

    def compile(
        self, step: Step, state: Callable[[], Sequence[Tensor]], *, pure: bool, watch: Sequence[object] = ()
    ) -> Step:
        return XlaStep(step, state, self._replays, pure=pure, watch=watch, replay=self.plan.replay)

    def check_again(self) -> None:
        self._replays.round += 1

    def release(self, tensors: Iterable[Tensor]) -> None:
        self._stacks.unstack(tensors)

    def fetch(self, tree: Any) -> Any:
        tensors = [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor) and not leaf.is_cpu]
        copies = dict(zip(tensors, self._stacks.fetch(tensors), strict=True))
        return tree_map_only(Tensor, lambda tensor: copies.get(tensor, tensor), tree)

    def _batch_norm(self) -> AbstractContextManager[object]:
        # XLA's own BatchNorm, which a TPU runs, stores the biased variance.
        spread = self.plan.kind == "xla-cpu" and self.cores > 1
        return SpreadBatchNorm(unbiased=False) if spread else nullcontext()

    def update(self, optimizer: torch.optim.Optimizer, clip_norm: float | None) -> None:
        # The partitioner sums the gradients by itself.
        if clip_norm:
            nn.utils.clip_grad_norm_(parameters_of(optimizer), clip_norm)
        optimizer.step()

    def wait(self) -> None:
        xm.wait_device_ops()

    def counters(self) -> Counters:
        compiles, nanoseconds, _ = metrics.metric_data("CompileTime") or (0, 0, ())
        fallbacks = (name for name in metrics.executed_fallback_ops() if metrics.counter_value(name))
        transfers = host_reads() - self._stacks.reads
        return Counters(compiles, nanoseconds / 1e9, transfers, tuple(sorted(fallbacks)))

    def fallback_calls(self) -> dict[str, int]:
        return {name: metrics.counter_value(name) or 0 for name in metrics.executed_fallback_ops()}

    def compile_under_way(self) -> int | None:
        started = metrics.counter_value("UncachedCompile") or 0
        return started if started > (metrics.metric_data("CompileTime") or [0])[0] else None

    def reset_counters(self) -> None:
        metrics.clear_all()
        self._stacks.reads = 0
        self._replays.said.clear()


def _join_pod() -> Peers:
    import torch_xla.distributed.xla_backend  # noqa: F401  It registers the xla:// rendezvous.

    dist.init_process_group("gloo", init_method="xla://")
    return Peers.joined()
