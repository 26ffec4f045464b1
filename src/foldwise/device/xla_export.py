"""A device that traces a step and hands over its graph, without compiling or running it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch
import torch_xla
from torch import Tensor

from foldwise.device.base import Step
from foldwise.device.xla import XlaDevice
from foldwise.device.xla_graph import Trace, pending_among
from foldwise.device.xla_replay import XlaStep, pending_tensors

_XLA = torch_xla._XLAC


@dataclass(frozen=True)
class Graph:
    hlo: bytes
    donated: list[int]
    """The arguments that the step overwrites, whose memory its results may take."""


class ExportingDevice(XlaDevice):
    graph: Graph
    """Of the last step that was called."""

    def compile(
        self, step: Step, state: Callable[[], Sequence[Tensor]], *, pure: bool, watch: Sequence[object] = ()
    ) -> Step:
        unrun = _UnrunStep(step, state, self._replays, pure=pure, watch=watch, replay=self.plan.replay)

        def export(inputs: dict[str, Tensor]) -> None:
            trace = unrun.steady_trace(inputs, self.put)
            self.graph = Graph(_XLA._get_xla_tensors_hlo_proto(trace.outputs), trace.donated)

        return export

    def _batch_norm(self) -> AbstractContextManager[object]:
        return nullcontext()  # The graph is for a TPU.


class _UnrunStep(XlaStep):
    def steady_trace(self, inputs: dict[str, Tensor], put: Callable[[Tensor], Tensor]) -> Trace:
        """The one that a run settles on, once the optimizer has its state."""
        while True:
            if self._replay:
                trace, can_replay = self._check(inputs)
                if can_replay:
                    return self._stacked(trace, inputs)
            else:
                trace = Trace(self._step, self._on_device(), inputs)
            is_new = set(pending_among(self._on_device())) - set(trace.state)
            if trace.has_read or not (self._replay or is_new):
                trace.outputs += is_new
                return trace
            made = set(pending_tensors()) - set(trace.held)
            trace.undo()
            for tensor in made:
                tensor.data = put(torch.zeros(tensor.shape, dtype=tensor.dtype))
