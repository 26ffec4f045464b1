"""What keeps a GPU busy: copies that run beside its work, and a step that is launched as one CUDA graph."""

import warnings
from collections import defaultdict, deque
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from foldwise.device.base import Step

_SLOTS = 4
_WARM_UP_CALLS = 3
_SMALL_SHARE = 0.2
"""Of the free memory. A graph keeps its step's for itself, and a fit has up to three graphs."""


class Uploader:
    """Batches go through a few pinned buffers, on a stream of their own, while the step before them runs."""

    def __init__(self, target: torch.device) -> None:
        self._target, self._stream = target, torch.cuda.Stream(target)
        self._rings: dict[int, deque[tuple[Tensor, torch.cuda.Event]]] = defaultdict(deque)

    def __call__(self, tensor: Tensor) -> Tensor:
        buffer, is_free = self._slot(1 << max(tensor.nbytes - 1, 1).bit_length())
        pinned = buffer[: tensor.nbytes].view(tensor.dtype).view(tensor.shape)
        pinned.numpy()[...] = tensor.numpy()  # torch would copy on every CPU, and stall the loader's workers.
        with torch.cuda.stream(self._stream):
            copy = pinned.to(self._target, non_blocking=True)
        compute = torch.cuda.current_stream(self._target)
        compute.wait_stream(self._stream)
        copy.record_stream(compute)
        # Later than the copy ends, so that the host cannot pile up batches on the GPU.
        is_free.record(compute)
        return copy

    def _slot(self, size: int) -> tuple[Tensor, torch.cuda.Event]:
        ring = self._rings[size]
        if len(ring) < _SLOTS:
            ring.append((torch.empty(size, dtype=torch.uint8, pin_memory=True), torch.cuda.Event()))
        else:
            ring.rotate(-1)
            ring[-1][1].synchronize()
        return ring[-1]


class GraphStep:
    """After a few ordinary calls, a step is captured if it is small and never waits for the host."""

    def __init__(self, step: Step, state: Callable[[], Sequence[Tensor]], stream: torch.cuda.Stream) -> None:
        self._step, self._state, self._stream = step, state, stream
        self._calls, self._is_suited = 0, False
        self._graph: _Graph | None = None

    def __call__(self, inputs: dict[str, Tensor]) -> Tensor | None:
        self._calls += 1
        if self._calls <= _WARM_UP_CALLS:
            return self._warm_up(inputs)
        if self._is_suited and not self._graph:
            self._graph = _Graph(self._step, self._state(), inputs, self._stream)
        return self._graph.run(inputs) if self._graph and self._graph.takes(inputs) else self._step(inputs)

    def _warm_up(self, inputs: dict[str, Tensor]) -> Tensor | None:
        """On the stream of the capture, for which cuBLAS and cuDNN set themselves up."""
        torch.cuda.synchronize()
        torch.cuda.reset_peak_memory_stats()
        held = torch.cuda.memory_allocated()
        with warnings.catch_warnings(record=True, action="always") as caught, torch.cuda.stream(self._stream):
            torch.cuda.set_sync_debug_mode("warn")
            try:
                result = self._step(inputs)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        torch.cuda.synchronize()
        waits = any("called a synchronizing" in str(warning.message) for warning in caught)
        free = torch.cuda.mem_get_info()[0] + torch.cuda.memory_reserved() - held
        self._is_suited = not waits and torch.cuda.max_memory_allocated() - held < _SMALL_SHARE * free
        if self._calls == _WARM_UP_CALLS:
            torch.cuda.empty_cache()  # No other stream can use what this one has freed.
        return None if result is None else result.clone()


class _Graph:
    """It reads and writes fixed addresses: its own copies of the inputs, and where the state was."""

    def __init__(
        self, step: Step, state: Sequence[Tensor], inputs: dict[str, Tensor], stream: torch.cuda.Stream
    ) -> None:
        self._inputs = {name: tensor.clone() for name, tensor in inputs.items()}
        self._homes = [(tensor, tensor.data, tensor.data_ptr()) for tensor in state]
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, stream=stream, capture_error_mode="thread_local"):
            self._result = step(self._inputs)

    def takes(self, inputs: dict[str, Tensor]) -> bool:
        return all(tensor.shape == self._inputs[name].shape for name, tensor in inputs.items())

    def run(self, inputs: dict[str, Tensor]) -> Tensor | None:
        for tensor, home, address in self._homes:
            if tensor.data_ptr() != address:  # It was given new values, as when weights are loaded.
                tensor.data = home.copy_(tensor.data)
        for name, tensor in inputs.items():
            self._inputs[name].copy_(tensor)
        self._graph.replay()
        return None if self._result is None else self._result.clone()
