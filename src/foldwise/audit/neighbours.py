"""The pairs of rows that lie closest together, without comparing all pairs."""

import numpy as np
from sklearn.cluster import MiniBatchKMeans
from sklearn.neighbors import NearestNeighbors

_NEIGHBOURS = 4
_MOST_EXACT, _ROWS_A_CELL, _CELLS_A_ROW = 20_000, 1_000, 4
_MOST_SEARCHED = 20_000
_MOST_FEATURES = 384


def close_pairs(points: np.ndarray) -> np.ndarray:
    """Each row with its nearest few, (pairs, 2). First come those that stand out most from their vicinity."""
    if len(points) < 2:
        return np.empty((0, 2), np.int64)
    if (width := points.shape[1]) > _MOST_FEATURES:  # A random projection keeps distances.
        points = points @ np.random.default_rng(0).standard_normal((width, _MOST_FEATURES), np.float32)
    found = [_nearest(points, asking, among) for asking, among in _cells(points) if len(among) > 1]
    pairs, distances, reaches = (np.concatenate(parts) for parts in zip(*found, strict=True))
    # In a crowd of copies every neighbour is near, so the usual reach has a say too.
    return pairs[np.argsort(distances / (reaches + np.median(reaches) + 1e-9), kind="stable")]


def _cells(points: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Rows, and those that they are compared with: the rows of a cluster, and all that lie near it."""
    rows = np.arange(len(points))
    if len(points) <= _MOST_EXACT:
        return [(rows, rows)]
    means = MiniBatchKMeans(len(points) // _ROWS_A_CELL, n_init=1, random_state=0).fit(points)
    centres = NearestNeighbors(n_neighbors=_CELLS_A_ROW).fit(means.cluster_centers_)
    near = centres.kneighbors(points, return_distance=False)
    cells = [(rows[near[:, 0] == cell], rows[(near == cell).any(axis=1)]) for cell in np.unique(near[:, 0])]
    # Blank tiles may all fall in one cell. Searching that in parts keeps the time linear.
    return [
        (np.intersect1d(asking, part), part)
        for asking, among in cells
        for part in np.array_split(among, -(-len(among) // _MOST_SEARCHED))
        if np.isin(asking, part).any()
    ]


def _nearest(points: np.ndarray, asking: np.ndarray, among: np.ndarray) -> tuple[np.ndarray, ...]:
    """Pairs, their distances, and for each the distance to its first row's furthest neighbour."""
    search = NearestNeighbors(n_neighbors=min(_NEIGHBOURS + 1, len(among)), algorithm="brute")
    distances, places = search.fit(points[among]).kneighbors(points[asking])
    rows, others, reaches = np.broadcast_arrays(asking[:, None], among[places], distances[:, -1:])
    apart = rows != others
    return np.column_stack([rows[apart], others[apart]]), distances[apart], reaches[apart]
