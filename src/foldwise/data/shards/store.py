"""A competition's shards: where they are, whether they are up to date, and packing them if not."""

import os
import shutil
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np

from foldwise.artifacts.origin import Digests
from foldwise.artifacts.paths import Paths
from foldwise.config.images import ShardsConfig
from foldwise.config.input import InputSpec
from foldwise.core import console, host, notebook_disks
from foldwise.core.errors import FoldwiseError, InputError
from foldwise.core.files import free_bytes, locked
from foldwise.core.records import Record, key_of
from foldwise.data.competition import Competition
from foldwise.data.readers import ImageFiles, UnreadableImage
from foldwise.data.shards.shard_set import ALIGNMENT, ShardSet, Storage
from foldwise.data.shards.writer import encode, find_index, is_intact, pack, problems_in
from foldwise.data.storage import Root, close_archives

_IMAGES = "images.json"
_MOST_MEASURED = 32
# Raw storage is a luxury. It leaves room for checkpoints, and for an estimate that is too low.
_RAW_SHARE_OF_DISK = 0.8
_RAW_SHARE_OF_MEMORY = 0.8


class StorageChoice(NamedTuple):
    storage: Storage
    reason: str


class PackedImages(Record):
    """images.json: the digests of the images, for when only the shards are left."""

    digests: Digests


