"""The `sweep:` section and the search, with no training."""

import math

import pytest

from foldwise import InputError
from foldwise.config import load_config
from foldwise.planner.sweep.search import Outcome, Search
from foldwise.planner.sweep.space import Space


def space_of(values, *overrides):
    return Space(load_config({}, [f"sweep.values={{{values}}}", *overrides]))


def searched(space, count, merit=lambda point: 0.0):
    outcomes, search = [], Search(space)
    while len(outcomes) < count and (point := search.propose(outcomes)):
        value = merit(point)
        state, merits = ("failed", []) if value is None else ("finished", [value])
        outcomes.append(Outcome(space.name_of(point), point, state, merits))
    return [outcome.point for outcome in outcomes]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ("train.lrr: [1, 2]", 'Did you mean "train.lr"'),
        ("trian.lr: [1, 2]", 'Did you mean "train"'),
        ("lr: [1, 2]", 'Did you mean "train.lr"'),
        ("train.lr: [0.1, -1]", "train.lr (got -1): should be greater than 0"),
        ("train.lr: {low: 0, high: 1}", "train.lr (got 0)"),
        ("train.epochs: {low: 1.5, high: 3}", "train.epochs (got 1.5)"),
        ("train.lr: 0.1", "train.lr has 0.1, which is nothing to choose from"),
        ("train.lr: []", "nothing to choose from"),
        ("train.lr: {low: 0.1}", "train.lr cannot be used: it has no high"),
        ("train.lr: {min: 0.1, max: 1}", "it has no low"),
        ("train.lr: {low: 0.1, high: 1, lg: true}", 'a range has no "lg"'),
        ("train.lr: {low: a, high: 1}", "low cannot be 'a'"),
        ("train.lr: {low: 1, high: 0.1}", "should be less than"),
        ("train.mixup: {low: 0, high: 1, log: true}", "log needs a low above 0"),
        ("train.mixup: {low: 0, high: 1, step: 0.3}", "do not end at 1"),
        ("folds.seed: [0, 1]", "could not be compared"),
        ("train.folds: [0, 1]", "could not be compared"),
        ("task.metric: [auc, log_loss]", "could not be compared"),
        ("task: [{target: a}, {target: b}]", "task.target decides"),
        ("device.precision: [fp32, bf16]", "shared by all trials"),
        ("train.hours: [1, 2]", "shared by all trials"),
        ("name: [a, b]", "shared by all trials"),
        (", ".join(f"model.args.{key}: [1, 2, 3, 4]" for key in "abcde"), "1,024 trials"),
    ],
)
def test_a_wrong_section_is_named(values, message):
    with pytest.raises(InputError) as raised:
        space_of(values)
    assert message in str(raised.value)


@pytest.mark.parametrize("section", [{"train.lr": [1, 2]}, {"grid": {"train.lr": [1, 2]}}])
def test_a_key_beside_values_is_shown_its_place(section):
    with pytest.raises(InputError, match="goes under `values`"):
        load_config({"sweep": section})


def test_keys_may_be_nested_overridden_and_taken_back():
    space = space_of(
        "train: {lr: [0.1, 0.2], mixup: [0, 1]}, train.ema: [null, 0.9]",
        "sweep.values.train.lr=[0.3]",
        "sweep.values.train.mixup=null",
    )
    assert [point for _, point in space.grid] == [{"train.lr": 0.3, "train.ema": ema} for ema in (None, 0.9)]


def test_values_that_do_not_go_together_are_left_out():
    space = space_of("model.dropout: [0, 0.1], model.dropout_samples: [4, 1]")
    assert [tuple(point.values()) for name, point in space.grid if not name] == [(0, 4)]


def test_a_name_follows_the_recipe_and_not_the_machine():
    def name(*overrides):
        return space_of("train.lr: [0.1]", *overrides).grid[0][0]

    assert name() == name("device.kind=cpu", "paths.data=x", "train.hours=1", "train.lr=5", "train.mixup=0")
    assert len({name(), name("train.epochs=2"), name("predict.tta=none"), name("train.seeds=1")}) == 4


def test_a_range_is_whole_only_where_its_key_is():
    values = (
        "train.epochs: {low: 1, high: 9}, train.mixup: {low: 0, high: 1}, "
        "train.ema: {low: 0.999, high: 0.9999}, train.image_size: {low: 32, high: 128, step: 32}, "
        "train.cutmix: {low: 0, high: 0.9, step: 0.1}"
    )
    epochs, mixup, ema, size, cutmix = zip(*(p.values() for p in searched(space_of(values), 8)), strict=True)
    assert {type(count) for count in epochs} == {int} and set(size) <= {32, 64, 96, 128}
    assert len(set(mixup)) == len(set(ema)) == 8
    assert set(cutmix) <= {tenths / 10 for tenths in range(10)}


def test_a_search_closes_in_on_the_best_and_shuns_what_failed():
    def merit(point):
        return None if point["train.lr"] > 0.01 else -abs(math.log10(point["train.lr"]) + 4)

    space = space_of("train.lr: {low: 1e-8, high: 1, log: true}")
    points = searched(space, 30, merit)
    assert searched(space, 8, merit) == points[:8]
    late = [merit(point) for point in points[15:]]
    assert sum(value is not None and value > -1 for value in late) >= 8  # At random, a quarter would be.


def test_a_search_among_few_values_tries_each_once():
    points = searched(
        space_of("train.image_size: [32, [32, 64]], train.ema: [null, 0.9]", "sweep.trials=9"), 9
    )
    assert len(points) == len(set(map(str, points))) == 4
