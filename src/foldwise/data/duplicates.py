"""Exact and near copies of an image, found by their hashes without comparing all pairs."""

import hashlib
import math
from collections.abc import Iterator
from itertools import combinations
from pathlib import Path

import cv2
import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from foldwise.core import console
from foldwise.core.files import atomic
from foldwise.core.records import key_of
from foldwise.data.competition import Competition
from foldwise.data.readers import ImageFiles, UnreadableImage, as_picture

HASH = np.dtype([("exact", "<u8"), ("coarse", "<u8"), ("fine", "<u8", 4)])
"""A digest of the pixels, the usual 64-bit perceptual hash, and 256 more bits from finer detail.

All are 0 for an image that cannot be read, and the last two for a blank one.
"""

_HASH_FORMAT = 1
_SIDE = 64
_DECODED_SIZE = 128
_BLANK_CONTRAST = 1.5
_LEAST_NOISE = 4.0
# Cosine coefficients from the coarsest to the finest, in squares: the first 64 are the usual 8 x 8.
_COARSE_TO_FINE = np.argsort(np.maximum(*np.indices((_SIDE, _SIDE))).ravel(), kind="stable")

_BITS = 64
_MOST_TABLES = 200
_NEIGHBOURS = 20
_CHEAP_COMPARISONS = 1_000_000_000
# More different pictures than this that all look alike are a kind of picture, such as a CT slice above the
# head, and not copies of one. Joining them would chain most patients into a single group.
_MOST_LOOK_ALIKES = 100
_MOST_BLANK_COPIES = 8


def find_duplicates(
    competition: Competition, files: ImageFiles, cache: Path, max_distance: int
) -> np.ndarray:
    """Pairs of row numbers, shaped (pairs, 2), that join each copy of a picture to its first."""
    if (files.sizes[competition.train] < 0).all():
        raise files.sources[0].nothing_found("Finding duplicates by hash needs the images")
    hashes = hash_files(files, cache)
    if unread := int((hashes["exact"] == 0).sum()):
        console.warn(f"{unread:,} images are missing or unreadable, so they were not checked for duplicates.")
    return duplicate_pairs(hashes, max_distance)


def hash_image(image: np.ndarray) -> np.ndarray:
    result = np.zeros((), HASH)
    result["exact"] = int.from_bytes(hashlib.blake2b(image.tobytes(), digest_size=8).digest())
    grey = cv2.cvtColor(as_picture(image), cv2.COLOR_RGB2GRAY).astype(np.float32)
    thumbnail = cv2.resize(grey, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA)
    if (contrast := float(thumbnail.std())) >= _BLANK_CONTRAST:
        # A smooth or symmetric picture has many coefficients near zero, whose signs are only noise.
        noise = max(_LEAST_NOISE, contrast / 5)
        coefficients = cv2.dct(thumbnail).ravel()[_COARSE_TO_FINE]
        result["coarse"] = _packed_bits(coefficients[:64], noise)[0]
        result["fine"] = _packed_bits(coefficients[64:320], noise)
    return result


def hash_files(files: ImageFiles, cache: Path) -> np.ndarray:
    """One HASH a row, kept in `cache` for as long as the files stay as they are."""
    path = cache / f"hashes-{key_of(_HASH_FORMAT, files.version(range(len(files))))}.npy"
    try:
        return np.load(path)
    except (OSError, ValueError, EOFError):  # Not made yet, or damaged.
        hashes = _hash_all(files)
    with atomic(path) as temporary, temporary.open("wb") as file:
        np.save(file, hashes)
    return hashes


def _hash_all(files: ImageFiles) -> np.ndarray:
    hashes = np.zeros(len(files), HASH)
    results = files.map(lambda _, image: hash_image(image), range(len(files)), _DECODED_SIZE)
    with console.progress("Hashing", len(files)) as advance:
        for row, result in enumerate(results):
            if not isinstance(result, UnreadableImage):
                hashes[row] = result
            advance(1)
    return hashes


def _packed_bits(coefficients: np.ndarray, noise: float) -> np.ndarray:
    return np.packbits(coefficients > np.median(coefficients) + noise).view("<u8")


