import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from foldwise.data.batch import augment_seeds, core_share, epoch_order, steps_per_epoch

keys = st.tuples(st.integers(-5, 2**70), st.integers(-1, 9), st.integers(0, 99))


@given(st.integers(1, 400), st.integers(1, 9), st.sampled_from([1, 2, 3, 4, 8, 32]), keys, st.booleans())
def test_the_cores_subsets_partition_the_training_rows(count, per_core, cores, key, balanced):
    everything = np.random.default_rng(count).permutation(count + 50)
    train, valid = everything[:count], everything[count:]
    weights = np.arange(count) % 3 + 1 if balanced else None
    rows, mask = epoch_order(train, per_core * cores, key, weights)

    shares = [(core_share(rows, core, cores), core_share(mask, core, cores)) for core in range(cores)]
    assert {share.shape for share, _ in shares} == {(steps_per_epoch(count, per_core * cores), per_core)}
    assert np.array_equal(np.hstack([share for share, _ in shares]), rows)
    assert not np.isin(rows, valid).any()  # The padding too.
    dealt = np.concatenate([share[real] for share, real in shares])
    assert len(dealt) == count
    if not balanced:
        assert sorted(dealt) == sorted(train)


@given(st.integers(1, 200), st.integers(1, 64), keys)
def test_padding_repeats_different_rows(count, batch, key):
    rows, mask = epoch_order(np.arange(count), batch, key)
    assert mask[:-1].all() and mask[-1].any()
    assert len(set(rows[-1])) == min(batch, count)


@given(st.lists(st.integers(0, 40), min_size=1, max_size=100).filter(any), keys)
def test_a_weighted_row_gets_its_due_to_within_one(weights, key):
    weights = np.array(weights)
    rows, mask = epoch_order(np.arange(len(weights)), 7, key, weights)
    counts = np.bincount(rows[mask], minlength=len(weights))
    assert np.abs(counts - weights / weights.mean()).max() < 1 + 1e-9
    assert not counts[weights == 0].any()


def test_the_key_alone_decides_the_order_and_the_seeds():
    keys = [(0, 0, 0), (0, 0, 0), (1, 0, 0), (0, 1, 0), (0, 0, 1), (0, -1, 0), (0, 0)]
    assert len({epoch_order(np.arange(50), 8, key)[0].tobytes() for key in keys}) == 6
    assert len(np.unique([augment_seeds((7, 8), key) for key in keys])) == 6 * 56


def test_no_rows_are_no_steps():
    rows, mask = epoch_order(np.array([], int), 4, (0,), np.array([]))
    assert rows.shape == mask.shape == (0, 4)
