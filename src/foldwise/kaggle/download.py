"""Find the competition's files, and fetch them from Kaggle if they are not here."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from foldwise.artifacts.paths import Paths
from foldwise.config.task import TaskConfig
from foldwise.core import console
from foldwise.core.errors import Damaged, InputError
from foldwise.core.files import free_bytes, locked
from foldwise.core.host import on_kaggle
from foldwise.core.records import Record
from foldwise.kaggle import archive
from foldwise.kaggle.credentials import HOW_TO_SIGN_IN, find_credentials
from foldwise.kaggle.mounts import competition_mount

_DEMO = "To try foldwise with no account and no data, run `make demo`."


class DownloadRecord(Record):
    """data/raw/SLUG.json. A folder with no record was filled by its owner, and is used as it is."""

    unpacked: tuple[str, ...] = ()
    """The paths that are whole in data/raw/SLUG/."""
    files: int = 0
    in_archive: bool = False
    """There was no room to unpack, so the zip itself is read."""


def competition_slug(task: TaskConfig) -> str:
    if not task.competition:
        raise InputError(
            "task.competition is not set, so there is no Kaggle competition to talk to.",
            "Set it to the last part of the competition's address: kaggle.com/competitions/SLUG.",
        )
    address = re.fullmatch(r"(?:.*kaggle\.com/(?:c|competitions)/)?(\w[\w-]*)((?:/|\?).*)?", task.competition)
    if not address or (address[2] and "kaggle.com/" not in address[0]):
        raise InputError(
            f'task.competition: "{task.competition}" is not a slug.',
            "Give the last part of the competition's address (kaggle.com/competitions/SLUG), "
            "or put a folder in task.root.",
        )
    return address[1]


class DataSource:
    """Where the competition is: in task.root, on Kaggle's mount, or downloaded to data/raw/."""

    def __init__(self, task: TaskConfig, paths: Paths, timeout: float) -> None:
        self._task, self._paths, self._timeout = task, paths, timeout
        self._wanted = _wanted_paths(task)

    def locate(self) -> str:
        """The folder, zip file or URL that holds the competition."""
        return self._given_root() or self._ready() or self._obtain()

    def download(self) -> tuple[str, bool]:
        """Like `locate`, but files that were lost are unpacked again. Also says whether anything changed."""
        root = self._given_root() or (None if self._lost_files() else self._ready())
        return (root, False) if root else (self._obtain(), True)

    def at_hand(self) -> str | None:
        """Like `locate`, but None where the files would have to be fetched or are only on Kaggle."""
        try:
            return self._given_root() or self._ready()
        except InputError:
            return None

    def locate_sample(self) -> str:
        """A root with at least the tables that check a submission, for someone who trains on Kaggle."""
        if root := self._given_root() or self._ready():
            return root
        from foldwise.kaggle.client import Kaggle
        from foldwise.kaggle.competitions import fetch_file

        names = self._task.sample_submission or "sample_submission.csv", self._task.test
        with locked(folder := self._paths.raw(f"{self._slug}.sample")):
            for name in names:
                if name and not (folder / name).is_file():
                    fetch_file(Kaggle(self._timeout), self._slug, name, folder)
        return str(folder)

    @property
    def _slug(self) -> str:
        return competition_slug(self._task)

    @property
    def _folder(self) -> Path:
        return self._paths.raw(self._slug)

    @property
    def _zip(self) -> Path:
        return self._paths.raw(f"{self._slug}.zip")

    @property
    def _record(self) -> Path:
        return self._paths.raw(f"{self._slug}.json")

    def _given_root(self) -> str | None:
        if root := self._task.root:
            if "://" in root:
                return root
            if not (path := Path(root).expanduser()).exists():
                raise InputError(
                    f"task.root: there is no {path} (from {Path.cwd()}).",
                    "Point it at the competition's folder or zip, or replace it with task.competition.\n"
                    + _DEMO,
                )
            return str(path)
        if not self._task.competition:
            raise InputError(
                "The config does not say where the data is.",
                f"Set task.root to its folder, or task.competition to its Kaggle slug. {_DEMO}",
            )
        if mount := competition_mount(self._slug):
            return str(mount)
        if on_kaggle() and not self._ready():
            raise InputError(
                f"{self._slug} is not attached to this notebook.",
                "Choose Add Input, find the competition, and add it.",
            )
        return None

    def _ready(self) -> str | None:
        record = DownloadRecord.find(self._record)
        if record and record.in_archive:
            return str(self._zip) if self._zip.is_file() else None
        if not self._folder.is_dir() or not any(self._folder.iterdir()):
            return None
        whole = record is None or all(archive.covers(record.unpacked, path) for path in self._wanted)
        return str(self._folder) if whole else None

    def _lost_files(self) -> bool:
        record = DownloadRecord.find(self._record)
        return record is not None and self._count_files() < record.files

    def _obtain(self) -> str:
        if not self._zip.is_file():
            self._require_key(f"The data of {self._slug} is not in {self._folder}")
        with locked(self._folder.parent):
            return self._unpack() if self._zip_is_sound() else self._fetch()

    def _zip_is_sound(self) -> bool:
        if not self._zip.is_file():
            return False
        try:
            archive.verify(self._zip)
        except Damaged as damage:
            console.warn(f"{self._zip}: {damage.problem}")
            self._require_key(f"{self._zip} is damaged")
            return False
        return True

    def _fetch(self) -> str:
        from foldwise.kaggle.client import Kaggle
        from foldwise.kaggle.competitions import fetch_archive, fetch_each

        console.say(f"Downloading {self._slug} to {self._zip.parent}.")
        if fetch_archive(kaggle := Kaggle(self._timeout), self._slug, self._zip):
            return self._unpack()
        with self._filling():
            fetch_each(kaggle, self._slug, self._wanted, self._folder)
        return str(self._folder)

    @contextmanager
    def _filling(self) -> Iterator[None]:
        """The record says that the wanted paths are whole only once the block has ended."""
        known = DownloadRecord.find(self._record)
        kept = known.unpacked if known and self._folder.is_dir() and not self._lost_files() else ()
        DownloadRecord(unpacked=kept).save(self._record)
        yield
        whole = tuple(sorted({*kept, *self._wanted}))
        DownloadRecord(unpacked=whole, files=self._count_files()).save(self._record)

    def _unpack(self) -> str:
        members = archive.missing_members(self._zip, self._folder, self._wanted)
        needed = sum(member.file_size for member in members)
        # Shards and checkpoints come next, so a disk that unpacking would fill has no room either.
        if 1.1 * needed > free_bytes(self._folder):
            DownloadRecord(in_archive=True).save(self._record)
            console.say(
                f"There is no room to unpack {console.size(needed)}, so {self._zip} is read in place."
            )
            return str(self._zip)
        with self._filling():
            archive.unpack(self._zip, members, self._folder)
        console.say(
            f"Unpacked {len(members):,} files ({console.size(needed)}) into {self._folder}. "
            f"{self._zip.name} is kept for configs that need its other files; you may delete it."
        )
        return str(self._folder)

    def _count_files(self) -> int:
        return sum(len(names) for _, _, names in os.walk(self._folder))

    def _require_key(self, situation: str) -> None:
        if not find_credentials():
            raise InputError(
                f"{situation}, and there is no Kaggle API key to download it with.",
                f"{HOW_TO_SIGN_IN}\n"
                f"Then accept the rules at https://www.kaggle.com/competitions/{self._slug}/rules and run "
                f"`make download`. If you have the files, set task.root to their folder or zip.\n{_DEMO}",
            )


def _wanted_paths(task: TaskConfig) -> list[str]:
    """Image folders that are left to be inferred could be anywhere, so they call for everything."""
    images = [
        task.train_images,
        task.test_images,
        *(extra.root or extra.train_images for extra in task.extra),
    ]
    if not all(images):
        return ["."]
    tables = [task.train, task.test, task.sample_submission, *task.duplicates, *(e.train for e in task.extra)]
    return sorted({path for path in (*images, *tables) if path})
