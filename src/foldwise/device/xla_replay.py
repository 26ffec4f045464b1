"""Trace a step once, then run its compiled graph directly, wherever that does what tracing would.

Lazy XLA runs the step's Python again for every batch, only to find the graph that it already has. One
process serves all cores, so that tracing is the ceiling on their speed.

A trace that leaves the host as it found it would be the same next time, and may be replayed. A plug-in's must
also equal the trace before it, on another batch, and is compared again in every epoch.
"""

import gc
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import torch
import torch_xla
from torch import Tensor

from foldwise.device.base import Step, say_traced
from foldwise.device.host_state import HostState, outside_calls
from foldwise.device.xla_graph import Graph, Trace, pending_among
from foldwise.device.xla_stacks import Stack, Stacks

_TRIES = 3
"""A first call or two may create an optimizer's state, or fill a cache."""


@dataclass
class Replays:
    """What the steps of one device share."""

    stacks: Stacks = field(default_factory=Stacks)
    round: int = 0
    """A check holds until this moves on."""
    said: set[str] = field(default_factory=set)


class XlaStep:
    def __init__(
        self,
        step: Step,
        state: Callable[[], Sequence[Tensor]],
        replays: Replays,
        *,
        pure: bool,
        watch: Sequence[object],
        replay: bool,
    ) -> None:
        self._step, self._state, self._replays, self._stacks = step, state, replays, replays.stacks
        self._pure, self._watch, self._replay = pure, watch, replay and (pure or bool(watch))
        self._graph: Graph | None = None
        self._tensors: list[Tensor] = []
        self._loose: list[Tensor] = []
        self._own_stacks: list[Stack] = []
        self._signature: object = None
        self._checked_in: int | None = None
        self._failures = 0

    def __call__(self, inputs: dict[str, Tensor]) -> Tensor | None:
        if not self._replay:
            self._stacks.unstack(self._state())
            result = self._step(inputs)
            torch_xla.sync()
            return result
        if any(stack.is_retired for stack in self._own_stacks):
            self._graph = None
        if not (self._graph and (self._pure or self._checked_in == self._replays.round)):
            trace, can_replay = self._check(inputs)
            if not can_replay:
                torch_xla.sync()
                return trace.result
            if self._graph:
                trace.undo()
            else:
                self._graph = Graph(self._stacked(trace, inputs))
        self._stacks.unstack(self._loose)
        self._stacks.fill(self._own_stacks)
        return self._graph.run(inputs)

    def _check(self, inputs: dict[str, Tensor]) -> tuple[Trace, bool]:
        """Trace the step on its own tensors, and say whether a graph may take its place."""
        tensors = self._on_device()
        if not _same(tensors, self._tensors):
            self._graph, self._signature, self._tensors = None, None, tensors
        self._stacks.unstack(tensors)
        before = HostState(self._watch)
        with outside_calls() as calls:
            trace = Trace(self._step, tensors, inputs)
        if habit := self._habit(trace, before, calls):
            self._graph, self._signature, self._failures = None, None, self._failures + 1
            self._replays.round += 1  # Another step may read what this one changed.
            if self._failures == _TRIES:
                self._give_up(trace, habit)
            return trace, False
        self._failures = 0
        if not self._pure:
            earlier, self._signature = self._signature, self._signature_of(trace)
            if earlier == self._signature:
                self._checked_in = self._replays.round
            elif earlier:
                when = "one batch" if self._checked_in is None else "one epoch"
                self._give_up(trace, f"its graph or its constants differ from {when} to the next")
        return trace, self._replay

    def _habit(self, trace: Trace, before: HostState, calls: list[str]) -> str | None:
        """What the trace did that a replay would not."""
        if trace.has_read:
            return "it reads from the device"
        if name := before.first_change(HostState(self._watch)):
            return f"it changes {name}"
        if calls:
            return f"it calls {calls[0]}()"
        if not _same(self._on_device(), trace.state):
            return "it replaces a tensor of its state"
        if trace.shares_buffers:
            return "two of its tensors share their memory"
        if (trace.changed or not self._pure) and _leaves_tensors(trace):
            return "it keeps a tensor that is neither a parameter nor a buffer"
        return None

    def _signature_of(self, trace: Trace) -> object:
        constants = self._stacks.download([value for source, value in trace.arguments if source is None])
        return (
            trace.hash(),
            [source for source, _ in trace.arguments],
            [*map(id, trace.changed)],
            [value.reshape(-1).view(torch.uint8).numpy().tobytes() for value in constants],
        )

    def _give_up(self, trace: Trace, reason: str) -> None:
        self._replay, self._graph = False, None
        self._stacks.keep_loose(trace.changed)
        if reason not in self._replays.said:
            self._replays.said.add(reason)
            say_traced(reason)

    def _stacked(self, trace: Trace, inputs: dict[str, Tensor]) -> Trace:
        """The same step, with the small tensors of its state in stacks if it changes any."""
        changed = set(trace.changed)
        stacks = self._own_stacks = self._stacks.over(trace.state) if changed else []
        stacked = {member for stack in stacks for member in stack.members}
        self._loose = [tensor for tensor in trace.state if tensor not in stacked]
        if not stacks:
            return trace

        def step(inputs: dict[str, Tensor]) -> Tensor | None:
            for stack in stacks:
                for member, row in stack.rows(stack.buffer):
                    member.data = row
            result = self._step(inputs)
            with torch.no_grad():
                for stack in stacks:
                    if not changed.isdisjoint(stack.members):
                        stack.buffer.data = torch.stack(stack.members)
            return result

        trace.undo()
        self._stacks.fill(stacks)
        return Trace(step, [*self._loose, *(stack.buffer for stack in stacks)], inputs)

    def _on_device(self) -> list[Tensor]:
        return [tensor for tensor in dict.fromkeys(self._state()) if tensor.device.type == "xla"]


def pending_tensors() -> list[Tensor]:
    """All that Python still knows and that wait for the trace to run."""
    return pending_among([thing for thing in gc.get_objects() if issubclass(type(thing), Tensor)])


def _leaves_tensors(trace: Trace) -> bool:
    known = {*trace.held, *trace.outputs}
    if known.issuperset(pending_tensors()):
        return False
    gc.collect()
    return not known.issuperset(pending_tensors())


def _same(some: Sequence[Tensor], others: Sequence[Tensor]) -> bool:
    return [*map(id, some)] == [*map(id, others)]
