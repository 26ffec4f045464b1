"""Grades, bounds, shares, spreads and heads: what is read, learned, decided and submitted."""

import numpy as np
import pytest
import torch
from tabletop import load, submitted

from foldwise import InputError
from foldwise.blending.assessment import nest
from foldwise.blending.combine import combiner_for
from foldwise.config.training import TrainConfig
from foldwise.modeling.criterion import build_criterion
from foldwise.targets import target_for
from foldwise.targets.matrix import Labels

HEADS = "id,a,b,n / p,x,0,1.5 / q,y,1, / r,z,,3.5 / s,,1,1.5"
THREE = {"a": "multiclass", "b": "binary", "n": "regression"}
SAID = [[0.125, 0.125, 0.75, 0.25, 2.5]]


def learned_constant(competition, **train):
    """What a network that cannot see would predict: the best constant under the task's loss."""
    target, labels = target_for(competition.task), competition.labels.take(competition.train)
    head, train = target.output_transform(labels), TrainConfig(**train)
    targets = head.targets(labels)
    criterion = build_criterion(train, head, target.class_weights(train, head, targets))
    logits = torch.full((1, len(head.names)), 0.1, requires_grad=True)
    rows, rate = torch.from_numpy(targets[:]), 0.5
    for _ in range(400):
        (slope,) = torch.autograd.grad(criterion(logits.expand(len(rows), -1), rows).mean(), logits)
        logits.data -= 3 * (rate := rate * 0.99) * slope
    return head.predictions(logits.detach().numpy())[0]


@pytest.mark.parametrize(
    ("train", "task", "options", "expected"),
    [
        ("id,y / a,1 / b,2 / c,4 / d,4", {"kind": "ordinal"}, {}, [2.75]),
        ("id,y / a,lo / b,hi / c,hi / d,mid", {"metric": "mae", "classes": ["lo", "mid", "hi"]}, {}, [1.25]),
        ("id,y / a,20 / b,30 / c,70", {"bounds": [10, 110]}, {}, [40]),
        ("id,p,q / a,3,1 / b,5,5", {"kind": "soft", "target": ["p", "q"]}, {}, [0.625, 0.375]),
        ("id,y / a,1 / b,3 / c,3 / d,3 / e,9", {"kind": "uncertain"}, {}, [3, 2**0.5 * 1.6]),
        (HEADS, {"heads": THREE}, {}, [1 / 3, 1 / 3, 1 / 3, 2 / 3, 6.5 / 3]),
        (HEADS, {"heads": THREE}, {"class_weights": {"x": 2}}, [0.5, 0.25, 0.25, 2 / 3, 6.5 / 3]),
        (HEADS, {"heads": THREE}, {"class_weights": "balanced"}, [1 / 3, 1 / 3, 1 / 3, 0.5, 6.5 / 3]),
        (HEADS, {"heads": THREE}, {"heads": {"n": {"loss": "mae"}}}, [1 / 3, 1 / 3, 1 / 3, 2 / 3, 1.5]),
    ],
)
def test_the_loss_is_least_at_the_right_answer(tmp_path, train, task, options, expected):
    competition = load(tmp_path, {"train.csv": train}, id="id", **task)
    assert learned_constant(competition, **options) == pytest.approx(expected, rel=0.05)


def test_a_label_that_is_mixed_with_a_gap_keeps_its_value_and_loses_weight(tmp_path):
    competition = load(tmp_path, {"train.csv": HEADS}, id="id", heads={"n": "regression"})
    head = target_for(competition.task).output_transform(competition.labels)
    criterion, logits = build_criterion(TrainConfig(), head, None), torch.ones(1, 1)
    known, gap = torch.from_numpy(head.targets(competition.labels)[:2])[:, None]
    assert criterion(logits, gap) == 0
    assert criterion(logits, 0.3 * known + 0.7 * gap) == pytest.approx(0.3 * criterion(logits, known))


