"""A device that traces a step and hands over its graph, without compiling or running it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass

import torch_xla
from torch import Tensor

from foldwise.device.base import Step
from foldwise.device.xla import XlaDevice
from foldwise.device.xla_replay import buffers_of, changed_among

_XLA = torch_xla._XLAC


@dataclass(frozen=True)
class Graph:
    hlo: bytes
    donated: list[int]
    """The arguments that the step overwrites, whose memory its results may take."""


class ExportingDevice(XlaDevice):
    graph: Graph
    """Of the last step that was called."""

    def compile(self, step: Step, state: Callable[[], Sequence[Tensor]], *, pure: bool) -> Step:
        def export(inputs: dict[str, Tensor]) -> None:
            torch_xla.sync(wait=True)
            before = list(state())
            buffers = dict(zip(before, buffers_of(before), strict=True))
            step(inputs)
            overwritten = {buffers[tensor] for tensor in changed_among(before)}
            results = changed_among(state())
            arguments = buffers_of(_XLA._get_tensors_xla_device_data_node(results)[1])
            donated = [slot for slot, buffer in enumerate(arguments) if buffer in overwritten]
            self.graph = Graph(_XLA._get_xla_tensors_hlo_proto(results), donated)

        return export

    def _batch_norm(self) -> AbstractContextManager[object]:
        return nullcontext()  # The graph is for a TPU.
