"""In a child: pin each move of the device's counters on the module and the line that caused it."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from foldwise.device.base import Device
from foldwise.doctor.results import Call, Place, Trace

_TORCH = Path(torch.__file__).parent
_READ = "aten::_local_scalar_dense"
"""XLA counts .item() as a fallback. To its user it is a transfer."""
_NOWHERE = Place("a call", "the step", "outside Python")


class Watch(TorchFunctionMode):
    def __init__(self, device: Device, network: nn.Module) -> None:
        super().__init__()
        self._device = device
        self._names = {module: name for name, module in network.named_modules()}
        self._modules: list[nn.Module] = []

    @contextmanager
    def step(self) -> Iterator[Trace]:
        """The trace is complete when the block has ended."""
        self._trace, self._place = Trace(), _NOWHERE
        self._fallbacks, self._transfers, compiles = self._read()
        with (
            register_module_forward_pre_hook(lambda module, _: self._modules.append(module)),
            register_module_forward_hook(self._leave, always_call=True),
            self,
        ):
            yield self._trace
        self._device.wait()
        self._move(_NOWHERE)
        self._trace.compiles = self._read()[2] - compiles

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(function, "__name__", str(function)), kwargs or {}
        if name in ("__get__", "__set__", "__hash__"):  # Attributes, such as .shape.
            return function(*args, **kwargs)
        place = Place(name.strip("_"), self._module(), _calling_line())
        self._move(place)
        result = function(*args, **kwargs)
        tensors = [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]
        if tensors := [tensor for tensor in tensors if tensor.device.type == self._device.target.type]:
            constants = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, int | slice)]
            shapes = tuple(tuple(tensor.shape) for tensor in tensors)
            self._trace.calls.append(Call(place, shapes, ", ".join(map(_show, constants))))
        backward = place._replace(function=f"the gradient of {place.function}")
        for node in {tensor.grad_fn for tensor in tensors if tensor.grad_fn}:
            node.register_prehook(partial(self._move, backward))
        return result

    def _move(self, place: Place, *_: object) -> None:
        """Charge what has happened to the place that we are leaving."""
        fallbacks, transfers, _compiles = self._read()
        if new := [name for name in fallbacks - self._fallbacks if name != _READ]:
            self._trace.fallbacks.update((name, self._place) for name in new)
        elif transfers > self._transfers:  # A fallback makes transfers too.
            self._trace.transfers[self._place] += transfers - self._transfers
        self._place, self._fallbacks, self._transfers = place, fallbacks, transfers

    def _read(self) -> tuple[Counter[str], int, int]:
        counters = self._device.counters()
        transfers, compiles = (counters.transfers, counters.compiles) if counters else (0, 0)
        return Counter(self._device.fallback_calls()), transfers, compiles

    def _leave(self, *_: object) -> None:
        self._modules.pop()

    def _module(self) -> str:
        if not self._modules:
            return "the step"
        module = self._modules[-1]
        return f"{type(module).__name__} {self._names.get(module, '')}".strip()


def _calling_line() -> str:
    """The innermost line that is not torch's plumbing."""
    frame = inspect.currentframe()
    while frame:
        file = frame.f_code.co_filename
        passes_on = file == __file__ or frame.f_code.co_name == "__torch_function__"
        if not passes_on and (not file.startswith(f"{_TORCH}/") or file.startswith(f"{_TORCH}/optim/")):
            return f"{file.rpartition('site-packages/')[2]}, line {frame.f_lineno}"
        frame = frame.f_back
    return _NOWHERE.line


def _show(constant: int | slice) -> str:
    if isinstance(constant, slice):
        return ":".join("" if end is None else str(end) for end in (constant.start, constant.stop))
    return str(constant)
