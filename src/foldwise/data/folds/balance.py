"""Deal whole groups to folds so that every fold gets its share of everything that is counted.

The cost is the squared gap between each fold's count and its share, in units of that count's tolerance.
A greedy deal comes close, and exchanges between two folds then close the gaps that are left.

Every number here is whole and below 2**53. Float arithmetic is then exact in any order, so a laptop and a
Kaggle notebook make the same folds.
"""

import numpy as np
import pandas as pd

_SCALE = 2**24
_CANDIDATES = 96
"""Groups of each fold that one exchange chooses among."""
_PATIENCE = 12
"""Exchanges in a row, for each fold, that find nothing before a search ends."""
_MOST_EXCHANGES = 4_000
_SEARCHES = 8


def tolerance(share: np.ndarray) -> np.ndarray:
    """How far a fold's count may be from its share: one row plus 3%."""
    return 1 + 0.03 * share


def excess(held: np.ndarray) -> np.ndarray:
    """For each column of (folds, counts), the widest gap to the share, in tolerances."""
    share = held.sum(axis=0) / len(held)
    return np.abs(held - share).max(axis=0) / tolerance(share)


def balance(needs: np.ndarray, wishes: np.ndarray, count: int, seed: int) -> np.ndarray:
    """A fold for each group. Both arrays are (groups, things counted); `wishes` give way to `needs`."""
    random = np.random.RandomState(seed % 2**32)  # Unlike default_rng, it is the same in every NumPy.
    counts = np.hstack([needs, wishes]).astype(np.float64)
    is_need = np.arange(counts.shape[1]) < needs.shape[1]
    tolerances = tolerance(counts.sum(axis=0) / count)
    weights = np.ceil(_SCALE / np.where(is_need, 1, 8) / (tolerances * tolerances))

    folds, movable = _deal_alike(counts, count, random)
    held = np.stack([counts[folds == fold].sum(axis=0) for fold in range(count)])
    _deal_greedily(counts, weights, folds, held, random)
    # One large group can put a count out of reach. Chasing it would only unbalance the others.
    reachable = np.maximum(1, (counts.max(axis=0) - counts.sum(axis=0) / count) / tolerances)
    best, least = folds, np.inf
    for _ in range(_SEARCHES):
        _exchange(counts, weights, folds, held, movable, random)
        over = np.maximum(excess(held) - reachable, 0).round(6) * is_need
        if (missed := over.sum()) < least:
            best, least = folds.copy(), missed
        if not missed:
            break
        weights[over > 0] *= 2
    return best


def _deal_alike(
    counts: np.ndarray, count: int, random: np.random.RandomState
) -> tuple[np.ndarray, np.ndarray]:
    """Deal groups with the same counts in whole rounds, which leaves few to think about. The rest get -1.

    Also returns the groups worth exchanging: a few rounds of each sort stand for all of it.
    """
    order = random.permutation(len(counts))
    sorts = pd.factorize(pd.util.hash_pandas_object(pd.DataFrame(counts), index=False).to_numpy()[order])[0]
    rank = pd.Series(sorts).groupby(sorts).cumcount().to_numpy()
    left_over = np.bincount(sorts)[sorts] % count
    folds = np.empty(len(counts), np.int64)
    folds[order] = np.where(rank < left_over, -1, rank % count)
    return folds, order[rank < 4 * count]


def _deal_greedily(
    counts: np.ndarray,
    weights: np.ndarray,
    folds: np.ndarray,
    held: np.ndarray,
    random: np.random.RandomState,
) -> None:
    """Hardest first, each group goes to the fold that has least of what it brings."""
    waiting = np.flatnonzero(folds < 0)
    # Without the jitter, every seed would put the large groups in the same folds.
    hardness = counts[waiting] ** 2 @ weights * random.uniform(0.5, 1.5, len(waiting))
    for group in waiting[np.argsort(-hardness, kind="stable")]:
        folds[group] = fold = np.argmin((held - held.min(axis=0)) @ (counts[group] * weights))
        held[fold] += counts[group]


def _exchange(
    counts: np.ndarray,
    weights: np.ndarray,
    folds: np.ndarray,
    held: np.ndarray,
    movable: np.ndarray,
    random: np.random.RandomState,
) -> None:
    """Move or swap groups between pairs of folds while that lowers the cost."""
    count, idle = len(held), 0
    bulk = counts**2 @ weights
    for _ in range(_MOST_EXCHANGES):
        if np.ptp(held, axis=0).max() <= 1:
            return
        first, second = _pair(held, weights, random)
        gap = (held[second] - held[first]) * weights
        there = folds[movable]
        givers = _candidates(counts, bulk, movable[there == first], gap, random)
        takers = _candidates(counts, bulk, movable[there == second], -gap, random)
        # A last row of zeros turns a swap into a plain move.
        given, taken = (np.vstack([counts[groups], np.zeros_like(gap)]) for groups in (givers, takers))
        change = (
            (given @ gap + given**2 @ weights)[:, None]
            + (taken**2 @ weights - taken @ gap)
            - 2 * (given * weights) @ taken.T
        )
        give, take = divmod(int(change.argmin()), len(taken))
        idle = 0 if change[give, take] < 0 else idle + 1
        if idle > _PATIENCE * count:
            return
        if not idle:
            folds[givers[give : give + 1]], folds[takers[take : take + 1]] = second, first
            held[second] += given[give] - taken[take]
            held[first] -= given[give] - taken[take]


def _pair(held: np.ndarray, weights: np.ndarray, random: np.random.RandomState) -> tuple[int, int]:
    """The fold with most or least of some uneven count, and any other fold."""
    spread = np.ptp(held, axis=0)
    column = held[:, np.argmax(spread * (spread - 1) * weights * random.random(len(weights)) ** 2)]
    ends = np.flatnonzero(column == (column.max() if random.random() < 0.5 else column.min()))
    first = int(random.choice(ends))
    return first, (first + int(random.randint(1, len(held)))) % len(held)


def _candidates(
    counts: np.ndarray,
    bulk: np.ndarray,
    groups: np.ndarray,
    gap: np.ndarray,
    random: np.random.RandomState,
) -> np.ndarray:
    """Half by how much moving them alone would help, half by chance. `bulk` is each group's own cost."""
    if len(groups) <= _CANDIDATES:
        return groups
    groups = random.permutation(groups)[: 10 * _CANDIDATES]
    alone = counts[groups] @ gap + bulk[groups]
    return np.union1d(
        groups[np.argsort(alone, kind="stable")[: _CANDIDATES // 2]], groups[: _CANDIDATES // 2]
    )
