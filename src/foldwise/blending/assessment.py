"""Judge a blend: its nested score, what that is worth, and how its members compare."""

from collections.abc import Sequence

import numpy as np

from foldwise.artifacts.blends import BlendMember, BlendRecord, Gain
from foldwise.artifacts.predictions import Predictions
from foldwise.blending.combine import combine, is_order_only, ranks
from foldwise.blending.members import Member, Truth
from foldwise.blending.search import Nested, nest, nesting_folds
from foldwise.config.ensemble import EnsembleConfig
from foldwise.metrics.bootstrap import interval, resampled_scores
from foldwise.metrics.metric import Metric


def assess(
    metric: Metric, truth: Truth, members: Sequence[Member], options: EnsembleConfig
) -> tuple[BlendRecord, Predictions]:
    """The blend's record, with no key yet, and its nested predictions. Members hold `truth`'s rows."""
    values = [member.oof.values for member in members]
    folds = nesting_folds(truth.folds, truth.groups)
    nested = nest(metric, truth.labels, values, folds, options.method, options.weights)
    weights, thresholds = nested.choice.weights, nested.choice.thresholds

    score, *own = (
        metric.formula(truth.labels, one)(None) for one in (nested.answers, *nested.member_answers)
    )
    best = max(range(len(members)), key=lambda k: metric.merit(own[k]))
    draws = _draws(metric, truth, nested, best)
    sign = 1 if metric.higher_is_better else -1
    gain = Gain(
        over=members[best].name,
        value=sign * (score - own[best]),
        interval=interval(sign * (draws[:, 0] - draws[:, -1])),
    )
    in_sample = metric(truth.labels, combine(metric.task, options.method, weights, values), thresholds)
    record = BlendRecord(
        key="",
        task=metric.task,
        method=options.method,
        members=[
            BlendMember(
                name=member.name, run=member.run, key=member.key, weight=weight, score=_defined(alone)
            )
            for member, weight, alone in zip(members, weights, own, strict=True)
        ],
        thresholds=None if thresholds is None else thresholds.tolist(),
        score=_defined(score),
        in_sample_score=_defined(in_sample),
        interval=interval(draws[:, 0]),
        gain=gain if len(members) > 1 and np.isfinite(gain.value) else None,
        rows=len(truth.ids),
        groups=len(np.unique(truth.groups)),
        correlations=correlations(
            [ranks(v) for v in values] if is_order_only(metric.task) else values
        ).tolist(),
    )
    return record, Predictions(truth.ids, nested.values, truth.folds)


def correlations(members: Sequence[np.ndarray]) -> np.ndarray:
    """Between members, over all outputs once each is centred. A constant member correlates with nothing."""
    centred = np.array([(member - member.mean(axis=0)).ravel() for member in members], np.float32)
    centred /= np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), 1e-30)
    return np.clip(centred @ centred.T, -1, 1).astype(np.float64).round(4)


def _draws(metric: Metric, truth: Truth, nested: Nested, best: int) -> np.ndarray:
    rival = [nested.member_answers[best]] if len(nested.member_answers) > 1 else []
    return resampled_scores(metric, truth.labels, truth.groups, nested.answers, *rival)


def _defined(score: float) -> float | None:
    return float(score) if np.isfinite(score) else None
