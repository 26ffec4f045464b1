"""Kernel ridge regression, whose prediction for each group from all the others costs no more than one fit."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from scipy import linalg
from sklearn.kernel_approximation import Nystroem

from foldwise.targets.matrix import Cells, dense

_LANDMARKS = 1024
_GAMMA = _PENALTY = 0.5
_MOST_CELLS = 10_000_000


def standardised(embeddings: np.ndarray) -> np.ndarray:
    """Every feature counts alike, and every row has a length of 1."""
    features = embeddings - embeddings.mean(axis=0, dtype=np.float64).astype(np.float32)
    # In place and by einsum, since these may be gigabytes.
    features /= np.sqrt(np.einsum("ij,ij->j", features, features) / len(features)) + 1e-6
    features /= np.sqrt(np.einsum("ij,ij->i", features, features))[:, None] + 1e-6
    return features


def kernel_features(features: np.ndarray) -> np.ndarray:
    """Rows whose products are a Gaussian kernel of `standardised` ones."""
    kernel = Nystroem(gamma=_GAMMA, n_components=min(len(features), _LANDMARKS), random_state=0)
    mapped = kernel.fit_transform(features).astype(np.float32)
    return mapped - mapped.mean(axis=0)


def held_out_scores(
    features: np.ndarray, targets: Cells, groups: np.ndarray, weights: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Rows and their scores, as many at once as memory allows. No row's group has a say in its score."""
    weights = weights.astype(np.float32)[:, None]
    gram = (features * weights).T @ features + _PENALTY * np.eye(features.shape[1])
    whitened = linalg.solve_triangular(np.linalg.cholesky(gram).astype(np.float32), features.T, lower=True).T
    weighted, totals = whitened * weights, targets.T @ weights[:, 0]
    mean = totals / weights.sum()
    coefficients = np.column_stack([(targets.T @ weighted).T, weighted.sum(axis=0)])
    for rows in _whole_groups(groups, _MOST_CELLS // targets.shape[1]):
        given, own = np.column_stack([dense(targets[rows]), np.ones(len(rows), np.float32)]), whitened[rows]
        scores = given - _left_out(given - own @ coefficients, own, weighted[rows], groups[rows])
        # Targets are centred on the other groups' mean: that of all rows would give the left-out ones away.
        inside = pd.DataFrame(given * weights[rows]).groupby(groups[rows]).transform("sum").to_numpy()
        others = (totals - inside[:, :-1]) / (weights.sum() - inside[:, -1:] + 1e-6)
        yield rows, mean + scores[:, :-1] - others * scores[:, -1:]


def _whole_groups(groups: np.ndarray, size: int) -> list[np.ndarray]:
    """In a random order, so that the first batch is a fair sample."""
    codes = np.unique(groups, return_inverse=True)[1]
    shuffled = np.random.default_rng(0).permutation(codes.max() + 1)[codes]
    order = np.argsort(shuffled, kind="stable")
    batch = np.searchsorted(shuffled[order], shuffled[order]) // size
    return np.split(order, np.flatnonzero(np.diff(batch)) + 1)


def _left_out(residuals: np.ndarray, own: np.ndarray, weighted: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """What the residuals would be without their group: (I - H)^-1 r, for its block H of the hat matrix."""
    errors = residuals / (1 - np.einsum("ij,ij->i", own, weighted))[:, None]
    for rows in np.split(np.arange(len(groups)), np.flatnonzero(np.diff(groups)) + 1):
        if (size := len(rows)) == 1:
            continue
        left, right, fitted = own[rows], weighted[rows].T, residuals[rows]
        if size <= len(right):
            errors[rows] = np.linalg.solve(np.eye(size) - left @ right, fitted)
        else:  # The same by Woodbury's identity, in the smaller of the two sizes.
            errors[rows] = fitted + left @ np.linalg.solve(np.eye(len(right)) - right @ left, right @ fitted)
    return errors