class ShardStore:
    def __init__(
        self, competition: Competition, spec: InputSpec, options: ShardsConfig, paths: Paths, *, skip: bool
    ) -> None:
        """With `skip`, a missing or unreadable image is listed and left out. Otherwise it is refused."""
        self.competition, self.spec, self.skip, self.cache = competition, spec, skip, paths.cache
        self.home, self._why_there = _home(options, paths.shards)
        self.storages: tuple[Storage, ...] = (
            get_args(Storage) if options.storage == "auto" else (options.storage,)
        )
        """Those that the config allows, the fastest first."""
        self._is_deep = spec.options.stored.dtype != "uint8"
        if self._is_deep or spec.resize == "tile":  # A tile must not cost the decoding of a slide.
            self.storages = ("raw",)

    @cached_property
    def files(self) -> ImageFiles:
        return ImageFiles(self.competition.folders, self.spec.options, self.cache)

    def ensure(self) -> ShardSet:
        """The shards, with whatever is missing, stale or damaged packed first."""
        with locked(self._folder):
            packed = self._without_images() or self._pack()
            self._report_problems(packed)
        if all(filled := packed.index.filled):
            console.warn(
                f"{filled[0]:,} NaN or infinite values, in {filled[1]:,} images, are filled with the lowest "
                "finite value of their channel, or for +inf the highest."
            )
        close_archives()
        return packed

    def is_packed(self) -> bool:
        files = self.files if self._has_images else None
        return any(is_intact(self._folder / storage, files) for storage in self.storages)

    def fingerprint(self) -> str | None:
        """The shards' key, without packing them: the same from a zip, a folder or Kaggle's mount."""
        if self._has_images:
            return key_of([folder.ids for folder in self.competition.folders], self.files.digests)
        packed = self._without_images()
        return packed.key if packed else None

    def format1_fingerprint(self) -> str | None:
        """What format 1 knew images by: their sizes."""
        if self._has_images:
            return key_of([s.folder.ids for s in self.files.sources if len(s.sizes)], self.files.sizes)
        return self.fingerprint()

    def digests(self) -> np.ndarray:
        """Of each row's image, without packing it."""
        packed = self._without_images()
        record = PackedImages.find(packed.folder / _IMAGES) if packed else None
        return record.digests if record else self.files.digests

    def choose_storage(self, written: int = 0) -> StorageChoice:
        """`written` is the room that an unfinished attempt holds, which either choice may use."""
        needed = _estimate_bytes(self.files, self.spec.stored_size)
        free, memory = free_bytes(self.home) + written, host.memory_bytes()
        raw, jpeg, disk, ram = map(console.size, (needed["raw"], needed["jpeg"], free, memory))
        as_jpeg = f"JPEG takes about {jpeg}"
        storage: Storage = "jpeg"
        if len(self.storages) == 1:
            storage = self.storages[0]
            cause = "JPEG holds only 8 bits" if self._is_deep else "shards.storage says so"
            cause = "tiles are cut from them" if self.spec.resize == "tile" else cause
            why = f"{cause} (about {console.size(needed[storage])})"
        elif needed["raw"] > free * _RAW_SHARE_OF_DISK:
            why = f"raw pixels would take about {raw} and {disk} is free; {as_jpeg}"
        elif needed["raw"] > memory * _RAW_SHARE_OF_MEMORY:
            why = f"about {raw} of raw pixels would not stay cached in {ram} of memory; {as_jpeg}"
        else:
            storage = "raw"
            why = f"it feeds fastest, and about {raw} fits the {disk} of free disk and {ram} of memory"
        if needed[storage] > free:
            can_compress = storage == "raw" and not self._is_deep and self.spec.resize != "tile"
            smaller = "set shards.storage=jpeg" if can_compress else "lower shards.size"
            raise FoldwiseError(
                f"{self.home}: the shards need about {console.size(needed[storage])}; "
                f"the disk has {disk} free.",
                f"Free some space, point shards.folder at a larger disk, or {smaller}.",
            )
        return StorageChoice(storage, why)

    @property
    def _has_images(self) -> bool:
        return bool((self.files.sizes >= 0).any())

    @cached_property
    def _folder(self) -> Path:
        """Its name leaves out the files' content, so that mending one image repacks one shard, in place."""
        places = [(Root(folder.root).show(folder.path), folder.ids) for folder in self.competition.folders]
        size, options = self.spec.stored_size, self.spec.options
        others = options.model_dump(exclude={"max_pixels", "windows", "scale"}, exclude_defaults=True)
        return self.home / f"{size}px-{key_of(places, size, options.windows, *filter(None, [others]))}"

    def _without_images(self) -> ShardSet | None:
        """Sound shards outlive the images, which may be deleted to make room."""
        folders = [] if self._has_images else [self._folder / storage for storage in self.storages]
        return next((ShardSet(folder) for folder in folders if is_intact(folder, None)), None)

    def _pack(self) -> ShardSet:
        self._check_missing()
        self._link_same_set()
        finished = [storage for storage in self.storages if find_index(self._folder / storage)]
        storage, started = finished[0] if finished else self._start_afresh(), time.monotonic()
        key, index = self.fingerprint() or "", find_index(self._folder / storage)
        packed = pack(self.files, self._folder / storage, self.spec.stored_size, storage, key)
        if not index or index.key != key or not (packed.folder / _IMAGES).is_file():
            PackedImages(digests=self.files.digests).save(packed.folder / _IMAGES)
        if not finished:
            console.say(f"Packed in {console.duration(time.monotonic() - started)}.")
        return packed

    def _link_same_set(self) -> None:
        """Take over the shards of the same images at another place. No shard is ever changed in place."""
        if any((self._folder / storage).exists() for storage in self.storages):
            return
        size = self.spec.stored_size
        for found in (path for storage in self.storages for path in self.home.glob(f"{size}px-*/{storage}")):
            if (
                (index := find_index(found))
                and index.key == self.fingerprint()
                and is_intact(found, self.files)
            ):
                with suppress(OSError):  # Where there are no hard links, they are packed again.
                    hidden = shutil.ignore_patterns(".*")
                    shutil.copytree(found, self._folder / found.name, copy_function=os.link, ignore=hidden)
                return

    def _start_afresh(self) -> Storage:
        begun = [path for storage in self.storages for path in (self._folder / storage).glob("*")]
        storage, reason = self.choose_storage(sum(path.stat().st_size for path in begun))
        for other in set(self.storages) - {storage}:
            shutil.rmtree(self._folder / other, ignore_errors=True)
        console.say(f"Packing {len(self.files):,} images as {storage} shards: {reason}.")
        if self._why_there:
            console.say(f"They go to {self._folder}: {self._why_there}.")
        return storage

    def _check_missing(self) -> None:
        """Stop before the long work if the config looks wrong. A few missing files wait for the rest."""
        files = self.files
        for source in files.sources[:1] if self.skip else files.sources:
            # One absent image alone in its folder is a missing file, and not a wrong folder.
            if (source.sizes < 0).all() and len(source.sizes) > (1 if self._has_images else 0):
                raise source.nothing_found()
        missing = np.flatnonzero(files.sizes < 0).tolist()
        if self.skip or not missing:
            return
        if len(missing) > len(files) / 2:
            places = zip(missing, map(files.locate, missing), strict=True)
            raise self._refusal({row: source.why_missing(position) for row, (source, position) in places})
        console.warn(
            f"{len(missing):,} of {len(files):,} images are missing. Packing the rest, to find every bad one."
        )

    def _report_problems(self, packed: ShardSet) -> None:
        if not (problems := problems_in(packed)):
            (self._folder / "bad_images.csv").unlink(missing_ok=True)
            return
        if not self.skip:
            raise self._refusal(problems)
        listed = self._listed(problems)
        if not packed.usable[self.competition.train].any():
            raise InputError(f"No training image can be used:\n{listed}", "Mend or download them again.")
        tests = int((~packed.usable[self.competition.test]).sum())
        fate = f" The test rows among them ({tests:,}) still get a prediction, which is a guess."
        share = f"{len(problems):,} of {len(self.files):,} images"
        console.warn(f"Skipping {share} (task.on_missing=skip).{fate * bool(tests)}\n{listed}")

    def _refusal(self, problems: dict[int, str]) -> InputError:
        return InputError(
            f"{len(problems):,} of {len(self.files):,} images cannot be used:\n{self._listed(problems)}",
            "Mend them or run `make download` again, or set task.on_missing=skip to go on without them.",
        )

    def _listed(self, problems: dict[int, str]) -> str:
        return self.files.list_problems(problems, self._folder / "bad_images.csv")


