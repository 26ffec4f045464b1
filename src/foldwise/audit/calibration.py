"""From a ridge's scores to a task's predictions, fitted so that a few wrong labels do not blunt them."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_softmax, logit, softmax

from foldwise.targets.base import Target

WRONG = 0.05
"""The share of the labels that is presumed wrong before the images are seen."""

_MOST_CELLS = 1_000_000
_STEPS = 12

Link = Callable[[np.ndarray], np.ndarray]


def calibrated(target: Target, scores: np.ndarray, labels: np.ndarray, prior: np.ndarray) -> Link:
    if not target.has_classes:
        return lambda scores: scores
    prior = prior.clip(1e-6, 1 - 1e-6)
    return (_softmax if target.one_hot else _sigmoids)(scores, labels, prior)


def _softmax(scores: np.ndarray, labels: np.ndarray, prior: np.ndarray) -> Link:
    """One sharpness for all classes, and how far their sizes count. Useless scores give the prior."""
    count = max(_MOST_CELLS // scores.shape[1], 300)
    scores, labels = scores[:count], labels[:count]

    def logits(scores: np.ndarray, settings: np.ndarray) -> np.ndarray:
        return settings[0] * (scores - prior) + settings[1] * np.log(prior)

    def loss(settings: np.ndarray) -> float:
        likelihood = np.exp((labels * log_softmax(logits(scores, settings), axis=1)).sum(axis=1))
        return -np.log((1 - WRONG) * likelihood + WRONG * np.exp(labels @ np.log(prior))).mean()

    best = minimize(loss, [4.0, 1.0], bounds=[(0, 100), (0, 1)], method="L-BFGS-B").x
    return lambda scores: softmax(logits(scores, best), axis=1).astype(np.float32)


def _sigmoids(scores: np.ndarray, labels: np.ndarray, prior: np.ndarray) -> Link:
    """Platt's scaling of every output at once. Each step discounts the labels that the last one doubts."""
    spread, start = scores.std(axis=0) + 1e-6, logit(prior)
    inputs, slope, bias = (scores - prior) / spread, np.zeros_like(start), start.copy()
    by_chance = WRONG * (1 - np.abs(labels - prior))
    for _ in range(_STEPS):
        said = expit(slope * inputs + bias)
        by_model = (1 - WRONG) * (1 - np.abs(labels - said))
        trust = by_model / (by_model + by_chance)
        error, curve = trust * (labels - said), trust * said * (1 - said)
        # Newton's step, damped so that labels which are told apart perfectly leave the slope finite.
        a, b, c = ((curve * inputs**power).sum(axis=0) + 0.1 * (power != 1) for power in (2, 1, 0))
        on_slope, on_bias = (error * inputs).sum(axis=0) - 0.1 * slope, error.sum(axis=0)
        slope = (slope + ((c * on_slope - b * on_bias) / (a * c - b * b)).clip(-1, 1)).clip(0)
        bias += ((a * on_bias - b * on_slope) / (a * c - b * b)).clip(-1, 1)
    return lambda scores: expit(slope * (scores - prior) / spread + bias).astype(np.float32)
