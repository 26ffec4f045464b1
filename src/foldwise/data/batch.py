"""A batch, and which rows are in it: a pure function of seed, fold, epoch and step."""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np


class Images(Protocol):
    """What the Loader needs of a ShardSet. It is pickled once for each worker."""

    @property
    def usable(self) -> np.ndarray: ...

    def image(self, row: int) -> np.ndarray:
        """As it is stored: (height, width, channels), after the items if there are several."""


@dataclass(frozen=True)
class Batch:
    """One global batch, always of the same shape. Core k's share is the k-th equal slice of each array."""

    images: np.ndarray
    """(batch, *InputSpec.shape)."""
    rows: np.ndarray
    """int64, (batch,): each image's row in the Competition. Padding repeats a real row."""
    mask: np.ndarray
    """bool, (batch,): False for padding."""
    effects: np.ndarray | None = None
    """float32, (batch, k): colour and dropout that are still to be applied, on the device."""
    warps: np.ndarray | None = None
    """float64, a Warp a row: geometry that is still to be done, on the device, in place of `images`."""
    targets: np.ndarray | None = None
    """uint8, (batch, classes + 1, height, width): masks that moved with the images, and where those are."""

    def without_padding(self) -> "Batch":
        """For a batch that is not augmented. One that is all padding keeps a row."""
        count = max(int(self.mask.sum()), 1)
        return Batch(self.images[:count], self.rows[:count], self.mask[:count])


class Crop(NamedTuple):
    """A part of an image, in the input's proportions, to predict from. By default the largest, centred."""

    scale: float = 1.0
    """Its sides, as a share of the largest one's."""
    x: float = 0.5
    """Its place in the room that is left: 0 touches the left edge and 1 the right."""
    y: float = 0.5


def steps_per_epoch(row_count: int, batch_size: int) -> int:
    return -(-row_count // batch_size)


def epoch_order(
    rows: np.ndarray,
    batch_size: int,
    key: tuple[int, ...],
    weights: np.ndarray | None = None,
    marked: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of one epoch, shuffled by `key`, and their mask, each shaped (steps, batch_size).

    With `weights` (one for each of `rows`), a row appears in proportion to its weight. The rows listed in
    `marked` are spread evenly over the batches.
    """
    rows = np.asarray(rows, np.int64)
    random = _generator(key, 0)
    if weights is not None and len(rows):
        if marked is not None:  # Side by side, they get their due as a whole too.
            order = np.argsort(np.isin(rows, marked), kind="stable")
            rows, weights = rows[order], weights[order]
        # Evenly spaced draws give every row its due to within one, which independent draws do not.
        edges = np.cumsum(weights, dtype=np.float64)
        draws = (np.arange(len(rows)) + random.random()) * (edges[-1] / len(rows))
        rows = rows[np.searchsorted(edges[:-1], draws, side="right")]
    rows = random.permutation(rows)
    if marked is not None:
        inside = np.isin(rows, marked)
        places = np.where(inside, _evenly(inside), _evenly(~inside))
        rows = rows[np.argsort(places, kind="stable")]
    return in_batches(rows, batch_size)


def in_batches(rows: np.ndarray, batch_size: int) -> tuple[np.ndarray, np.ndarray]:
    """`rows` in their order as (steps, batch_size), and a mask that is False for the padding."""
    shape = (steps_per_epoch(len(rows), batch_size), batch_size)
    # The padding starts again from the first rows: copies of a single one would skew BatchNorm.
    padded = np.resize(np.asarray(rows, np.int64), shape)
    return padded, np.arange(padded.size).reshape(shape) < len(rows)


def augment_seeds(shape: tuple[int, ...], key: tuple[int, ...]) -> np.ndarray:
    """A seed for the augmentation of each place in an epoch."""
    return _generator(key, 1).integers(2**63, size=shape)


def core_share(array: np.ndarray, core: int, cores: int) -> np.ndarray:
    """Core `core`'s equal slice of the last axis, which is the batch."""
    return np.split(array, cores, axis=-1)[core]


def _evenly(chosen: np.ndarray) -> np.ndarray:
    """Evenly spaced places between 0 and 1 for the chosen."""
    return (np.cumsum(chosen) - 0.5) / max(chosen.sum(), 1)


def _generator(key: tuple[int, ...], purpose: int) -> np.random.Generator:
    # NumPy refuses negative seeds, and reads (1, 0) and (1,) as the same one.
    return np.random.default_rng([purpose, len(key), *(int(part) % 2**64 for part in key)])
