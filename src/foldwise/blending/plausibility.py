"""Whether a member's test predictions look like its out-of-fold ones."""

from collections.abc import Iterator, Sequence

import numpy as np

from foldwise.artifacts.predictions import Predictions
from foldwise.blending.members import Member
from foldwise.core import console, top_k
from foldwise.core.errors import some
from foldwise.core.probabilities import as_numbers
from foldwise.core.top_k import Values
from foldwise.targets.base import Target

_MOST_OUTPUTS = 32
_FEWEST_ROWS, _MOST_ROWS = 5, 2000
_SUMMARY_ROWS = 10_000
_DRAWS, _MARGIN = 100, 3


def warn_of_odd_predictions(target: Target, members: Sequence[Member], ids: np.ndarray) -> None:
    for member in members:
        if member.test:
            warn_if_odd(target, member.name, member.oof.values, member.test.take(ids))


def warn_if_odd(target: Target, name: str, oof: Values, test: Predictions) -> None:
    """`oof` may be a `summary`."""
    if found := list(oddities(target, oof, test)):
        console.warn(
            f"the test predictions of {name} are unlike its out-of-fold ones: {some(found, 3)}. "
            "Check that the test images and columns are like the training ones before you submit."
        )


def summary(oof: Values) -> np.ndarray:
    """Enough of a member's out-of-fold predictions to compare with, for a bundle. Each column is sorted."""
    ordered = np.sort(_watched(oof), axis=0)
    return ordered[np.linspace(0, len(ordered) - 1, min(len(ordered), _SUMMARY_ROWS)).round().astype(int)]


def _watched(values: Values) -> np.ndarray:
    """Every output, or only each row's highest where there are many."""
    if top_k.is_top_k(values):
        return top_k.highest(values)[1][:, None]
    values = as_numbers(values)
    return values.max(1, keepdims=True) if values.shape[1] > _MOST_OUTPUTS else values


def oddities(target: Target, oof: Values, test: Predictions) -> Iterator[str]:
    oof, values = _watched(oof), _watched(test.values)
    names = target.task.outputs if values.shape == test.values.shape else ("the highest output",)
    for name, known, new in zip(names, oof.T.astype(np.float64), values.T.astype(np.float64), strict=True):
        low, high = known.min(), known.max()
        far = (new < low - (high - low)) | (new > high + (high - low))
        if len(new) >= _FEWEST_ROWS and low < high and new.min() == new.max():
            yield f"{name} is {new[0]:.4g} for every row"
        elif far.any() and low < high and not (target.has_classes and high - low < 0.1):
            row = np.abs(new - known.mean()).argmax()
            yield (
                f"{name} is far outside {low:.4g} to {high:.4g} in {far.sum():,} of {len(new):,} rows "
                f"({new[row]:.4g} for {test.ids[row]})"
            )
        elif len(new) >= _FEWEST_ROWS and (unlike := _unlike(known, new)):
            yield f"{name} has {unlike}"


def _unlike(known: np.ndarray, new: np.ndarray) -> str | None:
    """Beyond what as many out-of-fold rows give by chance, with a margin: test rows average the folds."""
    draws = np.random.default_rng(0).choice(known, (_DRAWS, min(len(new), _MOST_ROWS)))
    means, spreads = draws.mean(axis=1), draws.std(axis=1)
    if not spreads.min() / _MARGIN <= new.std() <= spreads.max() * _MARGIN:
        return f"a spread of {new.std():.3g} against {known.std():.3g}"
    if not means.min() - known.std() <= new.mean() <= means.max() + known.std():
        return f"a mean of {new.mean():.3g} against {known.mean():.3g}"
    return None
