import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldwise.config import load_config
from foldwise.data.folds.assign import assign
from foldwise.session import Session
from foldwise.targets import target_for


def assert_fair(members, groups, folds, count):
    assert (pd.Series(folds).groupby(groups).nunique() == 1).all()
    held = pd.DataFrame(members).assign(rows=1).groupby(folds).sum()
    share = held.sum() / count
    assert len(held) == count and ((held - share).abs() <= 1 + 0.03 * share).all().all()


def patients(seed=0):
    """Labels that cluster in patients of very different sizes, as RANZCR's do."""
    random = np.random.default_rng(seed)
    groups = np.repeat(np.arange(600), random.geometric(0.15, 600))
    prone = random.random((600, 6)) < [0.04, 0.1, 0.2, 0.3, 0.5, 0.9]
    return prone[groups] & (random.random((len(groups), 6)) < 0.4), groups


@pytest.mark.parametrize("count", [2, 5, 8])
def test_clustered_labels_are_within_one_row_plus_three_percent(count):
    members, groups = patients()
    assert_fair(members, groups, assign(members, groups, count, 0), count)


@pytest.mark.parametrize("name", ["ranzcr", "melanoma", "plant2021"])
def test_the_real_tables_in_two_to_eight_folds(shared, name):
    root = str(shared / name)
    competition = Session(load_config(name, [f"task.root={root}"])).competition
    groups = (
        competition.train
        if competition.groups is None
        else pd.factorize(competition.groups[competition.train])[0]
    )
    for count in range(2, 9):
        members = target_for(competition.task).strata(competition.labels[competition.train], count)[1]
        folds = assign(members, groups, count, 0)
        assert_fair(members, groups, folds, count)
        if name == "melanoma":
            sizes = pd.Series(groups).groupby(folds).value_counts().groupby(level=0)
            assert np.ptp(sizes.count()) <= 4 and np.ptp(sizes.median()) <= 2
            assert np.ptp(sizes.apply(lambda rows: (rows >= 32).sum())) <= 3


def test_a_label_that_one_group_puts_out_of_reach_does_not_unbalance_the_others():
    members, groups = patients()
    hoarded = groups == np.bincount(groups).argmax()
    assert_fair(members, groups, assign(np.column_stack([members, hoarded]), groups, 5, 0), 5)


def test_a_seed_fixes_the_split_and_another_changes_most_of_it():
    members, groups = patients()
    first, again, other = (assign(members, groups, 5, seed) for seed in (0, 0, 1))
    assert (first == again).all()
    assert pd.crosstab(first, other).max(axis=1).sum() < 0.4 * len(groups)


@settings(max_examples=20)
@given(st.lists(st.integers(1, 40), min_size=2, max_size=25), st.integers(2, 12), st.integers(0, 9))
def test_any_groups_stay_whole_and_no_fold_is_empty(sizes, count, seed):
    count = min(count, len(sizes))
    groups = np.repeat(np.arange(len(sizes)), sizes)
    folds = assign(np.random.default_rng(seed).random((len(groups), 3)) < 0.3, groups, count, seed)
    assert set(folds) == set(range(count))
    assert len(set(zip(groups, folds, strict=True))) == len(sizes)
