"""The other processes that train the same model, if there are any."""

import os
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed as dist

T = TypeVar("T")


@dataclass(frozen=True)
class Peers:
    """Host-side collectives over torch.distributed. Each does nothing in a process that is alone."""

    rank: int = 0
    count: int = 1
    group: Any = None

    @classmethod
    def joined(cls) -> "Peers":
        """The peers of an initialised process group. They talk over gloo, so no device has to wait."""
        return cls(dist.get_rank(), dist.get_world_size(), dist.new_group(backend="gloo"))

    @property
    def is_main(self) -> bool:
        """Whether this process does the talking and the writing."""
        return self.rank == 0

    def share(self, rows: np.ndarray) -> np.ndarray:
        """This process's slice of a global batch."""
        return np.split(rows, self.count)[self.rank]

    def broadcast(self, value: T) -> T:
        """The leader's value."""
        box = [value]
        if self.count > 1:
            dist.broadcast_object_list(box, src=0, group=self.group)
        return box[0]

    def gather(self, value: T) -> list[T]:
        """Every process's value, in rank order."""
        values = [value] * self.count
        if self.count > 1:
            dist.all_gather_object(values, value, group=self.group)
        return values

    def all_reduce_max(self, value: int) -> int:
        if self.count == 1:
            return value
        box = torch.tensor(value)
        dist.all_reduce(box, dist.ReduceOp.MAX, group=self.group)
        return int(box)


def join_ranks(backend: str, meeting: str | None = None) -> Peers:
    """Meet the other ranks: at a file's URI, or else at MASTER_ADDR."""
    rank, count = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    dist.init_process_group(backend, meeting, rank=rank, world_size=count)
    return Peers.joined()


def sum_gradients(parameters: list[torch.Tensor]) -> None:
    """Over all ranks, in one collective on the device."""
    gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
    flat = torch.cat([gradient.flatten() for gradient in gradients])
    dist.all_reduce(flat)
    for gradient, total in zip(gradients, flat.split([g.numel() for g in gradients]), strict=True):
        gradient.copy_(total.view(gradient.shape))
