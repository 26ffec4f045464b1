import numpy as np

from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.task import Task
from foldwise.blending.assessment import assess
from foldwise.blending.members import Member, Truth
from foldwise.config.ensemble import EnsembleConfig
from foldwise.planner.auto.submissions import is_no_worse
from foldwise.targets import metric_for

ROWS = 60
IDS, LABELS = np.arange(ROWS).astype(str), (np.arange(ROWS) % 2)[:, None].astype(np.float32)
TRUTH = Truth(IDS, LABELS, np.arange(ROWS) // 2 % 3, np.arange(ROWS))


def metric_called(name):
    return metric_for(Task(id="id", kind="binary", outputs=("y",), targets=("y",), metric=name))


def blend(metric, *values, rows=ROWS):
    members = [
        Member(f"run{k}", Predictions(IDS[:rows], each[:rows]), None, f"run{k}")
        for k, each in enumerate(values)
    ]
    return assess(metric, TRUTH.where(np.arange(ROWS) < rows), members, EnsembleConfig())[0]


def test_a_blend_replaces_only_what_is_no_better():
    metric = metric_called("log_loss")
    good, fair, bad = (blend(metric, np.abs(LABELS - error)) for error in (0.1, 0.3, 0.9))
    fair_on_fewer = blend(metric, np.abs(LABELS - 0.3), rows=40)

    def replaces(new, old, ours=frozenset()):
        return is_no_worse(new, old, np.log(2), metric, ours)

    assert [replaces(new, fair) for new in (good, fair, bad)] == [True, True, False]
    assert [replaces(new, None) for new in (fair, bad)] == [True, False]
    assert (replaces(fair_on_fewer, good), replaces(fair_on_fewer, good, {"run0"})) == (False, True)


def test_choosing_among_runs_of_noise_leaves_the_score_at_chance(monkeypatch):
    """Neither the search for weights nor the rule for replacing a submission may flatter it."""
    monkeypatch.setattr("foldwise.targets.base.Target.blend_rounds", 3)
    monkeypatch.setattr("foldwise.blending.assessment.resampled_scores", lambda *_: np.full((2, 2), 0.5))
    metric, random, reported, best = metric_called("auc"), np.random.default_rng(0), [], []
    for _ in range(40):
        runs, kept = random.random((5, ROWS, 1)), None
        for count in range(1, 6):
            if is_no_worse(new := blend(metric, *runs[:count]), kept, 0.5, metric, set()):
                kept = new
        reported.append(kept.score)
        best.append(max(member.score for member in new.members))

    assert np.mean(best) > 0.57
    assert abs(np.mean(reported) - 0.5) < 0.03
