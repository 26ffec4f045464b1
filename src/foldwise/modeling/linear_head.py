"""A linear layer over fixed features, fitted to convergence. Nothing here is random but the inner folds."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from foldwise.modeling.losses import Criterion
from foldwise.targets.matrix import Labels

Layer = tuple[np.ndarray, np.ndarray]
"""A weight and a bias, as nn.Linear holds them."""
_DECAYS = [10 ** (power / 2) for power in range(4, -13, -1)]
"""From the strongest on, so that each fit starts near its answer."""
_BLIND_DECAY = 0.1
"""Where there are too few groups to hold any out."""
_INNER_FOLDS = 4
_ENOUGH_HELD_OUT = 2000
"""Rows. More inner folds would not change the choice."""
_LEAST_GAIN = 0.02
"""A weaker decay must win this share of what has been won, or of what is left."""
_MOST_STEPS = 500
_ROUGHLY, _EXACTLY = 1e-5, 1e-8
"""The change in the objective at which a fit ends: while choosing the decay, and at last."""
_CURVATURE = 0.1
"""Of a typical loss in its logits. It only scales the axes, for quicker convergence."""
_MOST_CELLS = 1 << 24
"""Of logits, at a time."""
_LEAST_SPREAD = 0.01
"""As a share of the mean spread. Standardising a feature that hardly varies would blow up its rounding."""
_SHRINKAGE = 0.5


@dataclass(frozen=True)
class Examples:
    features: Tensor
    """(views, rows, features). Each view is an example of its own."""
    targets: Labels
    weights: np.ndarray

    def take(self, rows: np.ndarray) -> "Examples":
        return Examples(self.features[:, rows], self.targets.take(rows), self.weights[rows])

    def loss(self, criterion: Criterion, weight: Tensor, bias: Tensor) -> Tensor:
        """The weighted mean. Where gradients are on they are summed as it goes, to bound the memory."""
        total, step = bias.new_zeros(()), max(_MOST_CELLS // (len(bias) * len(self.features)), 1)
        for start in range(0, len(self.weights), step):
            rows = slice(start, start + step)
            targets = torch.from_numpy(self.targets[rows]).to(bias).repeat(len(self.features), 1)
            losses = criterion((self.features[:, rows] @ weight + bias).flatten(0, 1), targets)
            loss = losses.view(len(self.features), -1).mean(0) @ self._shares[rows]
            if loss.requires_grad:
                loss.backward()
            total += loss.detach()
        return total

    @cached_property
    def _shares(self) -> Tensor:
        return torch.from_numpy(self.weights / self.weights.sum()).to(self.features)


class PrincipalAxes:
    """Standardised features, turned so that they are uncorrelated. A turn leaves an L2 penalty as it is."""

    def __init__(self, features: Tensor, columns: int = 0) -> None:
        """The last `columns` features are a table's, and together weigh as much as the image's."""
        flat, own = features.flatten(0, -2), features.shape[-1] - columns
        self.mean, spread = flat.mean(0), flat.std(0, correction=0)
        varies = spread > 1e-6 * self.mean.abs()
        spread[:own].clamp_(min=_LEAST_SPREAD * spread[:own].mean())
        spread[own:] *= (varies[own:].sum() / own).clamp(max=1).sqrt()
        scale = torch.where(varies, 1 / spread, 0)
        flat = (flat - self.mean) * scale
        is_wide = flat.shape[1] > len(flat)
        squares, vectors = torch.linalg.eigh((flat @ flat.T if is_wide else flat.T @ flat).double())
        kept = squares > 1e-7 * squares[-1].clamp(min=1)
        squares, vectors = squares[kept].flip(0).float(), vectors[:, kept].flip(1).float()
        self.axes = scale[:, None] * (flat.T @ vectors / squares.sqrt() if is_wide else vectors)
        self.variances = squares / len(flat)

    def __call__(self, features: Tensor) -> Tensor:
        return (features - self.mean) @ self.axes

    def layer(self, weight: Tensor, bias: Tensor) -> Layer:
        """What does to the raw features what these do along the axes."""
        raw = self.axes @ weight
        return raw.T.cpu().numpy(), (bias - self.mean @ raw).cpu().numpy()


class LinearFit:
    """Minimises the mean loss plus decay / 2 times the squares of the standardised features' weights."""

    def __init__(
        self, examples: Examples, columns: int, criterion: Criterion, outputs: int, beat: Callable[[], None]
    ) -> None:
        self._axes = PrincipalAxes(examples.features, columns)
        self._examples = replace(examples, features=self._axes(examples.features))
        self._criterion, self._beat = criterion, beat
        zeros = examples.features.new_zeros
        self._start = zeros(len(self._axes.variances), outputs), zeros(outputs)

    def best_decay(self, groups: np.ndarray, seed: int) -> float:
        """The one with the least loss on held-out groups. A row of group -1 is never held out."""
        names = np.random.default_rng(seed).permutation(np.unique(groups[groups >= 0]))
        if len(names) < 2:
            return _BLIND_DECAY
        count = min(_INNER_FOLDS, len(names))
        held = [np.isin(groups, names[fold::count]) for fold in range(count)]
        held = held[: 1 + int(np.searchsorted(np.sum(held, 1).cumsum(), _ENOUGH_HELD_OUT))]
        parts = [[self._examples.take(np.flatnonzero(side)) for side in (~rows, rows)] for rows in held]
        layers, losses, best = [self._start] * len(parts), list[float](), 0
        for step, decay in enumerate(_DECAYS):
            pairs = zip(parts, layers, strict=True)
            layers = [self._solve(train, decay, at, _ROUGHLY) for (train, _), at in pairs]
            pairs = zip(parts, layers, strict=True)
            losses.append(sum(float(v.loss(self._criterion, *at)) * v.weights.sum() for (_, v), at in pairs))
            if losses[step] < losses[best] - _LEAST_GAIN * min(losses[0] - losses[best], abs(losses[best])):
                best = step
            elif step >= best + 2:
                break
        return _DECAYS[best]

    def fit(self, decay: float) -> tuple[Layer, float]:
        """The layer, and its mean loss."""
        layer = self._solve(self._examples, decay, self._start, _EXACTLY)
        return self._axes.layer(*layer), float(self._examples.loss(self._criterion, *layer))

    def _solve(
        self, examples: Examples, decay: float, start: tuple[Tensor, Tensor], tolerance: float
    ) -> tuple[Tensor, Tensor]:
        scale = (self._axes.variances + decay / _CURVATURE).rsqrt()[:, None]
        scaled, bias = (start[0] / scale).requires_grad_(), start[1].clone().requires_grad_()
        optimizer = torch.optim.LBFGS(
            [scaled, bias],
            max_iter=_MOST_STEPS,
            tolerance_grad=1e-5,
            tolerance_change=tolerance,
            history_size=10,
            line_search_fn="strong_wolfe",
        )

        def objective() -> Tensor:
            self._beat()
            optimizer.zero_grad()
            weight = (scaled.detach() * scale).requires_grad_()
            loss = examples.loss(self._criterion, weight, bias)
            assert weight.grad is not None
            scaled.grad = (weight.grad + decay * weight.detach()) * scale
            return loss + decay / 2 * weight.detach().square().sum()

        optimizer.step(objective)
        return scaled.detach() * scale, bias.detach()


def whitening(features: Tensor, classes: np.ndarray, width: int) -> Layer:
    """A layer that shrinks what varies between photos of one individual (Hatch et al., 2006)."""
    axes = PrincipalAxes(features)
    flat = axes(features).flatten(0, 1)[:, :width]
    own = torch.from_numpy(np.tile(np.unique(classes, return_inverse=True)[1], len(features))).to(flat.device)
    means = (
        flat.new_zeros(int(own.max()) + 1, flat.shape[1]).index_add_(0, own, flat) / own.bincount()[:, None]
    )
    within = flat - means[own]
    variances, vectors = torch.linalg.eigh(within.T @ within / len(flat))
    weight = flat.new_zeros(len(axes.variances), width)
    weight[: len(vectors), : len(vectors)] = (
        vectors / (variances + _SHRINKAGE * variances.mean() + 1e-6).sqrt()
    )
    return axes.layer(weight, flat.new_zeros(width))
