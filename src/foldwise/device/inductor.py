"""torch.compile for the arithmetic of a step on a CPU or a GPU, with a count of what it has built."""

import traceback
from collections.abc import Hashable
from functools import cached_property

import torch
from torch._dynamo import utils as dynamo

from foldwise.device.base import Counters


class Inductor:
    """torch keys a graph on the structure of a network, not on its weights, so later folds reuse it."""

    def __init__(self, target: torch.device) -> None:
        self._target = target
        self._run: Hashable = None
        self._before = _totals()

    @cached_property
    def lacks(self) -> str | None:
        """What this machine is missing, found by compiling one kernel."""
        try:
            torch.compile(_probe)(torch.ones(2, device=self._target))
        except RuntimeError:
            traceback.print_exc()
            return "a working " + ("Triton for this GPU" if self._target.type == "cuda" else "C++ compiler")
        self.reset_counters()
        return None

    def begin(self, run: Hashable) -> None:
        if run != self._run:  # torch keeps eight graphs of a function, and a sweep would use them up.
            torch.compiler.reset()
        self._run = run

    def counters(self) -> Counters:
        (graphs, seconds), (graphs_before, seconds_before) = _totals(), self._before
        return Counters(graphs - graphs_before, seconds - seconds_before, transfers=0, fallbacks=())

    def reset_counters(self) -> None:
        self._before = _totals()


def _probe(values: torch.Tensor) -> torch.Tensor:
    return values.exp() + 1


def _totals() -> tuple[int, float]:
    """A forward pass and its backward pass count as one graph."""
    return dynamo.counters["stats"]["unique_graphs"], dynamo.calculate_time_spent()["total_wall_time"]
