"""Deal whole groups to folds so that every fold gets its share of everything that is counted.

The cost is the squared gap between each fold's count and its share, in units of that count's tolerance.
A greedy deal comes close, and exchanges between two folds then close the gaps that are left.

Every number here is whole and below 2**53. Float arithmetic is then exact in any order, so a laptop and a
Kaggle notebook make the same folds.
"""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

_SCALE = 2**24
_CANDIDATES = 96
"""Groups of each fold that one exchange chooses among."""
_MOST_IDLE = 12
"""Exchanges in a row, for each fold, that find nothing before a search ends."""
_MOST_EXCHANGES = 4_000
_SEARCHES = 8
_SWEEPS = 4


def tolerance(share: np.ndarray) -> np.ndarray:
    """How far a fold's count may be from its share: one row plus 3%."""
    return 1 + 0.03 * share


def excess(held: np.ndarray) -> np.ndarray:
    """For each column of (folds, counts), the widest gap to the share, in tolerances."""
    share = held.sum(axis=0) / len(held)
    return np.abs(held - share).max(axis=0) / tolerance(share)


def balance(needs: np.ndarray, wishes: np.ndarray, count: int, seed: int) -> np.ndarray:
    """A fold for each group. Both arrays are (groups, things counted); `wishes` give way to `needs`."""
    counts = np.hstack([needs, wishes]).astype(np.float64)
    is_need = np.arange(counts.shape[1]) < needs.shape[1]
    share = counts.sum(axis=0) / count
    tolerances = tolerance(share)
    deal = _Deal(counts, np.ceil(_SCALE / np.where(is_need, 1, 8) / (tolerances * tolerances)), count, seed)
    # One large group can put a count out of reach. Chasing it would only unbalance the others.
    reachable = np.maximum(1, (counts.max(axis=0) - share) / tolerances)
    best, least = deal.folds, np.inf
    for _ in range(_SEARCHES):
        deal.exchange()
        over = np.maximum(excess(deal.held) - reachable, 0).round(6) * is_need
        if (missed := over.sum()) < least:
            best, least = deal.folds.copy(), missed
        if not missed:
            break
        deal.weights[over > 0] *= 2
    return best


def deal_in(counts: csr_array, held: np.ndarray, seed: int) -> np.ndarray:
    """A fold for each group, where the folds already hold `held`, (folds, things counted).

    A group looks only at what it brings, so the cost does not grow with the number of classes.
    """
    counts, held = counts.astype(np.float64), held.astype(np.float64)
    share = (held.sum(axis=0) + counts.sum(axis=0)) / len(held)
    weights = np.ceil(_SCALE / tolerance(share) ** 2)
    jitter = np.random.RandomState(seed % 2**32).uniform(0.5, 1.5, counts.shape[0])
    hardest_first = np.argsort(-(counts.power(2) @ weights) * jitter, kind="stable")
    folds = np.full(counts.shape[0], -1)
    for _ in range(_SWEEPS):
        before = folds.copy()
        for group in hardest_first:
            own = slice(counts.indptr[group], counts.indptr[group + 1])
            columns, brought = counts.indices[own], counts.data[own]
            if folds[group] >= 0:
                held[folds[group], columns] -= brought
            folds[group] = fold = (held[:, columns] @ (brought * weights[columns])).argmin()
            held[fold, columns] += brought
        if (folds == before).all():
            break
    return folds


class _Deal:
    """The fold of each group, and what each fold then holds."""

    def __init__(self, counts: np.ndarray, weights: np.ndarray, count: int, seed: int) -> None:
        self.counts, self.weights = counts, weights
        self.random = np.random.RandomState(seed % 2**32)  # Unlike default_rng, the same in every NumPy.
        self.folds, self.movable = self._deal_alike(count)
        self.held = np.stack([counts[self.folds == fold].sum(axis=0) for fold in range(count)])
        self._deal_greedily()

    def _deal_alike(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        """Deal groups with the same counts in whole rounds, which leaves few to think about. The rest get -1.

        Also returns the groups worth exchanging: a few rounds of each sort stand for all of it.
        """
        order = self.random.permutation(len(self.counts))
        hashes = pd.util.hash_pandas_object(pd.DataFrame(self.counts), index=False).to_numpy()
        sorts = pd.factorize(hashes[order])[0]
        rank = pd.Series(sorts).groupby(sorts).cumcount().to_numpy()
        folds = np.empty(len(order), np.int64)
        folds[order] = np.where(rank < np.bincount(sorts)[sorts] % count, -1, rank % count)
        return folds, order[rank < 4 * count]

    def _deal_greedily(self) -> None:
        """Hardest first, each group goes to the fold that has least of what it brings."""
        waiting = np.flatnonzero(self.folds < 0)
        # Without the jitter, every seed would put the large groups in the same folds.
        hardness = self.counts[waiting] ** 2 @ self.weights * self.random.uniform(0.5, 1.5, len(waiting))
        for group in waiting[np.argsort(-hardness, kind="stable")]:
            surplus = self.held - self.held.min(axis=0)
            self.folds[group] = fold = np.argmin(surplus @ (self.counts[group] * self.weights))
            self.held[fold] += self.counts[group]

    def exchange(self) -> None:
        """Move or swap groups between pairs of folds while that lowers the cost."""
        counts, weights, folds, held = self.counts, self.weights, self.folds, self.held
        bulk, idle = counts**2 @ weights, 0
        for _ in range(_MOST_EXCHANGES):
            if np.ptp(held, axis=0).max() <= 1:
                return
            first, second = self._pair()
            gap = (held[second] - held[first]) * weights
            givers, takers = self._candidates(first, gap, bulk), self._candidates(second, -gap, bulk)
            # A last row of zeros turns a swap into a plain move.
            given, taken = (np.vstack([counts[groups], np.zeros_like(gap)]) for groups in (givers, takers))
            giving, taking = given @ gap + given**2 @ weights, taken**2 @ weights - taken @ gap
            change = giving[:, None] + taking - 2 * (given * weights) @ taken.T
            give, take = divmod(int(change.argmin()), len(taken))
            idle = 0 if change[give, take] < 0 else idle + 1
            if idle > _MOST_IDLE * len(held):
                return
            if not idle:
                folds[givers[give : give + 1]], folds[takers[take : take + 1]] = second, first
                held[second] += given[give] - taken[take]
                held[first] -= given[give] - taken[take]

    def _pair(self) -> tuple[int, int]:
        """The fold with most or least of some uneven count, and any other fold."""
        held, random = self.held, self.random
        spread = np.ptp(held, axis=0)
        column = held[:, np.argmax(spread * (spread - 1) * self.weights * random.random(len(spread)) ** 2)]
        ends = np.flatnonzero(column == (column.max() if random.random() < 0.5 else column.min()))
        first = int(random.choice(ends))
        return first, (first + int(random.randint(1, len(held)))) % len(held)

    def _candidates(self, fold: int, gap: np.ndarray, bulk: np.ndarray) -> np.ndarray:
        """Half by how much moving them alone would help, half by chance. `bulk` is each group's own cost."""
        groups = self.movable[self.folds[self.movable] == fold]
        if len(groups) <= _CANDIDATES:
            return groups
        groups = self.random.permutation(groups)[: 10 * _CANDIDATES]
        helpful = groups[np.argsort(self.counts[groups] @ gap + bulk[groups], kind="stable")]
        return np.union1d(helpful[: _CANDIDATES // 2], groups[: _CANDIDATES // 2])
