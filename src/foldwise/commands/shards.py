"""Decode every image once, and pack them for all folds and core counts."""

import shutil
import time
from pathlib import Path
from typing import Any

import numpy as np

from foldwise.commands.folds import prepare
from foldwise.config import Config
from foldwise.core import console
from foldwise.core.errors import InputError
from foldwise.core.files import locked
from foldwise.core.records import key_of
from foldwise.data.competition import Competition
from foldwise.data.order import core_share, epoch_order
from foldwise.data.readers import ImageFiles
from foldwise.data.shards import ShardSet, stored_size
from foldwise.data.shards.format import Storage
from foldwise.data.shards.plan import choose_storage, shards_home, storages
from foldwise.data.shards.writer import find_index, is_intact, pack, problems_in
from foldwise.data.storage import Root, close_archives
from foldwise.device.plan import check_batch

_TPU_CORES = 8


def shards(config: Config) -> dict[str, Any]:
    competition, folds = prepare(config)
    cores = _cores_sharing_a_batch(config)
    packed = ensure_shards(config, competition)
    console.say(
        f"{packed.usable.sum():,} images are packed in {packed.folder}: {console.size(packed.nbytes)}, "
        f"{packed.storage}, with the shorter side at most {packed.size} px."
    )
    train = folds.split(0).train
    return {
        "path": str(packed.folder),
        "images": int(packed.usable.sum()),
        "skipped": competition.ids[~packed.usable].tolist(),
        "storage": packed.storage,
        "size": packed.size,
        "bytes": packed.nbytes,
        "cores": _show_shares(config, packed, train[packed.usable[train]], cores),
    }


def ensure_shards(config: Config, competition: Competition) -> ShardSet:
    """The competition's shards, with whatever is missing, stale or damaged packed first."""
    files = _files(config, competition)
    home = _home(config, competition)
    with locked(home):
        packed = _without_images(config, home, files) or _pack(config, home, files)
        _report_problems(config, competition, files, packed)
    close_archives()
    return packed


def is_packed(config: Config, competition: Competition) -> bool:
    files = _files(config, competition)
    home = _home(config, competition)
    return any(
        is_intact(home / storage, files if _has_images(files) else None) for storage in storages(config)
    )


def fingerprint(config: Config, competition: Competition) -> str | None:
    """The shards' key, without packing them: the same from a zip, a folder or Kaggle's mount."""
    files = _files(config, competition)
    if _has_images(files):
        return _fingerprint(files)
    packed = _without_images(config, _home(config, competition), files)
    return packed.key if packed else None


def _files(config: Config, competition: Competition) -> ImageFiles:
    return ImageFiles(competition.folders, config.task.images, config.paths.data / "cache")


def _has_images(files: ImageFiles) -> bool:
    return bool((files.sizes >= 0).any())


def _fingerprint(files: ImageFiles) -> str:
    ids = [source.folder.ids for source in files.sources if len(source.sizes)]
    return key_of(ids, files.sizes)


def _home(config: Config, competition: Competition) -> Path:
    """Its name leaves out the files' content, so that mending one image repacks one shard, in place."""
    places = [(Root(folder.root).show(folder.path), folder.ids) for folder in competition.folders]
    size = stored_size(config)
    return shards_home(config)[0] / f"{size}px-{key_of(places, size, config.task.images.windows)}"


def _without_images(config: Config, home: Path, files: ImageFiles) -> ShardSet | None:
    """Sound shards outlive the images, which may be deleted to make room."""
    if _has_images(files):
        return None
    return next((ShardSet(home / name) for name in storages(config) if is_intact(home / name, None)), None)


def _pack(config: Config, home: Path, files: ImageFiles) -> ShardSet:
    _check_missing(config, home, files)
    size, key = stored_size(config), _fingerprint(files)
    if finished := [storage for storage in storages(config) if find_index(home / storage)]:
        return pack(files, home / finished[0], size, finished[0], key)
    storage, started = _plan(config, home, files), time.monotonic()
    packed = pack(files, home / storage, size, storage, key)
    console.say(f"Packed in {console.duration(time.monotonic() - started)}.")
    return packed


def _plan(config: Config, home: Path, files: ImageFiles) -> Storage:
    written = sum(path.stat().st_size for storage in storages(config) for path in (home / storage).glob("*"))
    storage, reason = choose_storage(config, files, written)
    for other in set(storages(config)) - {storage}:
        shutil.rmtree(home / other, ignore_errors=True)
    console.say(f"Packing {len(files):,} images as {storage} shards: {reason}.")
    if why := shards_home(config)[1]:
        console.say(f"They go to {home}: {why}.")
    return storage


def _check_missing(config: Config, home: Path, files: ImageFiles) -> None:
    """Stop before the long work if the config looks wrong. A few missing files wait for the corrupt ones."""
    strict = config.task.on_missing == "error"
    for source in files.sources if strict else files.sources[:1]:
        if (
            len(source.sizes)
            and (source.sizes < 0).all()
            and (len(source.sizes) > 1 or not _has_images(files))
        ):
            raise source.nothing_found()
    missing = np.flatnonzero(files.sizes < 0).tolist()
    if not strict or not missing:
        return
    if len(missing) > len(files) / 2:
        why = {
            row: source.why_missing(position) for row in missing for source, position in [files.locate(row)]
        }
        raise _refusal(files, why, home)
    console.warn(
        f"{len(missing):,} of {len(files):,} images are missing. Packing the rest, to find every bad one."
    )


def _report_problems(config: Config, competition: Competition, files: ImageFiles, packed: ShardSet) -> None:
    home = packed.folder.parent
    if not (problems := problems_in(packed)):
        (home / "bad_images.csv").unlink(missing_ok=True)
        return
    if config.task.on_missing == "error":
        raise _refusal(files, problems, home)
    listed = files.list_problems(problems, home / "bad_images.csv")
    if not packed.usable[competition.train].any():
        raise InputError(f"No training image can be used:\n{listed}", "Mend or download them again.")
    tests = int((~packed.usable[competition.test]).sum())
    fate = f" The test rows among them ({tests:,}) still get a prediction, which is a guess." if tests else ""
    console.warn(
        f"Skipping {len(problems):,} of {len(files):,} images (task.on_missing=skip).{fate}\n{listed}"
    )


def _refusal(files: ImageFiles, problems: dict[int, str], home: Path) -> InputError:
    listed = files.list_problems(problems, home / "bad_images.csv")
    return InputError(
        f"{len(problems):,} of {len(files):,} images cannot be used:\n{listed}",
        "Mend them or run `make download` again, or set task.on_missing=skip to go on without them.",
    )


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
