"""Images to try the loader and the step on, without first packing a whole competition."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from foldwise.config import Config
from foldwise.core.errors import FoldwiseError, some
from foldwise.data.competition import Competition
from foldwise.data.readers import ImageFiles
from foldwise.data.shards import ShardSet, stored_size
from foldwise.data.shards.plan import choose_storage, storages
from foldwise.data.shards.writer import pack, problems_in
from foldwise.doctor.finding import Finding

_IMAGES = 128


@dataclass(frozen=True)
class TrialImages:
    shards: ShardSet
    rows: np.ndarray
    """Those of `shards` to train on."""
    shard_bytes: int
    """What all of the competition's images take when packed."""
    is_whole: bool

    @classmethod
    def of_packed(cls, shards: ShardSet, competition: Competition) -> "TrialImages":
        return cls(shards, competition.train[shards.usable[competition.train]], shards.nbytes, True)


def pack_sample(config: Config, competition: Competition, folder: Path) -> tuple[TrialImages | None, Finding]:
    """Pack a few training images into `folder`, the way in which training would pack them all."""
    cache = config.paths.data / "cache"
    files = ImageFiles(competition.folders, config.task.images, cache)
    source = files.sources[0]
    if not len(present := np.flatnonzero(source.sizes >= 0)):
        return None, Finding.of("images", source.nothing_found())
    try:
        storage = choose_storage(config, files).storage
    except FoldwiseError:  # There is no room, which the disk check will say.
        storage = storages(config)[-1]
    chosen = present[:: -(-len(present) // _IMAGES)]
    few = replace(source.folder, ids=source.folder.ids[chosen], lines=source.folder.lines[chosen])
    shards = pack(ImageFiles([few], config.task.images, cache), folder, stored_size(config), storage)
    finding = _check_images(config, competition, files, list(problems_in(shards).values()), len(chosen))
    if not len(rows := np.flatnonzero(shards.usable)):
        return None, replace(finding, level="fail")
    return TrialImages(
        shards, rows, shards.nbytes * int((files.sizes >= 0).sum()) // len(rows), False
    ), finding


def _check_images(
    config: Config, competition: Competition, files: ImageFiles, unreadable: list[str], tried: int
) -> Finding:
    problems = []
    if len(missing := competition.ids[files.sizes < 0]):
        problems.append(f"{len(missing):,} of {len(files):,} images are missing: {some(missing, 3)}.")
    if unreadable:
        problems.append(f"{len(unreadable)} of the {tried} images tried cannot be read: {unreadable[0]}")
    if not problems:
        return Finding(
            "images", "ok", f"All {len(files):,} images are there, and the {tried} tried can be read."
        )
    if config.task.on_missing == "skip":
        return Finding(
            "images", "warn", " ".join(problems), "They will be skipped. `make shards` lists them."
        )
    remedy = "Mend them or run `make download` again, or set task.on_missing=skip to go on without them."
    return Finding("images", "fail", " ".join(problems), remedy)