def _home(options: ShardsConfig, usual: Path) -> tuple[Path, str]:
    """The folder that holds every set of shards, and why, if that is not plain."""
    if options.folder:
        return options.folder.expanduser(), ""
    if host.on_kaggle() and any(
        usual.resolve().is_relative_to(kept) for kept in (notebook_disks.OUTPUT, Path.cwd())
    ):
        why = f"{usual} would be saved with the notebook's output, which holds only 20 GB"
        return notebook_disks.largest_scratch() / "foldwise-shards", why
    return usual, ""


def _estimate_bytes(files: ImageFiles, size: int) -> dict[Storage, int]:
    """The room that each storage would take, from images spread evenly over the range of file sizes."""
    present = np.flatnonzero(files.sizes >= 0)
    count = min(_MOST_MEASURED, -(-len(present) // 8))
    if not count:
        return {"raw": 0, "jpeg": 0}
    by_size = present[np.argsort(files.sizes[present], kind="stable")]
    rows = [part[len(part) // 2] for part in np.array_split(by_size, count)]

    def measure(data: bytes, image: np.ndarray) -> tuple[int, int]:
        is_deep = image.dtype != np.uint8
        return image.nbytes, image.nbytes if is_deep else len(encode(data, image, files.options))

    pairs = files.map(measure, rows, size)
    measured = [pair for pair in pairs if not isinstance(pair, UnreadableImage)] or [(0, 0)]
    raw, jpeg = (np.mean(measured, axis=0) + ALIGNMENT) * len(present)
    return {"raw": int(raw), "jpeg": int(jpeg)}
