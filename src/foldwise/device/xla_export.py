"""A device that traces a step and hands over its graph, without compiling or running it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch_xla
from torch import Tensor

from foldwise.device.base import Step
from foldwise.device.xla import XlaDevice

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
            buffers = _XLA._get_tensors_handle(before)
            step(inputs)
            overwritten = {buffers[place] for place in _changed(before)}
            after = state()
            results = [after[place] for place in _changed(after)]
            arguments = _XLA._get_tensors_handle(_XLA._get_tensors_xla_device_data_node(results)[1])
            donated = [slot for slot, buffer in enumerate(arguments) if buffer in overwritten]
            self.graph = Graph(_XLA._get_xla_tensors_hlo_proto(results), donated)

        return export


def _changed(tensors: Sequence[Tensor]) -> list[int]:
    pending = _XLA._check_tensor_need_materialization(tensors)
    return [place for place, is_pending in enumerate(pending) if is_pending]
