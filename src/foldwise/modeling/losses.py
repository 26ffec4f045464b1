"""Losses over soft targets, one value a row or an output, so that padding can be weighted out."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from foldwise.config.training import TrainConfig
from foldwise.core import plugins
from foldwise.core.errors import InputError
from foldwise.modeling.user_loss import KEY, UserLoss

Loss = Callable[[Tensor, Tensor], Tensor]


def cross_entropy() -> Loss:
    return lambda logits, targets: -(targets * logits.log_softmax(-1)).sum(-1)


def focal(gamma: float = 2.0) -> Loss:
    """Cross-entropy that fades for the rows that are already right (Lin et al., 2017)."""
    if gamma < 0:
        raise ValueError("gamma must be at least 0")

    def loss(logits: Tensor, targets: Tensor) -> Tensor:
        logs = logits.log_softmax(-1)
        return -(targets * (1 - logs.exp()).clamp(min=1e-8) ** gamma * logs).sum(-1)

    return loss


def bi_tempered(t1: float = 0.8, t2: float = 1.4) -> Loss:
    """Bounded by t1 and heavy-tailed by t2, for noisy labels (Amid et al., 2019)."""
    if not 0 <= t1 <= 1 <= t2:
        raise ValueError("t1 must be from 0 to 1, and t2 at least 1")

    def loss(logits: Tensor, targets: Tensor) -> Tensor:
        p = _tempered_softmax(logits, t2).clamp(min=1e-12)
        gap = _log_t(targets.clamp(min=1e-12), t1) - _log_t(p, t1)
        return (targets * gap - (targets ** (2 - t1) - p ** (2 - t1)) / (2 - t1)).sum(-1)

    return loss


def arcface(scale: float = 30.0, margin: float = 0.3) -> Loss:
    """Cross-entropy over cosines, with `margin` added to the true class's angle (Deng et al., 2019)."""
    if scale <= 0 or not 0 <= margin < math.pi / 2:
        raise ValueError("scale must be above 0, and margin an angle from 0 to 1.57")

    def loss(cosines: Tensor, targets: Tensor) -> Tensor:
        sines = (1 - cosines * cosines).clamp(min=1e-6).sqrt()
        turned = cosines * math.cos(margin) - sines * math.sin(margin)
        # Past half a turn the cosine would rise again, and reward a worse angle.
        turned = torch.where(cosines > -math.cos(margin), turned, cosines + (math.cos(margin) - 1))
        return cross_entropy()(scale * (cosines + targets * (turned - cosines)), targets)

    return loss


def huber(delta: float = 1.0) -> Loss:
    if delta <= 0:
        raise ValueError("delta must be above 0")

    def loss(values: Tensor, targets: Tensor) -> Tensor:
        error = (values - targets).abs()
        near = error.clamp(max=delta)
        return near * (error - near / 2)

    return loss


def laplace() -> Loss:
    """The negative log likelihood of the first output, with the second's softplus as its deviation."""

    def loss(outputs: Tensor, targets: Tensor) -> Tensor:
        sigma = functional.softplus(outputs[:, 1]) + 1e-4
        return 2**0.5 * (outputs[:, 0] - targets[:, 0]).abs() / sigma + sigma.log()

    return loss


def _log_t(x: Tensor, t: float) -> Tensor:
    return x.log() if t == 1 else (x ** (1 - t) - 1) / (1 - t)


def _tempered_softmax(logits: Tensor, t: float) -> Tensor:
    if t == 1:
        return logits.softmax(-1)
    shifted = logits - logits.amax(-1, keepdim=True).detach()
    level = torch.zeros_like(shifted[..., :1])
    # Newton's method on total ** (1 - t), which is nearly linear in the level that makes the total 1.
    for _ in range(5):
        p = (1 + (t - 1) * (level - shifted)) ** (1 / (1 - t))
        total = p.sum(-1, keepdim=True)
        level = level + (total**t - total) / ((t - 1) * (p**t).sum(-1, keepdim=True))
    return (1 + (t - 1) * (level - shifted)) ** (1 / (1 - t))


_OVER_CLASSES: dict[str, plugins.Factory] = {
    "cross_entropy": cross_entropy,
    "focal": focal,
    "bi_tempered": bi_tempered,
}
_BY_LINK: dict[str, dict[str, plugins.Factory]] = {
    "softmax": _OVER_CLASSES,
    "sigmoid": _OVER_CLASSES | {"bce": cross_entropy},
    "linear": {
        "mse": lambda: partial(functional.mse_loss, reduction="none"),
        "mae": lambda: lambda values, targets: (values - targets).abs(),
        "huber": huber,
    },
    "laplace": {"laplace": laplace},
    "arcface": {"arcface": arcface},
}


class Criterion(nn.Module):
    """The configured loss for each row, with label smoothing and class weights."""

    class_weights: Tensor | None
    loss: Any

    def __init__(
        self, train: TrainConfig, link: str, outputs: int, class_weights: Tensor | None = None
    ) -> None:
        super().__init__()
        name, args = (train.loss.name, train.loss.args) if train.loss else (next(iter(_BY_LINK[link])), {})
        known, link = _BY_LINK[link], "softmax" if link == "arcface" else link
        self.is_plugin = plugins.is_plugin(name)
        if train.loss and self.is_plugin:
            self.loss = UserLoss(train.loss, "linear" if link == "laplace" else link, outputs)
        else:
            self.loss = plugins.call(plugins.resolve(name, known, KEY), KEY, **args)
        if link in ("linear", "laplace") and (train.label_smoothing or train.class_weights):
            raise InputError(
                "train.label_smoothing and train.class_weights need classes, and the task is regression.",
                "Remove them.",
            )
        self.link, self.smoothing = link, train.label_smoothing
        self.register_buffer("class_weights", class_weights)

    def forward(self, logits: Tensor, targets: Tensor) -> Tensor:
        classes = targets.shape[1] if self.link == "softmax" else 2
        smoothed = targets * (1 - self.smoothing) + self.smoothing / classes if self.smoothing else targets
        if self.link == "sigmoid" and not self.is_plugin:  # Each output is a choice between two classes.
            logits = torch.stack([torch.zeros_like(logits), logits], -1)
            smoothed = torch.stack([1 - smoothed, smoothed], -1)
        losses = self.loss(logits, smoothed)
        losses = (
            losses.reshape(len(targets), -1) if losses.numel() > 1 else losses.sum().expand(len(targets), 1)
        )
        return (losses * self._weights(targets)).mean(1)

    def _weights(self, targets: Tensor) -> Tensor | float:
        if self.class_weights is None:
            return 1.0
        if self.link == "softmax":
            return (targets * self.class_weights).sum(1, keepdim=True)
        return 1 + targets * (self.class_weights - 1)
