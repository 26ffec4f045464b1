"""Trace a step once, then run its compiled graph directly.

Lazy XLA runs the step's Python again for every batch, only to find the graph that it already has. One
process serves all cores, so that tracing is the ceiling on their speed. These are the calls that
torch_xla's own torch.compile bridge makes, here around a whole step with its backward pass and optimizer.
"""

from collections.abc import Callable, Sequence
from itertools import compress

import torch_xla
import torch_xla.core.xla_model as xm
import torch_xla.debug.metrics as metrics
from torch import Tensor
from torch_xla.utils.buffer_donor_context import alias_with_buffer_donor_config

from foldwise.device.base import Step

_XLA = torch_xla._XLAC


class XlaStep:
    """A step that is replayed where that is safe, and traced for every batch otherwise."""

    def __init__(self, step: Step, state: Callable[[], Sequence[Tensor]], *, replay: bool) -> None:
        self._step, self._state, self._replay = step, state, replay
        self._graph: _Graph | None = None

    def __call__(self, inputs: dict[str, Tensor]) -> Tensor | None:
        if self._graph:
            return self._graph.run(inputs)
        if self._replay:
            return self._capture(inputs)
        result = self._step(inputs)
        torch_xla.sync()
        return result

    def _capture(self, inputs: dict[str, Tensor]) -> Tensor | None:
        seed = xm.get_rng_state()
        torch_xla.sync(wait=True)
        xm.wait_device_ops()
        xm.set_rng_state(seed)  # A sync moves the seed on.
        state, reads = list(self._state()), host_reads()
        owners = dict(zip(buffers_of(state), state, strict=True))
        names = dict(zip(buffers_of(list(inputs.values())), inputs, strict=True))
        result = self._step(inputs)
        # A value that went through the host, or state that the step created, would be frozen.
        if host_reads() != reads or len(self._state()) != len(owners):
            self._replay = False
            torch_xla.sync()
            return result
        self._graph = _Graph(owners, names, result)
        return self._graph.run(inputs)


class _Graph:
    """The step that has just been traced, compiled, with the source of each of its arguments."""

    def __init__(self, owners: dict[int, Tensor], names: dict[int, str], result: Tensor | None) -> None:
        self._changed = changed_among(list(owners.values()))
        self._has_result = result is not None
        outputs = self._changed + ([] if result is None else [result])

        ids, self._arguments = _XLA._get_tensors_xla_device_data_node(outputs)
        buffers = buffers_of(self._arguments)
        self._input_slots = {slot: names[key] for slot, key in enumerate(buffers) if key in names}
        self._seed_slots = [slot for slot, key in enumerate(ids) if key == _XLA._get_seed_info_id()]

        sources = [(owners.get(key), value) for key, value in zip(buffers, self._arguments, strict=True)]
        changed = set(self._changed)
        for tensor, value in sources:
            if tensor in changed:
                _XLA._set_buffer_donation(value, True)  # Update in place, and hold the weights only once.
        with alias_with_buffer_donor_config():
            self._hash = _XLA._get_graph_hash(outputs)
            _XLA._xla_warm_up_cache(outputs, [])

        # Undo the trace: nothing has run yet.
        _XLA._clear_pending_irs(str(torch_xla.device()))
        for slot, (tensor, value) in enumerate(sources):
            if tensor is not None:
                tensor.data = value
                self._arguments[slot] = tensor

    def run(self, inputs: dict[str, Tensor]) -> Tensor | None:
        for slot, name in self._input_slots.items():
            self._arguments[slot] = inputs[name]
        for slot in self._seed_slots:
            self._arguments[slot] = _XLA._get_base_seed_as_tensor(str(torch_xla.device()))
        outputs = _XLA._run_cached_graph(self._hash, self._arguments)
        for tensor, value in zip(self._changed, outputs, strict=False):
            tensor.data = value
        return outputs[-1] if self._has_result else None


def buffers_of(tensors: list[Tensor]) -> list[int]:
    """Identify tensors by their memory on the device, which a view or a detached copy shares."""
    return _XLA._get_tensors_handle(tensors)


def changed_among(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Those that the trace so far gives a new value."""
    return list(compress(tensors, _XLA._check_tensor_need_materialization(tensors)))


def host_reads() -> int:
    return (metrics.metric_data("TransferFromDeviceTime") or [0])[0]
