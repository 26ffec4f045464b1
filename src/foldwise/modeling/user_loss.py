"""A loss from the user's code or another library, called the way that it expects."""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from foldwise.config.section import Spec
from foldwise.core import plugins
from foldwise.core.errors import InputError, brief

KEY = "train.loss"
_TAKE_LOG_PROBABILITIES = (nn.NLLLoss, nn.KLDivLoss, functional.nll_loss, functional.kl_div)
_TAKE_PROBABILITIES = (nn.BCELoss, functional.binary_cross_entropy)
_TRIAL_ROWS = 12
_FORMS = {
    "linear": [(False, False)],
    "softmax": [(False, False), (False, True)],
    "sigmoid": [(False, False), (True, False), (True, True)],
}
"""What is tried for each link, in order: (two logits for each yes or no, targets as classes' numbers)."""


class UserLoss(nn.Module):
    """From logits and soft targets of one shape. The form that it wants of them is found by trying each."""

    def __init__(self, spec: Spec, link: str, outputs: int) -> None:
        super().__init__()
        self.function, self.link = _build(spec), link
        kind = getattr(self.function, "func", type(self.function))
        self._takes_logs = not set(getattr(kind, "__mro__", [kind])).isdisjoint(_TAKE_LOG_PROBABILITIES)
        self._takes_probabilities = kind in _TAKE_PROBABILITIES
        faults = []
        for form in _FORMS[link]:
            self.two_logits, self.class_numbers = form
            try:
                # On a copy, because a loss may keep statistics of what it has seen.
                self.shape = copy.deepcopy(self)._try(outputs)
                """Of what it returns: () for a batch's mean, else (1,) or (outputs,) for each row."""
                return
            except Exception as error:
                faults.append(str(error) if isinstance(error, _Unsound) else f"it fails ({brief(error)})")
        raise InputError(
            f"{KEY}: {spec.name} cannot train this task: given logits and targets, {faults[0]}.",
            f"Choose another {KEY} or correct {KEY}.args. See docs/models.md for how a loss is called.",
        )

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        if self.two_logits:
            logits = torch.stack([torch.zeros_like(logits), logits], -1).flatten(0, 1)
            targets = torch.stack([1 - targets, targets], -1).flatten(0, 1)
        if self._takes_logs:
            logits = logits.log_softmax(-1)
        elif self._takes_probabilities:
            logits = logits.sigmoid() if self.link == "sigmoid" else logits.softmax(-1)
        return self.function(logits, targets.argmax(-1) if self.class_numbers else targets)

    @torch.no_grad()
    def _try(self, outputs: int) -> tuple[int, ...]:
        """Raise unless every kind of mistake costs more than the right answer."""
        targets, right, wrongs = _made_up(self.link, outputs)
        shifts = torch.linspace(-2, 2, len(right))[:, None]
        losses = self(right, targets)
        if not isinstance(losses, Tensor) or (losses.dim() and losses.numel() % len(right)):
            raise _Unsound("it returns neither one tensor for the batch nor a value for each row")
        if not (least := losses.mean()).isfinite():
            raise _Unsound("it is not finite")
        if not all(self(wrong, targets).mean() > least for wrong in wrongs):
            raise _Unsound("it is no higher for wrong answers than for right ones")
        # A softmax over the outputs would leave each one's own probability unlearned.
        if self.link == "sigmoid" and torch.allclose(self(right + shifts, targets), losses, 1e-4, 1e-6):
            raise _Unsound("it takes the outputs for classes that exclude each other")
        return (losses.numel() // len(right),) if losses.numel() > 1 else ()


class _Function(nn.Module):
    """A function with its arguments, of which the tensors follow it to the device."""

    def __init__(self, func: Callable[..., Tensor], args: dict[str, Any]) -> None:
        super().__init__()
        self.func, self._args = func, args
        for name, value in args.items():
            if isinstance(value, Tensor):
                self.register_buffer(name, value)

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        return self.func(logits, targets, **self._args | dict(self.named_buffers()))


class _Unsound(Exception):
    pass


def _made_up(link: str, outputs: int) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Targets, the logits that answer them, and logits that make each kind of mistake."""
    rows, columns = torch.arange(_TRIAL_ROWS)[:, None], torch.arange(outputs)
    if link == "linear":
        targets = (rows + columns) % 4 - 1.5
        return targets, targets, [targets.roll(1, 0)]
    targets = ((rows + columns) % 2 if link == "sigmoid" else rows % outputs == columns).float()
    right = 4 * targets - 2
    if link == "softmax":
        return targets, right, [right.roll(1, 1)]
    return targets, right, [torch.where(targets == side, -right, right) for side in (0, 1)]


def _build(spec: Spec) -> Any:
    """The name is a class, a factory, or the function of logits and targets itself."""
    named = plugins.resolve(spec.name, {}, KEY)
    signature = inspect.signature(named)
    args = {name: _as_declared(value, signature.parameters.get(name)) for name, value in spec.args.items()}
    if not inspect.isclass(named) and not _binds(signature, **args) and _binds(signature, 0, 0):
        return _Function(named, args | ({"reduction": "none"} if "reduction" in signature.parameters else {}))
    loss = plugins.call(named, KEY, **args)
    if hasattr(loss, "reduction"):
        loss.reduction = "none"
    return loss.cpu() if isinstance(loss, nn.Module) else loss


def _binds(signature: inspect.Signature, /, *args: Any, **kwargs: Any) -> bool:
    try:
        signature.bind(*args, **kwargs)
    except TypeError:
        return False
    return True


def _as_declared(value: Any, parameter: inspect.Parameter | None) -> Any:
    """YAML has no tensors, and torch's `weight` and `pos_weight` take nothing else."""
    declared = str(parameter.annotation) if parameter else ""
    is_numbers = all(type(each) in (int, float) for each in (value if isinstance(value, list) else [value]))
    if is_numbers and "Tensor" in declared and "float" not in declared:
        return torch.tensor(value, dtype=torch.float32)
    return value
