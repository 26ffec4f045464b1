"""Decode every image once, and pack them for all folds and core counts."""

from typing import Any

import numpy as np

from foldwise.config import Config
from foldwise.core import console
from foldwise.data.batch import core_share, epoch_order
from foldwise.data.shards import ShardSet
from foldwise.device.plan import check_batch
from foldwise.session import Session

_TPU_CORES = 8


def shards(config: Config) -> dict[str, Any]:
    session = Session(config)
    train, cores, packed = session.folds.split(0).train, _cores_sharing_a_batch(config), session.shards
    console.say(
        f"{packed.usable.sum():,} images are packed in {packed.folder}: {console.size(packed.nbytes)}, "
        f"{packed.storage}, with the shorter side at most {packed.size} px."
    )
    return {
        "path": str(packed.folder),
        "images": int(packed.usable.sum()),
        "skipped": session.competition.ids[~packed.usable].tolist(),
        "filled": packed.index.filled[0],
        "storage": packed.storage,
        "size": packed.size,
        "bytes": packed.nbytes,
        "cores": _show_shares(config, packed, train[packed.usable[train]], cores),
    }


def _cores_sharing_a_batch(config: Config) -> int:
    if config.device.mode == "folds":
        return 1
    batch, cores = config.train.batch_size, config.device.cores
    if cores == "auto":
        return _TPU_CORES if batch % _TPU_CORES == 0 else 1
    check_batch(batch, cores)
    return cores


def _show_shares(config: Config, packed: ShardSet, rows: np.ndarray, cores: int) -> list[dict[str, int]]:
    """What each core reads in the first epoch of fold 0. Later epochs deal the rows anew."""
    order, mask = epoch_order(rows, config.train.batch_size, (config.train.seeds[0], 0, 0))
    shares = []
    for core in range(cores):
        own = core_share(order, core, cores)[core_share(mask, core, cores)]
        size = sum(map(packed.stored_bytes, own))
        shares.append({"core": core, "images": len(own), "steps": len(order), "bytes": size})
    each = config.train.batch_size // cores
    console.say(
        f"In an epoch of fold 0 on {cores} core{'s' * (cores > 1)}, at {each} images a core and step:"
    )
    console.table(
        ("core", "images", "steps", "reads"),
        [(s["core"], f"{s['images']:,}", f"{s['steps']:,}", console.size(s["bytes"])) for s in shares],
    )
    return shares
