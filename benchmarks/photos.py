"""The photos that the feed's rows use, and foldwise set up on them."""

from pathlib import Path

import numpy as np

from benchmarks.harness import Bench, Skip
from foldwise.config import Config, load_config
from foldwise.config.images import ImageOptions
from foldwise.data.augment import Pipeline
from foldwise.data.loader import Loader
from foldwise.data.readers import ImageFiles, ImageFolder
from foldwise.data.shards import ShardSet
from foldwise.data.shards.shard_set import Storage
from foldwise.data.shards.writer import pack

SIZE = 512
BATCH = 32


def photo_files(bench: Bench) -> list[Path]:
    """Enough that their pixels do not fit in the processor's caches."""
    files = sorted(
        path for path in bench.need(bench.photos).iterdir() if path.suffix.lower() in (".jpg", ".jpeg")
    )
    if not files:
        raise Skip(f"{bench.photos} holds no JPEG file")
    return files[: 8 if bench.quick else 512]


def cassava(*overrides: str) -> Config:
    """The shipped config, so that the augmentation measured is the one that users get."""
    return load_config("cassava", [f"train.image_size={SIZE}", f"train.batch_size={BATCH}", *overrides])


def packed(bench: Bench, storage: Storage = "raw", config: Config | None = None) -> ShardSet:
    ids = np.array([file.name for file in photo_files(bench)])
    root = bench.photos
    folder = ImageFolder(str(root.parent), root.name, ids, "the photos", np.arange(len(ids)), "--photos")
    return pack(
        ImageFiles([folder], ImageOptions()),
        bench.scratch / storage,
        (config or cassava()).recipe.input.stored_size,
        storage,
    )


def loader_for(shards: ShardSet, config: Config, *, effects_on_device: bool = True) -> Loader:
    pipeline = Pipeline(config.augment, config.recipe.input)
    return Loader(
        shards, pipeline, config.train.batch_size, config.loader, effects_on_device=effects_on_device
    )
