"""Taking over what an earlier copy of a run has done: from train.resume_from, or from a notebook's inputs."""

import itertools
import os
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from foldwise.artifacts.models import verified_checksum
from foldwise.artifacts.runs import FitResult, RunFolder
from foldwise.core import console
from foldwise.core.errors import InputError, some
from foldwise.core.files import atomic, locked

_MOUNT_DEPTH = 5


def take_over(
    run: RunFolder, given: Path | None, inputs: Path, difference: Callable[[RunFolder], str]
) -> list[RunFolder]:
    """Copy in the fits that are further along in a copy with no `difference`, and return those copies.

    They may be read-only.
    """
    differences = {other: difference(other) for other in earlier_copies(given or inputs, run.name)}
    same = [other for other, found in differences.items() if not found]
    # Once its work is here, the folder that it came from may go.
    if given and not same and (differences or not run.begun()):
        first = next(iter(differences.values()), None)
        found = f"was trained with another config or data, namely {first}" if first else "is not there"
        raise InputError(
            f'train.resume_from: the run "{run.name}" in {given} {found}.',
            "Point it at the earlier output, and keep the name, the config and the data as they were.",
        )
    for other in differences if not same else ():
        console.warn(f"{other.path} is not taken over: it was trained with {differences[other]}.")
    for other in same:
        ahead = [
            fit for fit in other.begun() if _progress(other.fit(fit).path) > _progress(run.fit(fit).path)
        ]
        for fit in ahead:
            if result := FitResult.find(other.fit(fit).result):
                verified_checksum(other.fit(fit), result.checksum)
            _copy(other.fit(fit).path, run.fit(fit).path)
        if ahead:
            console.say(f"Taking over {some(fit.name for fit in ahead)} from {other.path}.")
    return same


def earlier_copies(root: Path, name: str) -> list[RunFolder]:
    places = (at for p in _near(root) for at in (p, p / name, p / "runs" / name))
    found = dict.fromkeys(at for at in places if (at / "run.json").is_file())
    return [RunFolder(path) for path in found if path == root or path.name == name]


def earlier_trials(root: Path) -> list[RunFolder]:
    """The runs that any sweep made."""
    folders = (runs for p in _near(root) for runs in (p, p / "runs") if runs.name == "runs")
    return [RunFolder(found.parent) for runs in dict.fromkeys(folders) for found in runs.glob("*/trial.json")]


def _near(root: Path) -> Iterator[Path]:
    level = [root]
    for _ in range(_MOUNT_DEPTH + 1):
        yield from level
        # An input can hold 750,000 images, so folders of data are not opened.
        level = [p for above in level for p in _few_folders(above)]


def _few_folders(folder: Path, limit: int = 64) -> list[Path]:
    try:
        with os.scandir(folder) as entries:
            first = list(itertools.islice(entries, limit + 1))
    except OSError:
        return []
    return [Path(entry) for entry in first if entry.is_dir()] if len(first) <= limit else []


def _copy(theirs: Path, ours: Path) -> None:
    files = [path for path in theirs.rglob("[!.]*") if path.is_file()]
    with locked(ours, wait=False):
        (ours / "origin.json").unlink(missing_ok=True)
        # The origin vouches for whatever work is there, and the result marks the fit finished.
        for file in sorted(files, key=lambda path: (path.name == "result.json", path.name != "origin.json")):
            with atomic(ours / file.relative_to(theirs)) as temporary:
                shutil.copyfile(file, temporary)


def _progress(fit: Path) -> tuple[bool, str]:
    finished = (fit / "result.json").is_file()
    return finished, "" if finished else max((path.name for path in fit.glob("resume/*.pt")), default="")