def duplicate_pairs(hashes: np.ndarray, max_distance: int) -> np.ndarray:
    """Near copies differ in at most `max_distance` bits of the coarse hash, and agree in the fine one."""
    _, first, picture, copies = np.unique(
        hashes["exact"], return_index=True, return_inverse=True, return_counts=True
    )
    pictures = hashes[first]
    blank = pictures["coarse"] == 0
    family = np.arange(len(pictures))
    family[~blank] = len(pictures) + _families(pictures[~blank], max_distance)

    crowd = np.bincount(family)[family] > _MOST_LOOK_ALIKES
    family[crowd] = np.flatnonzero(crowd)
    alone = blank & (copies > _MOST_BLANK_COPIES) & (pictures["exact"] != 0)
    if ignored := int(copies[crowd | alone].sum()):
        console.say(
            f"{ignored:,} images are blank or look like very many others, and do not count as near copies."
        )

    rows = np.flatnonzero(~alone[picture] & (hashes["exact"] != 0))
    _, leader, member_of = np.unique(family[picture[rows]], return_index=True, return_inverse=True)
    pairs = np.column_stack([rows[leader[member_of]], rows])
    return pairs[pairs[:, 0] != pairs[:, 1]]


def _families(hashes: np.ndarray, max_distance: int) -> np.ndarray:
    """A label for each hash, shared by all that a chain of near copies links."""
    family = np.arange(len(hashes))
    bits = np.column_stack([hashes["coarse"], hashes["fine"]])
    links: list[np.ndarray] = []
    waiting = 0
    for left, right in _close_pairs(hashes["coarse"], max_distance):
        apart = family[left] != family[right]
        left, right = left[apart], right[apart]
        confirmed = _same_detail(bits[left], bits[right], max_distance)
        if confirmed.any():
            links.append(np.stack([left[confirmed], right[confirmed]]))
        if (waiting := waiting + int(confirmed.sum())) > len(hashes):
            family, links, waiting = _merged(family, links), [], 0
    return _merged(family, links)


def _same_detail(left: np.ndarray, right: np.ndarray, max_distance: int) -> np.ndarray:
    """Of the bits that either has set, copies differ in about a tenth and unrelated photos in two thirds."""
    share = min(0.15 + max_distance / 50, 0.4)
    differing, either = (np.bitwise_count(bits).sum(axis=1) for bits in (left ^ right, left | right))
    return differing <= share * either


def _merged(family: np.ndarray, links: list[np.ndarray]) -> np.ndarray:
    if not links:
        return family
    left, right = family[np.hstack(links)]
    graph = coo_array((np.ones(len(left), bool), (left, right)), shape=(len(family), len(family)))
    return connected_components(graph, directed=False)[1][family]


def _close_pairs(codes: np.ndarray, max_distance: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of pairs of codes within `max_distance` bits. A pair may come more than once.

    Cut into d + k blocks, two codes that differ in d bits agree in at least k whole blocks. So sorting by
    every choice of k blocks brings each such pair into one short run at least once.
    """
    by_code = np.argsort(codes)
    ascending, masks = codes[by_code], _masks(len(codes), max_distance)
    for mask in masks:
        order, longest = _sorted_into_runs(ascending, mask)
        ordered, rows = ascending[order], by_code[order]
        # A huge run is a crowd of look-alikes. In it, each code meets only those that sort near it.
        usual = 2 * (len(codes) >> mask.bit_count()) + _NEIGHBOURS
        reach = max(usual, _CHEAP_COMPARISONS // (len(masks) * len(codes) + 1))
        for gap in range(1, min(longest, reach)):
            close = np.flatnonzero(np.bitwise_count(ordered[:-gap] ^ ordered[gap:]) <= max_distance)
            yield rows[close], rows[close + gap]


def _sorted_into_runs(codes: np.ndarray, mask: int) -> tuple[np.ndarray, int]:
    """A stable order that brings codes with the same masked bits together, and the longest such run."""
    # Sorting plain numbers that carry their position is several times as fast as argsort.
    shift = np.uint64(len(codes).bit_length())
    masked = codes & np.uint64(mask)
    scrambled = (masked ^ masked >> np.uint64(32)) * np.uint64(0x9E3779B97F4A7C15)
    keys = np.sort(scrambled >> shift << shift | np.arange(len(codes), dtype=np.uint64))
    runs = keys >> shift
    ends = np.flatnonzero(runs[1:] != runs[:-1]) + 1
    return (keys - (runs << shift)).view(np.int64), int(np.diff(ends, prepend=0, append=len(runs)).max())


def _masks(count: int, max_distance: int) -> list[int]:
    """Every choice of k blocks, for the cheapest k: a larger one means more sorts and shorter runs."""

    def cost(k: int) -> float:
        run = count / 2 ** (_BITS * k / (max_distance + k))
        return math.comb(max_distance + k, k) * (3 + run)

    k = min((k for k in range(1, 5) if math.comb(max_distance + k, k) <= _MOST_TABLES), key=cost)
    blocks = [
        sum(1 << bit for bit in range(block, _BITS, max_distance + k)) for block in range(max_distance + k)
    ]
    return [sum(chosen) for chosen in combinations(blocks, k)]
