"""A logistic or ridge regression for each output."""

import warnings

import numpy as np

from foldwise.artifacts.stackers import OutputModel
from foldwise.blending.stacking.stacker import OutputData, Stacker

_PENALTIES, _USUAL_PENALTY = (300.0, 30.0, 3.0, 0.3), 30.0
_MEAN_SCALE = 30.0
"""The members' mean is magnified, so that the penalty shrinks a model towards it and not towards nothing."""


class Linear(Stacker):
    name = "linear"

    def learn(self, data: OutputData) -> OutputModel:
        return tuned_linear(data)


def tuned_linear(data: OutputData) -> OutputModel:
    """The penalty is eased for as long as that helps the tuning rows."""
    penalty, least = _USUAL_PENALTY, np.inf
    if split := data.split():
        fitting, tuning = split
        for tried in _PENALTIES:
            if (loss := _loss(fit_linear(fitting, tried), tuning)) >= least:
                break
            penalty, least = tried, loss
    return fit_linear(data, penalty)


def fit_linear(data: OutputData, penalty: float) -> OutputModel:
    # Only fitting needs these.
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression, Ridge

    scales = np.append(_MEAN_SCALE, np.ones(data.design.shape[1] - 1))
    if data.is_probability:
        # A soft label is a positive row and a negative one, weighted by its shares.
        rows, classes = np.nonzero(shares := np.column_stack([1 - data.labels, data.labels]))
        model = LogisticRegression(C=1 / penalty, solver="newton-cholesky")
        # It warns when it turns to another solver, and the nested score judges the result anyway.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(data.design[rows] * scales, classes, shares[rows, classes])
    else:
        model = Ridge(penalty).fit(data.design * scales, data.labels)
    coefficients = np.ravel(model.coef_) * scales
    return OutputModel(intercept=np.ravel(model.intercept_)[0], coefficients=coefficients.tolist())


def _loss(model: OutputModel, data: OutputData) -> float:
    raw = model.predict(data.design)
    losses = np.logaddexp(0, raw) - data.labels * raw if data.is_probability else (raw - data.labels) ** 2
    return float(losses.mean())
