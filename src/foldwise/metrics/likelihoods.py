"""Metrics of how likely the labels are under the predictions, beyond plain log loss."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.special import rel_entr

from foldwise.core.errors import some
from foldwise.metrics.formulas import CLIP, Counts, Outputs, Tally, built_in, mean_of, row_sums, totals


@built_in(fits=lambda outputs: outputs.one_hot, higher_is_better=False, takes_shares=True)
def kl_divergence(outputs: Outputs, labels: np.ndarray, values: np.ndarray) -> Tally:
    return mean_of(row_sums(rel_entr(labels.astype(np.float64), _probabilities(values))))


@built_in(fits=lambda outputs: outputs.has_spread, needs_decisions=True)
def laplace(
    outputs: Outputs,
    labels: np.ndarray,
    values: np.ndarray,
    min_sigma: float = 1e-9,
    max_error: float = np.inf,
) -> Tally:
    """The log likelihood under a Laplace distribution with the predicted mean and standard deviation."""
    sigma = np.maximum(values[:, 1].astype(np.float64), min_sigma)
    error = np.minimum(np.abs(labels[:, 0].astype(np.float64) - values[:, 0]), max_error)
    return mean_of(-np.sqrt(2) * error / sigma - np.log(np.sqrt(2) * sigma))


@built_in(fits=lambda outputs: outputs.has_heads, higher_is_better=False, joins_heads=True)
def grouped_log_loss(
    outputs: Outputs,
    labels: np.ndarray,
    values: np.ndarray,
    weights: Mapping[str, float] | None = None,
    groups: Sequence[str] = ("",),
    any_of: str | None = None,
) -> Tally:
    """The mean over `groups` of one log loss for all the heads whose names hold that word.

    `weights` are by true class. The group `any_of` adds a term: whether any head is in its last class.
    """
    weight = {str(name): one for name, one in (weights or {}).items()}
    if not all(part.target.one_hot for part in outputs.parts):
        raise ValueError("every head should have one class a row")
    if unknown := weight.keys() - {name for part in outputs.parts for name in part.target.task.outputs}:
        raise ValueError(f"weights: no head has the class {some(unknown)}")

    def heads_of(word: str) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Labels, probabilities and row weights. A gap weighs nothing."""
        if not (parts := [part for part in outputs.parts if word in part.name]):
            raise ValueError(f'no head\'s name holds "{word}"')
        true = [np.nan_to_num(labels[:, part.columns]) for part in parts]
        return [
            (
                own,
                _probabilities(values[:, part.columns]),
                own @ [weight.get(n, 1) for n in part.target.task.outputs],
            )
            for part, own in zip(parts, true, strict=True)
        ]

    terms = []
    for heads in map(heads_of, groups):
        losses = np.sum([-row_sums(true * np.log(said)) * weighs for true, said, weighs in heads], axis=0)
        terms.append((losses, np.sum([weighs for _, _, weighs in heads], axis=0)))
    if any_of is not None:
        last = [
            (true[:, -1], said[:, -1] * true.any(axis=1), weighs) for true, said, weighs in heads_of(any_of)
        ]
        true, said, weighs = np.max(last, axis=0)
        terms.append((-np.log(np.where(true > 0.5, said, 1 - said).clip(CLIP)) * weighs, weighs))

    def tally(counts: Counts) -> float:
        means = [
            totals(losses, counts) / total for losses, weighs in terms if (total := totals(weighs, counts))
        ]
        return float(np.mean(means)) if means else np.nan

    return tally


def _probabilities(values: np.ndarray) -> np.ndarray:
    values = np.clip(values.astype(np.float64), CLIP, 1 - CLIP)
    return values / row_sums(values)[:, None]
