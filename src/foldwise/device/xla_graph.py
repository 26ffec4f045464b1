"""A step that has been traced and not run, and the compiled graph that can stand in for it.

These are the calls that torch_xla's own torch.compile bridge makes, here around a whole step with its
backward pass and optimizer.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import compress

import torch_xla
import torch_xla.core.xla_model as xm
from torch import Tensor
from torch_xla.utils.buffer_donor_context import alias_with_buffer_donor_config

from foldwise.device.base import Step
from foldwise.device.xla_stacks import host_reads

_XLA = torch_xla._XLAC
_SEED = ""
"""The name of the input that XLA adds."""

Source = int | str | None
"""Of a graph's argument: a place in the state, the name of an input, or None for a constant."""


class Trace:
    def __init__(self, step: Step, state: Sequence[Tensor], inputs: dict[str, Tensor]) -> None:
        self._seed = xm.get_rng_state()
        torch_xla.sync(wait=True)
        xm.wait_device_ops()
        xm.set_rng_state(self._seed)  # A sync moves the seed on.
        self.state, self.held = state, [*state, *inputs.values()]
        self._buffers = _buffers_of(self.held)
        sources: list[Source] = [*range(len(state)), *inputs]
        self._sources = dict(zip(self._buffers, sources, strict=True))
        values = _XLA._get_tensors_xla_device_data_node(self.held)[1]
        self._before, reads = dict(zip(_buffers_of(values), values, strict=True)), host_reads()
        result = step(inputs)
        self.has_read = host_reads() != reads
        self.result = None if result is None else result.clone()  # A view would keep its base alive.
        self.changed = pending_among(state)
        self.outputs = self.changed + ([] if self.result is None else [self.result])

    @property
    def shares_buffers(self) -> bool:
        """Whether two tensors have the same memory, so that a graph cannot tell them apart."""
        pending = set(pending_among(self.held))
        kept = {t: buffer for t, buffer in zip(self.held, self._buffers, strict=True) if t not in pending}
        return len(self._before) < len(self.held) or _buffers_of([*kept]) != [*kept.values()]

    @cached_property
    def arguments(self) -> list[tuple[Source, Tensor]]:
        ids, values = _XLA._get_tensors_xla_device_data_node(self.outputs)
        sources = [self._sources.get(buffer) for buffer in _buffers_of(values)]
        seed = _XLA._get_seed_info_id()
        return [(_SEED if id_ == seed else s, v) for id_, s, v in zip(ids, sources, values, strict=True)]

    @property
    def donated(self) -> list[int]:
        """The arguments that the step overwrites, whose memory its results may take."""
        changed = set(self.changed)
        sources = (source for source, _ in self.arguments)
        return [slot for slot, at in enumerate(sources) if isinstance(at, int) and self.state[at] in changed]

    def hash(self) -> bytes:
        return _XLA._get_graph_hash(self.outputs)

    def undo(self) -> None:
        pending = set(pending_among(self.held))
        _XLA._clear_pending_irs(str(torch_xla.device()))
        for tensor, buffer in zip(self.held, self._buffers, strict=True):
            if tensor in pending:
                tensor.data = self._before[buffer]
        self._before.clear()  # They are aliases now, and would follow the next trace.
        xm.set_rng_state(self._seed)


class Graph:
    """A trace, compiled and undone."""

    def __init__(self, trace: Trace) -> None:
        self._changed, self._has_result = trace.changed, trace.result is not None
        self._inputs = {slot: at for slot, (at, _) in enumerate(trace.arguments) if isinstance(at, str)}
        self._arguments = [trace.state[at] if isinstance(at, int) else value for at, value in trace.arguments]
        for slot in trace.donated:  # Update in place, and hold the state only once.
            _XLA._set_buffer_donation(trace.arguments[slot][1], True)
        with alias_with_buffer_donor_config():
            self._hash = trace.hash()
            _XLA._xla_warm_up_cache(trace.outputs, [])
        trace.undo()

    def run(self, inputs: dict[str, Tensor]) -> Tensor | None:
        device = str(torch_xla.device())
        for slot, name in self._inputs.items():
            self._arguments[slot] = _XLA._get_base_seed_as_tensor(device) if name == _SEED else inputs[name]
        outputs = _XLA._run_cached_graph(self._hash, self._arguments)
        for tensor, value in zip(self._changed, outputs, strict=False):
            tensor.data = value
        xm.set_rng_state((1012031 + xm.get_rng_state() * 7012063) % 2**64)  # As a sync moves it on.
        return outputs[-1] if self._has_result else None


def pending_among(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Those that the trace so far gives a new value."""
    return list(compress(tensors, _XLA._check_tensor_need_materialization(tensors)))


def _buffers_of(tensors: Sequence[Tensor]) -> list[int]:
    """Identify tensors by their memory on the device, which a view or a detached copy shares."""
    return _XLA._get_tensors_handle(tensors)
