"""Small tensors of one shape, kept in one buffer between replayed steps.

The host pays for every buffer that a step returns, and nine in ten of a network's are small. Stacks, and not
one flat buffer, because a TPU tiles its arrays: a reshape from one dimension would be a copy. Large tensors
stay on their own, so that they are still updated in place.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from weakref import ref

import torch
import torch_xla
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary
from torch_xla.core.xla_builder import create_placeholder_tensor

_XLA = torch_xla._XLAC
_LARGEST_BYTES = 1 << 18


class Stack:
    """Either `buffer` holds the values, or the members do. The other side has no memory."""

    def __init__(self, members: Sequence[Tensor]) -> None:
        self._members = [ref(member) for member in members]
        self._row = tuple(members[0].shape), members[0].dtype
        self.buffer = self._no_buffer()
        self.is_filled = self.is_retired = False

    @property
    def members(self) -> list[Tensor]:
        return [member for weak in self._members if (member := weak()) is not None]

    def rows(self, values: Tensor) -> Iterable[tuple[Tensor, Tensor]]:
        """Each member with its row of `values`. A row is no view, so a member may be changed in place."""
        pairs = zip(self._members, torch.ops.aten.unbind_copy(values), strict=True)
        return [(member, row) for weak, row in pairs if (member := weak()) is not None]

    def fill(self, values: Tensor) -> None:
        self.buffer.data, self.is_filled = values, True
        nothing = create_placeholder_tensor(*self._row)
        for member in self.members:
            member.data = nothing

    def empty(self) -> None:
        self.buffer.data, self.is_filled = self._no_buffer(), False

    def _no_buffer(self) -> Tensor:
        shape, dtype = self._row
        return create_placeholder_tensor((len(self._members), *shape), dtype)


class Stacks:
    """All of a device's. Values move in and out through the host, so that no graph is compiled for that."""

    def __init__(self) -> None:
        self._stack_of = WeakIdKeyDictionary()
        self._owner = WeakIdKeyDictionary()
        self.reads = 0
        """Transfers to the host that were made here, and are no habit of a step."""

    def keep_together(self, tensors: Iterable[Tensor]) -> None:
        """These share no stack with others, so that validation unstacks a network and not its optimizer."""
        owner = object()
        self._owner.update(dict.fromkeys(tensors, owner))

    def keep_loose(self, tensors: Sequence[Tensor]) -> None:
        """For those of a step that is traced, which needs them unstacked for every batch."""
        self._retire(tensors)
        self._owner.update({tensor: object() for tensor in tensors})

    def over(self, tensors: Sequence[Tensor]) -> list[Stack]:
        """The stacks for a state, which depend on nothing but its shapes and owners."""
        alike = defaultdict(list)
        for tensor in tensors:
            if 0 < tensor.nbytes <= _LARGEST_BYTES:
                alike[self._owner.get(tensor), tensor.shape, tensor.dtype].append(tensor)
        return [self._stack(members) for members in alike.values() if len(members) > 1]

    def fill(self, stacks: Sequence[Stack]) -> None:
        if empty := [stack for stack in stacks if not stack.is_filled]:
            rows = iter(self.download([member for stack in empty for member in stack.members]))
            wholes = [torch.stack([next(rows) for _ in stack.members]) for stack in empty]
            for stack, whole in zip(empty, _upload(wholes), strict=True):
                stack.fill(whole)

    def unstack(self, tensors: Iterable[Tensor]) -> None:
        """Give `tensors` their own values again, and with them the others in their stacks."""
        stacks = self._filled(tensors)
        if pairs := self._on_host(stacks):
            members, rows = zip(*pairs, strict=True)
            for member, value in zip(members, _upload(rows), strict=True):
                member.data = value
        for stack in stacks:
            stack.empty()

    def fetch(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Copies on the host, from wherever the values are."""
        found = dict(self._on_host(self._filled(tensors)))
        loose = [tensor for tensor in tensors if tensor not in found]
        found.update(zip(loose, self.download(loose), strict=True))
        return [found[tensor] for tensor in tensors]

    def download(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        before = host_reads()
        copies = _XLA._xla_get_cpu_tensors(tensors) if tensors else []
        self.reads += host_reads() - before
        return [copy.detach() for copy in copies]

    def _stack(self, members: list[Tensor]) -> Stack:
        stack = self._stack_of.get(members[0])
        if not stack or [*map(id, stack.members)] != [*map(id, members)] or len(stack.buffer) != len(members):
            self._retire(members)
            self._stack_of.update(dict.fromkeys(members, stack := Stack(members)))
        return stack

    def _retire(self, tensors: Sequence[Tensor]) -> None:
        self.unstack(tensors)
        for stack in set(filter(None, map(self._stack_of.get, tensors))):
            stack.is_retired = True
            for member in stack.members:
                del self._stack_of[member]

    def _filled(self, tensors: Iterable[Tensor]) -> list[Stack]:
        stacks = dict.fromkeys(map(self._stack_of.get, tensors))
        return [stack for stack in stacks if stack and stack.is_filled]

    def _on_host(self, stacks: Sequence[Stack]) -> list[tuple[Tensor, Tensor]]:
        wholes = self.download([stack.buffer for stack in stacks])
        return [pair for stack, whole in zip(stacks, wholes, strict=True) for pair in stack.rows(whole)]


def host_reads() -> int:
    return (_XLA._xla_metric_data("TransferFromDeviceTime") or [0])[0]


def _upload(tensors: Sequence[Tensor]) -> list[Tensor]:
    return _XLA._xla_tensors_from_aten(tensors, [str(torch_xla.device())] * len(tensors))
