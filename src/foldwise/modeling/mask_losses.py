"""Losses over masks, one value a row. Each takes `valid`, which is 0 on padding, so no shape ever changes."""

import inspect
import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from foldwise.config.section import Spec
from foldwise.config.training import TrainConfig
from foldwise.core import plugins
from foldwise.core.errors import InputError
from foldwise.modeling.losses import Criterion
from foldwise.modeling.user_loss import KEY

MaskLoss = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Of logits and targets, (rows, classes, height, width), and `valid`, (rows, 1, height, width)."""

_PIXELS = (2, 3)


def cross_entropy() -> MaskLoss:
    return lambda logits, targets, valid: _mean(_entropy(logits, targets), valid)


def focal(gamma: float = 2.0) -> MaskLoss:
    if gamma < 0:
        raise ValueError("gamma must be at least 0")

    def loss(logits: Tensor, targets: Tensor, valid: Tensor) -> Tensor:
        wrong = (logits.sigmoid() - targets).abs().clamp(min=1e-8)
        return _mean(wrong**gamma * _entropy(logits, targets), valid)

    return loss


def dice(smooth: float = 1.0) -> MaskLoss:
    if smooth <= 0:
        raise ValueError("smooth must be above 0")

    def loss(logits: Tensor, targets: Tensor, valid: Tensor) -> Tensor:
        said, true = logits.sigmoid() * valid, targets * valid
        return 1 - ((2 * (said * true).sum(_PIXELS) + smooth) / ((said + true).sum(_PIXELS) + smooth)).mean(1)

    return loss


def lovasz(elu: bool = False) -> MaskLoss:
    """The Lovász hinge, a convex stand-in for each image's IoU (Berman et al., 2018).

    With `elu` the hinge is rounded, so that an image goes on teaching after it has passed the margin.
    """

    def loss(logits: Tensor, targets: Tensor, valid: Tensor) -> Tensor:
        true = (targets > 0.5) * valid
        short = 1 - logits * (2 * true - 1)
        # Padding has no error, so it sorts behind every pixel that counts.
        errors = ((functional.elu(short) + 1 if elu else short.relu()) * valid).flatten(2)
        errors, order = errors.sort(descending=True)
        true = true.flatten(2).gather(2, order)
        area = true.sum(2, keepdim=True)
        lost = 1 - (area - true.cumsum(2)) / (area + (1 - true).cumsum(2))
        return (errors * (lost - functional.pad(lost[..., :-1], (1, 0)))).sum(2).mean(1)

    return loss


_LOSSES: dict[str, plugins.Factory] = {
    "cross_entropy": cross_entropy,
    "bce": cross_entropy,
    "dice": dice,
    "focal": focal,
    "lovasz": lovasz,
}


class MaskCriterion(Criterion):
    """The sum of the losses that train.loss names, as in bce+dice. `args.weights` weighs them.

    `args.empty` weighs an image with no mask. Below 1, it leaves such images to the head for presence.
    """

    def __init__(self, train: TrainConfig) -> None:
        nn.Module.__init__(self)
        spec = train.loss or Spec(name="bce+dice")
        names, args = [name.strip() for name in spec.name.split("+")], dict(spec.args)
        self._weights_of_parts = weights = args.pop("weights", [1.0] * len(names))
        if not isinstance(weights, list) or len(weights) != len(names):
            raise InputError(f"{KEY}.args.weights is {weights}.", f"Give one number for each of {spec.name}.")
        self._weight_of_empty = empty = args.pop("empty", 1.0)
        if not isinstance(empty, int | float) or not 0 <= empty < math.inf:
            raise InputError(f"{KEY}.args.empty is {empty}.", "Give a weight of 0 or more.")
        self._parts, unused = [], set(args)
        for name in names:
            factory = plugins.resolve(name, _LOSSES, KEY)
            own = args.keys() & inspect.signature(factory).parameters if len(names) > 1 else set(args)
            self._parts.append(plugins.call(factory, KEY, **{key: args[key] for key in own}))
            unused -= own
        for key in sorted(unused):
            raise InputError(f'{KEY}: no part of {spec.name} has an argument "{key}".', "Remove it.")
        self.loss = nn.ModuleList(part for part in self._parts if isinstance(part, nn.Module))
        self.is_plugin, self.smoothing = any(map(plugins.is_plugin, names)), train.label_smoothing

    def forward(self, logits: Tensor, planes: Tensor) -> Tensor:
        """`planes` run to 255. Logits with no pixels are those of the head for presence."""
        planes = planes.float()
        valid = (planes[:, -1:] > 127).float()
        targets = (planes[:, :-1] / planes[:, -1:].clamp(min=1)).clamp(max=1) * valid
        present = (targets.amax(_PIXELS) > 0.5).float()
        if logits.ndim == 2:
            return _entropy(logits, present).mean(1)
        if self.smoothing:
            targets = targets * (1 - self.smoothing) + self.smoothing / 2
        losses = [part(logits, targets, valid) for part in self._parts]
        if any(loss.shape != logits.shape[:1] for loss in losses):
            raise ValueError("loss(logits, targets, valid) should give one value for each row")
        total = torch.stack([w * loss for w, loss in zip(self._weights_of_parts, losses, strict=True)]).sum(0)
        return total * (1 + (self._weight_of_empty - 1) * (1 - present.amax(1)))


def _entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return functional.softplus(logits) - targets * logits


def _mean(losses: Tensor, valid: Tensor) -> Tensor:
    return ((losses * valid).sum(_PIXELS) / valid.sum(_PIXELS).clamp(min=1)).mean(1)
