from types import SimpleNamespace

import numpy as np

from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.task import Task
from foldwise.blending.assessment import assess
from foldwise.blending.members import Member, Truth
from foldwise.config import load_config
from foldwise.config.ensemble import EnsembleConfig
from foldwise.planner.auto.stages import RealStages
from foldwise.planner.auto.submissions import is_no_worse
from foldwise.targets import metric_for

ROWS = 60
IDS, LABELS = np.arange(ROWS).astype(str), (np.arange(ROWS) % 2)[:, None].astype(np.float32)
TRUTH = Truth(IDS, LABELS, np.arange(ROWS) // 2 % 3, np.arange(ROWS))


def metric_called(name):
    return metric_for(Task(id="id", kind="binary", outputs=("y",), targets=("y",), metric=name))


def blend(metric, *values, rows=ROWS, method="greedy"):
    members = [
        Member(f"run{k}", Predictions(IDS[:rows], each[:rows]), None, f"run{k}")
        for k, each in enumerate(values)
    ]
    return assess(metric, TRUTH.where(np.arange(ROWS) < rows), members, EnsembleConfig(method=method))[0]


def test_a_blend_replaces_only_what_is_no_better():
    metric = metric_called("log_loss")
    good, fair, bad = (blend(metric, np.abs(LABELS - error)) for error in (0.1, 0.3, 0.9))
    fair_on_fewer = blend(metric, np.abs(LABELS - 0.3), rows=40)

    def replaces(new, old, ours=frozenset()):
        return is_no_worse(new, old, np.log(2), metric, ours)

    assert [replaces(new, fair) for new in (good, fair, bad)] == [True, True, False]
    assert [replaces(new, None) for new in (fair, bad)] == [True, False]
    assert (replaces(fair_on_fewer, good), replaces(fair_on_fewer, good, {"run0"})) == (False, True)


class Blends(RealStages):
    """The real rules for blending and submitting, on given predictions."""

    constant_score, kept = 0.5, None

    def submitted(self):
        return self.kept

    def _blend(self, runs, keys):
        metric, ours = self.session.metric, {f"run{k}" for k in range(len(runs))}
        new = blend(metric, *runs, method=keys.get("ensemble.method", "greedy"))
        if is_no_worse(new, self.kept, 0.5, metric, ours):
            self.kept = new
        return new


def submitted_after(runs, *overrides):
    config = load_config({"task": {"root": "."}}, overrides)
    stages = Blends(SimpleNamespace(config=config, metric=metric_called("auc")), None, None)
    for count in range(len(runs)):
        stages.blend(runs[: count + 1])
    return stages.kept


def out_of_fold(features):
    """A linear model's predictions, each from the other folds' labels."""
    others = TRUTH.folds[:, None] != TRUTH.folds
    return 0.5 + (features @ features.T * others) @ (LABELS - 0.5) / 1000


def test_choosing_among_runs_of_noise_leaves_the_score_at_chance(monkeypatch):
    monkeypatch.setattr("foldwise.targets.base.Target.blend_rounds", 3)
    # The interval of an AUC on these rows, without the bootstrap's time.
    monkeypatch.setattr("foldwise.blending.assessment.resampled_scores", lambda *_: np.zeros((2, 2)))
    monkeypatch.setattr("foldwise.blending.assessment.interval", lambda _: (0.35, 0.65))
    draws = [list(map(out_of_fold, runs)) for runs in np.random.default_rng(0).normal(size=(60, 5, ROWS, 40))]
    searched = [submitted_after(runs, "ensemble.method=greedy").score for runs in draws]
    reported = [submitted_after(runs).score for runs in draws]

    assert np.mean(searched) > 0.54
    assert abs(np.mean(reported) - 0.5) < 0.025


def test_weights_are_searched_for_once_a_run_shows_skill():
    noise = list(np.random.default_rng(0).random((2, ROWS, 1)))
    assert submitted_after(noise).method == "mean"
    kept = submitted_after([*noise, 0.45 + 0.1 * LABELS])
    assert (kept.method, kept.score) == ("greedy", 1)
