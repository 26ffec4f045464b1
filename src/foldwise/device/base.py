"""What training and inference may ask of a device. A new backend is one subclass."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from foldwise.core import console
from foldwise.device.peers import Peers
from foldwise.device.plan import DevicePlan

Step = Callable[[dict[str, Tensor]], Tensor | None]
Loss = Callable[[dict[str, Tensor]], Tensor]


@dataclass(frozen=True)
class Counters:
    """What a compiling backend has done since `reset_counters`."""

    compiles: int
    compile_seconds: float
    transfers: int
    """Reads from the device to the host."""
    fallbacks: tuple[str, ...]
    """Operations that ran on the host."""


class Device(ABC):
    plan: DevicePlan
    cores: int
    precision: str
    peers: Peers
    target: torch.device
    shortcuts = False
    """Whether a CPU may skip arithmetic, which changes only the rounding: see docs/devices.md."""

    @property
    def label(self) -> str:
        return f"{self.plan.label}, {self.precision}"

    @property
    def is_accelerator(self) -> bool:
        """Whether arithmetic on pixels is cheaper here than in a loader worker."""
        return self.plan.kind != "cpu"

    @contextmanager
    def forward_pass(self) -> Iterator[None]:
        """Run a network in this device's precision, with BatchNorm over the rows of all cores."""
        dtype = torch.float16 if self.precision == "fp16" else torch.bfloat16
        with torch.autocast(self.target.type, dtype, enabled=self.precision != "fp32"), self._batch_norm():
            yield

    def one_model(self, *, shortcuts: bool = False) -> AbstractContextManager[object]:
        """Nothing that is chosen for the model inside reaches the work after it."""
        return nullcontext()

    def _batch_norm(self) -> AbstractContextManager[object]:
        return nullcontext()

    @abstractmethod
    def place(self, module: nn.Module) -> nn.Module:
        """Move a network here, with a copy on every core."""

    @abstractmethod
    def put(self, array: np.ndarray | Tensor) -> Tensor:
        """Give every core the whole array."""

    def put_like(self, tensor: Tensor, like: Tensor) -> Tensor:
        """`put`, in the memory layout of `like` where the shapes match: fused kernels assume it."""
        return self.put(tensor)

    @abstractmethod
    def put_rows(self, array: np.ndarray) -> Tensor:
        """Give each of this process's cores its own equal slice of the rows."""

    @property
    def put_rows_in_thread(self) -> Callable[[np.ndarray], Tensor] | None:
        """Where the copy is worth a thread, a `put_rows` that lets the others run meanwhile."""
        return None

    @abstractmethod
    def get_rows(self, tensor: Tensor) -> np.ndarray:
        """This process's rows of a step's result."""

    @abstractmethod
    def seed(self, seed: int) -> None:
        """Seed the random numbers that the next step draws."""

    def compile(
        self, step: Step, state: Callable[[], Sequence[Tensor]], *, pure: bool, watch: Sequence[object] = ()
    ) -> Step:
        """Make `step` one unit of work. It reads or changes, in place, the tensors that `state` lists.

        `pure` promises that no Python value that it uses changes from call to call. Without that promise, a
        device may find out for itself, from the objects in `watch`.
        """
        return step

    def check_again(self) -> None:  # noqa: B027
        """The steps that are not pure may do something new from here on."""

    def release(self, tensors: Iterable[Tensor]) -> None:  # noqa: B027
        """Call this before using a step's state outside of any step: the device may keep it elsewhere."""

    def fetch(self, tree: Any) -> Any:
        """`tree`, with its tensors on the host. They need no `release`."""
        return tree_map_only(Tensor, Tensor.cpu, tree)

    @property
    def needs_capturable(self) -> bool:
        """Whether a GPU's optimizer must keep its rates and counts in tensors, as a TPU's always does."""
        return False

    def fuse(self, function: Callable[..., Any], *, dynamic: bool = False) -> Callable[..., Any]:
        """Compile a part of a step, where steps are compiled in parts. `dynamic` shapes share one graph."""
        return function

    def shared(self, loss: Loss, modules: Sequence[nn.Module]) -> Callable[[dict[str, Tensor], bool], Tensor]:
        """`loss`, ready to train `modules` on all cores. The flag says whether an update follows."""
        return lambda inputs, update: loss(inputs)

    def room_for_shards(self) -> int:
        """How many bytes of images may stay on the device."""
        return 0

    def backward(self, loss: Tensor, *, create_graph: bool = False) -> None:
        loss.backward(create_graph=create_graph)

    @abstractmethod
    def update(self, optimizer: torch.optim.Optimizer, clip_norm: float | None) -> None:
        """Sum the gradients over all cores, clip them and step."""

    def wait(self) -> None:  # noqa: B027
        """Return when the work that was handed over is done."""

    def state_dict(self) -> dict[str, Any]:
        """What a resumed run needs from the device, such as fp16's loss scale."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027
        """Take over what applies of a state that any kind of device may have saved."""

    def counters(self) -> Counters | None:
        return None

    def fallback_calls(self) -> dict[str, int]:
        """How often each operation has run on the host since `reset_counters`."""
        return {}

    def compile_under_way(self) -> int | None:
        """The number of the compile that has started and not ended. Any thread may ask."""
        return None

    def reset_counters(self) -> None:  # noqa: B027
        """Start counting from zero."""


def say_traced(reason: str) -> None:
    console.say(f"Tracing the step for every batch, which is slower than replaying it: {reason}.")


def parameters_of(optimizer: torch.optim.Optimizer) -> list[Tensor]:
    return [parameter for group in optimizer.param_groups for parameter in group["params"]]
