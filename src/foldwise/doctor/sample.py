"""Images to try the loader and the step on, without first packing a whole competition."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from foldwise.core.errors import FoldwiseError, InputError, some
from foldwise.data.readers import ImageFiles
from foldwise.data.shards import ShardSet
from foldwise.data.shards.store import ShardStore
from foldwise.data.shards.writer import pack, problems_in
from foldwise.doctor.results import Finding

_IMAGES = 128


@dataclass(frozen=True)
class TrialImages:
    shards: ShardSet
    rows: np.ndarray
    """Those of `shards` to train on."""
    shard_bytes: int
    """What all of the competition's images take when packed."""
    is_whole: bool
    masks: np.ndarray | None
    """Of each row of `shards`, where the task has masks."""


def trial_images(store: ShardStore, scratch: Path) -> tuple[TrialImages | None, Finding]:
    if not store.is_packed():
        return _pack_sample(store, scratch)
    try:
        shards, train = store.ensure(), store.competition.train
    except InputError as error:
        return None, Finding.of("images", error)
    packed = f"{shards.usable.sum():,} of {len(shards):,} images are packed, as {shards.storage} shards."
    masks = store.competition.labels.masks
    images = TrialImages(shards, train[shards.usable[train]], shards.nbytes, is_whole=True, masks=masks)
    return images, Finding("images", "ok", packed)


def _pack_sample(store: ShardStore, folder: Path) -> tuple[TrialImages | None, Finding]:
    """Pack a few training images into `folder`, the way in which training would pack them all."""
    files, source = store.files, store.files.sources[0]
    if not len(present := np.flatnonzero(source.sizes >= 0)):
        return None, Finding.of("images", source.nothing_found())
    try:
        storage = store.choose_storage().storage
    except FoldwiseError:  # There is no room, which the disk check will say.
        storage = store.storages[-1]
    chosen = present[:: -(-len(present) // _IMAGES)]
    few = source.folder.take(chosen)
    shards = pack(ImageFiles([few], files.options, store.cache), folder, store.spec.stored_size, storage)
    finding = _check_images(store, list(problems_in(shards).values()), len(chosen))
    if not len(rows := np.flatnonzero(shards.usable)):
        return None, replace(finding, level="fail")
    whole_bytes = shards.nbytes * int((files.sizes >= 0).sum()) // len(rows)
    masks = store.competition.labels.take(chosen).masks
    return TrialImages(shards, rows, whole_bytes, is_whole=False, masks=masks), finding


def _check_images(store: ShardStore, unreadable: list[str], tried: int) -> Finding:
    problems, files = [], store.files
    if len(missing := store.competition.ids[files.sizes < 0]):
        problems.append(f"{len(missing):,} of {len(files):,} images are missing: {some(missing, 3)}.")
    if unreadable:
        problems.append(f"{len(unreadable)} of the {tried} images tried cannot be read: {unreadable[0]}")
    if not problems:
        return Finding(
            "images", "ok", f"All {len(files):,} images are there, and the {tried} tried can be read."
        )
    if store.skip:
        return Finding(
            "images", "warn", " ".join(problems), "They will be skipped. `make shards` lists them."
        )
    remedy = "Mend them or run `make download` again, or set task.on_missing=skip to go on without them."
    return Finding("images", "fail", " ".join(problems), remedy)
