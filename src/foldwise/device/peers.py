"""The other processes that train the same model, if there are any."""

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
