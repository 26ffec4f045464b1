"""Where shards go and how they are stored, from the room there is."""

import tempfile
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np

from foldwise.config.images import ShardsConfig
from foldwise.core import console, host
from foldwise.core.errors import FoldwiseError
from foldwise.core.files import free_bytes
from foldwise.data.readers import ImageFiles, UnreadableImage
from foldwise.data.shards.shard_set import ALIGNMENT, Storage
from foldwise.data.shards.writer import encode

_KAGGLE_OUTPUT = Path("/kaggle/working")
_MOST_MEASURED = 32
# Raw storage is a luxury. It leaves room for checkpoints, and for an estimate that is too low.
_RAW_SHARE_OF_DISK = 0.8
_RAW_SHARE_OF_MEMORY = 0.8


class StorageChoice(NamedTuple):
    storage: Storage
    reason: str


def shards_home(options: ShardsConfig, usual: Path) -> tuple[Path, str]:
    """The folder that holds every set of shards, and why, if that is not plain."""
    if options.folder:
        return options.folder.expanduser(), ""
    if host.on_kaggle() and any(
        usual.resolve().is_relative_to(kept) for kept in (_KAGGLE_OUTPUT, Path.cwd())
    ):
        why = f"{usual} would be saved with the notebook's output, which holds only 20 GB"
        return Path(tempfile.gettempdir()) / "foldwise-shards", why
    return usual, ""


def storages(options: ShardsConfig) -> tuple[Storage, ...]:
    """Those that the config allows, the fastest first."""
    return get_args(Storage) if options.storage == "auto" else (options.storage,)


def estimate_bytes(files: ImageFiles, size: int) -> dict[Storage, int]:
    """The room that each storage would take, from images spread evenly over the range of file sizes."""
    present = np.flatnonzero(files.sizes >= 0)
    count = min(_MOST_MEASURED, -(-len(present) // 8))
    if not count:
        return {"raw": 0, "jpeg": 0}
    by_size = present[np.argsort(files.sizes[present], kind="stable")]
    with files.workers() as workers:

        def measure(row: int) -> tuple[int, int] | None:
            try:
                data, image = files.load(row, size, workers)
            except UnreadableImage:
                return None
            return image.nbytes, len(encode(data, image, files.options))

        rows = [part[len(part) // 2] for part in np.array_split(by_size, count)]
        measured = [pair for pair in workers.map(measure, rows) if pair] or [(0, 0)]
    raw, jpeg = (np.mean(measured, axis=0) + ALIGNMENT) * len(present)
    return {"raw": int(raw), "jpeg": int(jpeg)}


def choose_storage(
    options: ShardsConfig, home: Path, files: ImageFiles, size: int, written: int = 0
) -> StorageChoice:
    """`written` is the room that an unfinished attempt holds, which either choice may use."""
    needed = estimate_bytes(files, size)
    free, memory = free_bytes(home) + written, host.memory_bytes()
    raw, jpeg, disk, ram = map(console.size, (needed["raw"], needed["jpeg"], free, memory))
    storage: Storage = "jpeg"
    if options.storage != "auto":
        storage = options.storage
        why = f"shards.storage says so (about {console.size(needed[storage])})"
    elif needed["raw"] > free * _RAW_SHARE_OF_DISK:
        why = f"raw pixels would take about {raw} and {disk} is free; JPEG takes about {jpeg}"
    elif needed["raw"] > memory * _RAW_SHARE_OF_MEMORY:
        why = f"about {raw} of raw pixels would not stay cached in {ram} of memory; JPEG takes about {jpeg}"
    else:
        storage = "raw"
        why = f"it feeds fastest, and about {raw} fits the {disk} of free disk and {ram} of memory"
    if needed[storage] > free:
        smaller = "set shards.storage=jpeg" if storage == "raw" else "lower shards.size"
        raise FoldwiseError(
            f"{home}: the shards need about {console.size(needed[storage])}; the disk has {disk} free.",
            f"Free some space, point shards.folder at a larger disk, or {smaller}.",
        )
    return StorageChoice(storage, why)
