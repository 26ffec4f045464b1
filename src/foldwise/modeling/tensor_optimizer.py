"""An optimizer that was written for Python numbers, stepped with its rates and counts as tensors.

One compiled graph then serves every step. Its own code does the arithmetic, and a trial on the CPU shows
beforehand that it comes to the same.
"""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.nn.utils import parameters_to_vector
from torch.optim import Optimizer
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from foldwise.config.training import TrainConfig
from foldwise.device.base import parameters_of
from foldwise.modeling.optimizers import Groups, build_optimizer

_FACTORS = {"add": "alpha", "sub": "alpha", "addcmul": "value", "addcdiv": "value"}
"""Operations with a factor on their first operand that torch takes only as a number."""
_MATH = SimpleNamespace(**vars(math) | {"sqrt": lambda x: x**0.5, "pow": pow})
_TRIAL_STEPS = 8
_TRIAL_SIDE = 16


class TensorOptimizer:
    def __init__(self, optimizer: Optimizer, put: Callable[[Tensor], Tensor], *, starts_empty: bool) -> None:
        self._optimizer, self._put, self._starts_empty = optimizer, put, starts_empty
        self._device = parameters_of(optimizer)[0].device
        self._counts_in_ints = False

    @contextmanager
    def stepping(self, rates: Tensor) -> Iterator[None]:
        """Call the optimizer's `step` inside."""
        optimizer = self._optimizer
        before = [(held, key, old) for held, key, old in self._entries() if isinstance(old, Tensor)]
        with ExitStack() as stack:
            # The step that creates the state is never replayed, and may keep some of it on the host.
            if optimizer.state or not self._starts_empty:
                stack.enter_context(tensor_rates(optimizer, rates))
                stack.enter_context(_TensorNumbers(self._device))
                if getattr(module := sys.modules[type(optimizer).__module__], "math", None) is math:
                    stack.enter_context(patch.object(module, "math", _MATH))
            yield
        # A graph follows its state by identity, and some optimizers assign a new tensor at every step.
        replaced = [(held, key, old) for held, key, old in before if _replaces(held.get(key), old)]
        for (held, key, old), new in [(entry, entry[0][entry[1]].clone()) for entry in replaced]:
            old.data, held[key] = new, old
        self.move_counts()

    def move_counts(self) -> None:
        """To the device, after a step or a checkpoint has left them on the host."""
        for held, key, value in self._entries():
            if key == "step" and type(value) is int:
                held[key], self._counts_in_ints = self._put(torch.tensor(float(value))), True
            elif isinstance(value, Tensor) and not value.dim() and value.device != self._device:
                held[key] = self._put(value)

    def restore_counts(self, saved: dict[str, Any]) -> None:
        """Give a copy of the state its counts in the type that the optimizer itself keeps."""
        for held in (*saved["optimizer"].values(), *saved["groups"]):
            if self._counts_in_ints and "step" in held:
                held["step"] = int(held["step"])

    def _entries(self) -> list[tuple[dict[str, Any], str, Any]]:
        holders = (*self._optimizer.state.values(), *self._optimizer.param_groups)
        return [(held, k, v) for held in holders if isinstance(held, dict) for k, v in held.items()]


def with_tensors(
    optimizer: Optimizer, train: TrainConfig, put: Callable[[Tensor], Tensor]
) -> TensorOptimizer | None:
    """None if it branches on its rate or its count, or comes to another result."""
    if type(optimizer).__module__.startswith("torch.optim.") and optimizer.defaults.get("capturable"):
        return TensorOptimizer(optimizer, put, starts_empty=False)
    try:
        with torch.compiler.set_stance("force_eager"):
            expected, has_state = _trial(optimizer.param_groups, train, tensors=False, starts_empty=False)
            found, _ = _trial(optimizer.param_groups, train, tensors=True, starts_empty=has_state)
    except Exception:  # Whatever it is, the optimizer is then stepped the way that it was written.
        return None
    if not (found - expected).abs().max() <= 1e-3 * expected.abs().max():
        return None
    return TensorOptimizer(optimizer, put, starts_empty=has_state)


@contextmanager
def tensor_rates(optimizer: Optimizer, rates: Tensor) -> Iterator[None]:
    numbers = [group["lr"] for group in optimizer.param_groups]
    for group, rate in zip(optimizer.param_groups, rates, strict=True):
        group["lr"] = rate
    try:
        yield
    finally:
        for group, number in zip(optimizer.param_groups, numbers, strict=True):
            group["lr"] = number


def _trial(like: Groups, train: TrainConfig, *, tensors: bool, starts_empty: bool) -> tuple[Tensor, bool]:
    """How far a few steps move small parameters of every rank, and whether the optimizer keeps a state."""
    random, groups = torch.Generator().manual_seed(0), []
    for group in like:
        shapes = {p.dim(): [min(side, _TRIAL_SIDE) for side in p.shape] for p in group["params"]}
        own = [torch.randn(shape, generator=random).requires_grad_() for shape in shapes.values()]
        groups.append({"params": own} | {key: group[key] for key in ("lr", "full_lr", "weight_decay")})
    optimizer = build_optimizer(groups, train)
    adapted = TensorOptimizer(optimizer, torch.clone, starts_empty=starts_empty)
    start = parameters_to_vector(parameters_of(optimizer)).detach()
    for step in range(_TRIAL_STEPS):
        for parameter in parameters_of(optimizer):
            parameter.grad = torch.randn(parameter.shape, generator=random)
        for group in optimizer.param_groups:
            group["lr"] = 0.01 * (1 + step % 3)
        with ExitStack() as stack:
            if tensors:
                stack.enter_context(adapted.stepping(torch.tensor([g["lr"] for g in optimizer.param_groups])))
            if tensors and step:
                stack.enter_context(_NoReads())
            optimizer.step()
    return parameters_to_vector(parameters_of(optimizer)).detach() - start, bool(optimizer.state)


def _replaces(new: object, old: Tensor) -> bool:
    if new is old or not isinstance(new, Tensor):
        return False
    return (new.shape, new.dtype, new.device) == (old.shape, old.dtype, old.device)


class _TensorNumbers(TorchFunctionMode):
    """A number on the device stays there: `item` returns it as it is, and it may be a factor."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._device = device

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(function, "__name__", "").removesuffix("_"), dict(kwargs or {})
        if name == "item" and args[0].device == self._device:
            return args[0].reshape(()).clone()
        if isinstance(kwargs.get(_FACTORS.get(name)), Tensor):
            args = (args[0], args[1] * kwargs.pop(_FACTORS[name]), *args[2:])
        return function(*args, **kwargs)


class _NoReads(TorchDispatchMode):
    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function in (torch.ops.aten._local_scalar_dense.default, torch.ops.aten.is_nonzero.default):
            raise RuntimeError("it reads a tensor's value")
        return function(*args, **(kwargs or {}))
