"""The convex fit, against scikit-learn."""

import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from foldwise.config.training import TrainConfig
from foldwise.modeling.linear_head import Examples, LinearFit, whitening
from foldwise.modeling.losses import Criterion
from foldwise.targets.matrix import Labels


def made_up(rows, width, signal=1.0):
    random = np.random.default_rng(0)
    classes = np.arange(rows) % 3
    features = random.normal(size=(rows, width)) + signal * random.normal(size=(3, width))[classes]
    return (features * random.uniform(0.5, 9, width) + 20).astype(np.float32), classes


def linear_fit(features, targets, link="softmax", weights=None, columns=0):
    weights = np.ones(len(targets)) if weights is None else weights
    examples = Examples(torch.from_numpy(features)[None], Labels.of(targets.astype(np.float32)), weights)
    criterion = Criterion(TrainConfig(), link, targets.shape[1])
    return LinearFit(examples, columns, criterion, targets.shape[1], lambda: None)


@pytest.mark.parametrize("width", [10, 200])
def test_it_is_weighted_logistic_regression_on_standardised_features(width, monkeypatch):
    monkeypatch.setattr("foldwise.modeling.linear_head._MOST_CELLS", 100)
    features, classes = made_up(120, width, 0.3)
    weights, decay = np.linspace(0.5, 1.5, 90), 0.02
    (weight, bias), _ = linear_fit(features[:90], np.eye(3)[classes[:90]], weights=weights).fit(decay)
    peer = make_pipeline(StandardScaler(), LogisticRegression(C=1 / (decay * 90), tol=1e-9, max_iter=999))
    peer.fit(features[:90].astype(float), classes[:90], logisticregression__sample_weight=weights)
    np.testing.assert_allclose(
        softmax(features @ weight.T + bias, 1), peer.predict_proba(features), atol=3e-3
    )


def test_it_is_ridge_regression_and_ignores_a_constant_feature():
    features, classes = made_up(60, 10)
    features[:, 0] = 0.1
    (weight, bias), _ = linear_fit(features, classes[:, None], "linear").fit(0.5)
    peer = make_pipeline(StandardScaler(), Ridge(0.5 * 60 / 2)).fit(features[:, 1:], classes)
    assert not weight[:, 0].any()
    np.testing.assert_allclose((features @ weight.T + bias)[:, 0], peer.predict(features[:, 1:]), atol=2e-3)


def test_the_decay_is_strong_for_noise_even_where_each_row_has_a_twin():
    def chosen(signal, groups):
        features, classes = (each.repeat(2, 0) for each in made_up(60, 100, signal))
        return linear_fit(features, np.eye(3)[classes]).best_decay(groups, 0)

    twins = np.arange(120) // 2
    assert chosen(0, twins) >= 3 and chosen(1, twins) < 0.01
    assert chosen(0, np.arange(120)) < 1


def test_one_telling_column_is_not_drowned_by_many_features():
    features, _ = made_up(300, 200, 0)
    amounts = features[:, -1:] / features[:, -1].std()
    linear = linear_fit(features[:100], amounts[:100], "linear", columns=1)
    (weight, bias), _ = linear.fit(linear.best_decay(np.arange(100), 0))
    assert np.abs(features @ weight.T + bias - amounts)[100:].mean() < 0.1


def test_whitening_finds_the_individual_under_a_stronger_nuisance():
    features, classes = made_up(90, 20, 0.8)
    features += np.random.default_rng(1).normal(0, 40, (90, 1)).astype(np.float32)

    def nearest_is_right(values):
        values = values / np.linalg.norm(values, axis=1, keepdims=True)
        return (classes[(values[60:] @ values[:60].T).argmax(1)] == classes[60:]).mean()

    weight, bias = whitening(torch.from_numpy(features[None, :60]), classes[:60], 32)
    assert nearest_is_right(features @ weight.T + bias) > nearest_is_right(features - features.mean(0)) + 0.03