@pytest.mark.parametrize(
    ("train", "sample", "task", "values", "thresholds", "expected"),
    [
        ("id,y / a,1 / b,3", "id,y / t,1", {"kind": "ordinal"}, [[2.2]], [1, 1.5, 2.1], "t,3"),
        ("id,y / a,1 / b,3", "id,y / t,1", {"kind": "ordinal", "metric": "rmse"}, [[2.25]], None, "t,2.25"),
        (
            "id,y / a,lo / b,hi",
            "id,y / t,lo",
            {"kind": "ordinal", "classes": ["lo", "hi"]},
            [[0.7]],
            None,
            "t,hi",
        ),
        (
            "id,p,q / a,3,1 / b,0,2",
            "id,q,p / t,0,0",
            {"metric": "kl_divergence"},
            [[0.25, 0.75]],
            None,
            "t,0.75,0.25",
        ),
        ("id,y / a,1 / b,3", "id,Sure,y / t,0,0", {"kind": "uncertain"}, [[2.5, 3]], [2], "t,6,2.5"),
        ("id,y / a,x / b,y / c,z", "id,y / t,x", {"metric": "map_at_k"}, [[0.2, 0.1, 0.7]], None, "t,z x y"),
        (HEADS, "id,n,a,b / t,0,x,0", {"heads": THREE}, SAID, None, "t,2.5,z,0.25"),
        (HEADS, "id,a_z,a_x,a_y,b / t,.3,.3,.3,.5", {"heads": THREE}, SAID, None, "t,0.75,0.125,0.125,0.25"),
        (HEADS, "row,v / t_n,0 / t_a,x / t_b,0", {"heads": THREE}, SAID, None, "t_n,2.5 / t_a,z / t_b,0.25"),
        (
            "id,l_1,l_2 / p,Not/Bad, / q,Bad,Bad",
            "row,not_bad,bad / t_l_2,.5,.5 / t_l_1,.5,.5",
            {"heads": {"l_*": {"classes": ["Bad", "Not/Bad"]}}, "metric": "grouped_log_loss"},
            [[0.25, 0.75, 0.125, 0.875]],
            None,
            "t_l_2,0.875,0.125 / t_l_1,0.75,0.25",
        ),
    ],
)
def test_the_submission(tmp_path, train, sample, task, values, thresholds, expected):
    files = {"train.csv": train, "sample_submission.csv": sample}
    written = submitted(tmp_path, files, values, thresholds, id="id", **task)
    assert written == f"{sample.partition(' / ')[0]} / {expected}"


def test_each_heads_decisions_are_tuned_inside_the_nested_score(tmp_path):
    heads = {"g": "ordinal", "b": {"metric": "f1"}, "u": "uncertain"}
    task = load(tmp_path, {"train.csv": "id,g,b,u / a,0,0,1 / b,3,1,2"}, id="id", heads=heads).task
    random = np.random.default_rng(0)
    grade, flag, amount = (
        random.integers(0, 4, 400),
        random.integers(0, 2, 400),
        random.laplace(0, 2**-0.5, 400),
    )
    labels = np.column_stack([grade, flag, amount, 0 * amount])
    values = np.column_stack([1.2 + grade / 10, 0.1 + flag / 10, 0 * amount, 0 * amount + 4])
    labels[::5, 0] = np.nan
    nested = nest(combiner_for(task, "greedy", [1, 1]), labels, [values, values], np.arange(400) % 2)
    assert (nested.answers[:, :2] == np.column_stack([grade, flag])).all()
    assert nested.answers[:, 3] == pytest.approx(1, rel=0.2)
    assert target_for(task).prior(Labels.of(labels))[3] == pytest.approx(amount.std())


@pytest.mark.parametrize(
    ("train", "task", "message"),
    [
        ("id,y / a,lo / b,hi / c,mid", {"kind": "ordinal"}, "order of the grades"),
        ("id,y / a,lo / b,hi / c,mid", {"metric": "rmse"}, "task.kind=ordinal"),
        ("id,y / a,5 / b,101", {"bounds": [0, 100]}, 'row 3: y "101" is outside 0 to 100'),
        ("id,y / a,0 / b,1", {"bounds": [0, 1], "kind": "binary"}, "task.bounds is for a regression"),
        ("id,p,q / a,1,2 / b,0,0", {"kind": "soft", "target": ["p", "q"]}, "row 3: .* every other class"),
        ("id,p,q / a,1,2 / b,0,3", {"kind": "uncertain", "target": ["p", "q"]}, "uncertain, which takes one"),
        ("id,p,q / a,1,2 / b,0,3", {"kind": "identification", "target": ["p", "q"]}, "one column, .* p, q"),
        (HEADS, {"heads": {"c": None}}, r'no column "c" \(task.heads.c\)'),
        (HEADS, {"heads": {"a": "ordinal"}}, "task.heads.a.classes"),
        (HEADS, {"heads": {"a": {"classes": ["x", "y"]}}}, 'row 4: a "z" is not one of'),
        (HEADS, {"heads": THREE, "metric": "auc"}, "task.heads.n.metric: auc cannot"),
    ],
)
def test_a_mistake_is_named(tmp_path, train, task, message):
    with pytest.raises(InputError, match=message):
        load(tmp_path, {"train.csv": train}, id="id", **task)
