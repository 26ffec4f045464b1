"""Find the competition's files, and fetch them from Kaggle if they are not here."""

import os
import re
from pathlib import Path
from typing import Any

from foldwise.config import Config
from foldwise.core import console
from foldwise.core.errors import InputError
from foldwise.core.files import free_bytes, locked
from foldwise.core.host import on_kaggle
from foldwise.core.records import Record
from foldwise.kaggle import archive
from foldwise.kaggle.credentials import HOW_TO_SIGN_IN, find_credentials
from foldwise.kaggle.mounts import competition_mount
from foldwise.kaggle.retry import Damaged

_DEMO = "To try foldwise with no account and no data, run `make demo`."


class DownloadRecord(Record):
    """data/raw/SLUG.json. A folder with no record was filled by its owner, and is used as it is."""

    unpacked: tuple[str, ...] = ()
    """The paths that are whole in data/raw/SLUG/."""
    files: int = 0
    in_archive: bool = False
    """There was no room to unpack, so the zip itself is read."""


def download(config: Config) -> dict[str, Any]:
    root = _given_root(config)
    if root is None:
        raw = _Raw(config)
        root = None if raw.lost_files() else raw.ready()
        if root is None:
            return {"root": raw.obtain(), "changed": True}
    console.say(f"The data is in {root}. There is nothing to download.")
    return {"root": root, "changed": False}


def locate(config: Config) -> str:
    """The folder, zip file or URL that holds the competition."""
    return _given_root(config) or (raw := _Raw(config)).ready() or raw.obtain()


def locate_sample(config: Config) -> str:
    """A root with at least the sample submission, for someone who trains on Kaggle and has no data here."""
    if root := _given_root(config) or _Raw(config).ready():
        return root
    from foldwise.kaggle.client import Kaggle
    from foldwise.kaggle.competitions import fetch_file

    slug, name = competition_slug(config), config.task.sample_submission or "sample_submission.csv"
    folder = config.paths.data / "raw" / f"{slug}.sample"
    with locked(folder):
        if not (folder / name).is_file():
            fetch_file(Kaggle(config.kaggle.timeout_seconds), slug, name, folder / name)
    return str(folder)


def raw_folder(config: Config) -> Path:
    return config.paths.data / "raw" / competition_slug(config)


def competition_slug(config: Config) -> str:
    if not config.task.competition:
        raise InputError(
            "task.competition is not set, so there is no Kaggle competition to talk to.",
            "Set it to the last part of the competition's address: kaggle.com/competitions/SLUG.",
        )
    address = re.fullmatch(
        r"(?:.*kaggle\.com/(?:c|competitions)/)?(\w[\w-]*)((?:/|\?).*)?", config.task.competition
    )
    if not address or (address[2] and "kaggle.com/" not in address[0]):
        raise InputError(
            f'task.competition: "{config.task.competition}" is not a slug.',
            "Give the last part of the competition's address (kaggle.com/competitions/SLUG), "
            "or put a folder in task.root.",
        )
    return address[1]


def _given_root(config: Config) -> str | None:
    if root := config.task.root:
        if "://" in root:
            return root
        if not (path := Path(root).expanduser()).exists():
            raise InputError(
                f"task.root: there is no {path} (from {Path.cwd()}).",
                f"Point it at the competition's folder or zip, or replace it with task.competition.\n{_DEMO}",
            )
        return str(path)
    if not config.task.competition:
        raise InputError(
            "The config does not say where the data is.",
            f"Set task.root to its folder, or task.competition to its Kaggle slug. {_DEMO}",
        )
    slug = competition_slug(config)
    if mount := competition_mount(slug):
        return str(mount)
    if on_kaggle() and not _Raw(config).ready():
        raise InputError(
            f"{slug} is not attached to this notebook.", "Choose Add Input, find the competition, and add it."
        )
    return None


class _Raw:
    """A competition's place under data/raw/."""

    def __init__(self, config: Config) -> None:
        self.slug = competition_slug(config)
        self.folder = raw_folder(config)
        self.zip = self.folder.with_name(f"{self.slug}.zip")
        self._record = self.folder.with_name(f"{self.slug}.json")
        self._wanted = _wanted_paths(config)
        self._timeout = config.kaggle.timeout_seconds

    def ready(self) -> str | None:
        record = DownloadRecord.find(self._record)
        if record and record.in_archive:
            return str(self.zip) if self.zip.is_file() else None
        if not self.folder.is_dir() or not any(self.folder.iterdir()):
            return None
        whole = record is None or all(archive.covers(record.unpacked, path) for path in self._wanted)
        return str(self.folder) if whole else None

    def lost_files(self) -> bool:
        record = DownloadRecord.find(self._record)
        return record is not None and self._count_files() < record.files

    def obtain(self) -> str:
        if not self.zip.is_file():
            self._require_key(f"The data of {self.slug} is not in {self.folder}")
        with locked(self.folder.parent):
            if not self._zip_is_sound():
                self._fetch()
            return self._unpack()

    def _zip_is_sound(self) -> bool:
        if not self.zip.is_file():
            return False
        try:
            archive.verify(self.zip)
        except Damaged as damage:
            console.warn(f"{self.zip}: {damage.problem}")
            self._require_key(f"{self.zip} is damaged")
            return False
        return True

    def _fetch(self) -> None:
        from foldwise.kaggle.client import Kaggle
        from foldwise.kaggle.competitions import fetch_archive

        console.say(f"Downloading {self.slug} to {self.zip}.")
        fetch_archive(Kaggle(self._timeout), self.slug, self.zip)

    def _unpack(self) -> str:
        known = DownloadRecord.find(self._record)
        kept = known.unpacked if known and self.folder.is_dir() and not self.lost_files() else ()
        members = archive.missing_members(self.zip, self.folder, self._wanted)
        needed = sum(member.file_size for member in members)
        # Shards and checkpoints come next, so a disk that unpacking would fill has no room either.
        if 1.1 * needed > free_bytes(self.folder):
            DownloadRecord(in_archive=True).save(self._record)
            console.say(f"There is no room to unpack {console.size(needed)}, so {self.zip} is read in place.")
            return str(self.zip)
        DownloadRecord(unpacked=kept).save(self._record)
        archive.unpack(self.zip, members, self.folder)
        DownloadRecord(unpacked=tuple(sorted({*kept, *self._wanted})), files=self._count_files()).save(
            self._record
        )
        console.say(
            f"Unpacked {len(members):,} files ({console.size(needed)}) into {self.folder}. "
            f"{self.zip.name} is kept for configs that need its other files; you may delete it."
        )
        return str(self.folder)

    def _count_files(self) -> int:
        return sum(len(names) for _, _, names in os.walk(self.folder))

    def _require_key(self, situation: str) -> None:
        if not find_credentials():
            raise InputError(
                f"{situation}, and there is no Kaggle API key to download it with.",
                f"{HOW_TO_SIGN_IN}\n"
                f"Then accept the rules at https://www.kaggle.com/competitions/{self.slug}/rules and run "
                f"`make download`. If you have the files, set task.root to their folder or zip.\n{_DEMO}",
            )


def _wanted_paths(config: Config) -> list[str]:
    """Image folders that are left to be inferred could be anywhere, so they call for everything."""
    task = config.task
    images = [
        task.train_images,
        task.test_images,
        *(extra.root or extra.train_images for extra in task.extra),
    ]
    if not all(images):
        return ["."]
    tables = [task.train, task.test, task.sample_submission, *task.duplicates, *(e.train for e in task.extra)]
    return sorted({path for path in (*images, *tables) if path})
