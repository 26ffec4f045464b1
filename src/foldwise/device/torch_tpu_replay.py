"""A whole step as TorchTPU's unit of work: one program that is replayed, or else traced for every batch.

Left to itself, TorchTPU launches a program for every few operations. These are the calls that its own
torch.compile backend makes, here around a whole step with its backward pass and optimizer.
"""

import time
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx
from torch.overrides import TorchFunctionMode
from torch_tpu._internal import execution_mode, sync
from torch_tpu._internal.compile.compiler import StaticCompiler

from foldwise.core import console
from foldwise.device.base import Step
from foldwise.device.hardware import is_out_of_memory

_READS = {"item", "tolist", "cpu", "__bool__", "__float__", "__int__", "__index__", "__repr__", "__format__"}


@dataclass
class Tally:
    """A traced step becomes many small programs. The call that compiles any counts as one compile."""

    compiles: int = 0
    compile_seconds: float = 0.0
    transfers: int = 0
    under_way: int | None = None
    programs: int = 0
    """How many TorchTPU had compiled at the end of the last step."""

    def reset(self) -> None:
        self.compiles, self.compile_seconds, self.transfers, self.programs = 0, 0.0, 0, _programs()

    @contextmanager
    def compiling(self) -> Iterator[None]:
        """Time a block that may compile, and count it if it did."""
        self.under_way, started = self.compiles + 1, time.perf_counter()
        try:
            yield
        finally:
            self.under_way = None
        if self.is_behind:
            self.compiles, self.programs = self.compiles + 1, _programs()
            self.compile_seconds += time.perf_counter() - started

    @property
    def is_behind(self) -> bool:
        return self.programs != _programs()


class TorchTpuStep:
    def __init__(
        self, step: Step, state: Callable[[], Sequence[Tensor]], tally: Tally, *, replay: bool
    ) -> None:
        self._step, self._state, self._tally, self._replay = step, state, tally, replay
        self._program: _Program | None = None
        self._is_new = True

    def __call__(self, inputs: dict[str, Tensor]) -> Tensor | None:
        if self._replay and not self._program:
            self._capture(inputs)
        return self._program.run(inputs) if self._program else self._trace(inputs)

    def _capture(self, inputs: dict[str, Tensor]) -> None:
        try:
            with self._tally.compiling():
                self._program = _Program(self._step, self._state, inputs)
        except RuntimeError as error:  # A fault of the step itself is raised again when it is traced.
            if is_out_of_memory(error):
                raise
            traceback.print_exc()
            console.warn("TorchTPU cannot make one program of the step, which slows it. The log says why.")
            self._replay = False

    def _trace(self, inputs: dict[str, Tensor]) -> Tensor | None:
        defer = execution_mode.set_eager_mode(execution_mode._EagerMode.INTERNAL_DEFER_ALL)
        with defer, _CountReads(self._tally):
            result = self._step(inputs)
        outputs = [*self._state(), *([] if result is None else [result])]
        outputs = [tensor for tensor in outputs if tensor.device.type == "tpu"]
        # Programs compile in the background. Wait for them until a call needs no new one.
        if self._is_new or self._tally.is_behind:
            before = self._tally.compiles
            with self._tally.compiling():
                sync.synchronize(outputs, wait=True)
            self._is_new = self._tally.compiles > before
        else:
            sync.synchronize(outputs, wait=False)
        return result


class _Program:
    """The step, compiled as a function from its state and inputs to what it changes and returns."""

    def __init__(self, step: Step, state: Callable[[], Sequence[Tensor]], inputs: dict[str, Tensor]) -> None:
        self._state, self._names = list(dict.fromkeys(state())), list(inputs)
        self._changed: list[int] = []
        arguments = [tensor.detach() for tensor in (*self._state, *inputs.values())]
        gradients = [tensor.grad for tensor in self._state]

        def traced(*stand_ins: Tensor) -> list[Tensor]:
            try:
                for tensor, stand_in in zip(self._state, stand_ins, strict=False):
                    tensor.data = stand_in
                versions = [tensor._version for tensor in self._state]
                result = step(dict(zip(self._names, stand_ins[len(self._state) :], strict=True)))
                self._changed += [n for n, old in enumerate(versions) if self._state[n]._version != old]
                return [self._state[n].detach() for n in self._changed] + ([] if result is None else [result])
            finally:
                for tensor, value, gradient in zip(self._state, arguments, gradients, strict=False):
                    tensor.data, tensor.grad = value, gradient

        graph = fx.Graph()
        stand_ins = tuple(graph.placeholder(f"argument{n}") for n in range(len(arguments)))
        graph.output(graph.call_function(traced, stand_ins))
        # The compiler reads the list after the trace has filled it, and updates those tensors in place.
        self._run = StaticCompiler()(fx.GraphModule({}, graph), arguments, donated_inputs=self._changed)

    def run(self, inputs: dict[str, Tensor]) -> Tensor | None:
        outputs = self._run(*self._state, *(inputs[name] for name in self._names))
        for number, value in zip(self._changed, outputs, strict=False):
            self._state[number].data = value
        return outputs[-1] if len(outputs) > len(self._changed) else None


class _CountReads(TorchFunctionMode):
    """TorchTPU keeps no count of what is read back from the chip."""

    def __init__(self, tally: Tally) -> None:
        super().__init__()
        self._tally = tally

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: tuple[Any, ...] = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if getattr(function, "__name__", "") in _READS:
            with torch._C.DisableTorchFunction():
                self._tally.transfers += args[0].device.type == "tpu"
        return result


def _programs() -> int:
    return torch.get_device_module("tpu")._get_cache_misses()
