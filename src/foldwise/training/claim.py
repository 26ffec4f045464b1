"""Claiming a run's folder: the same config goes on with it, and another one never overwrites it."""

import itertools
import os
import shutil
from pathlib import Path

from foldwise.artifacts.runs import RunFolder, RunRecord
from foldwise.core import console
from foldwise.core.errors import InputError, some
from foldwise.core.files import atomic, locked

_MOUNT_DEPTH = 5


def claim_run(run: RunFolder, record: RunRecord, resume_from: Path | None, inputs: Path) -> RunRecord:
    """Earlier work of the same run is taken over from `resume_from`, or else from a notebook's `inputs`."""
    with locked(run.path):
        found = RunRecord.find(run.record)
        if found and _holds_work(run):
            _require_same(run, found, record)
            record = record.model_copy(update={"images": found.images or record.images})
        elif found and found.key != record.key:
            _require_idle(run)
        if found != record:
            record.save(run.record)
        _adopt_earlier_output(run, record, resume_from, inputs)
    return record


def _holds_work(run: RunFolder) -> bool:
    return any(run.path.glob("*/result.json")) or any(run.path.glob("*/resume/*.pt"))


def _require_idle(run: RunFolder) -> None:
    """Another config of this name may be training, with nothing saved yet."""
    for lock in run.path.glob("*/.lock"):
        with locked(lock.parent, wait=False):
            pass


def _require_same(run: RunFolder, found: RunRecord, wanted: RunRecord) -> None:
    if found.key != wanted.key:
        keys = found.changed_keys(wanted.recipe)
        changes = [
            f"{k} ({found.recipe.get(k, 'default')}, now {wanted.recipe.get(k, 'default')})" for k in keys
        ]
        difference = f"another {some(changes)}" if changes else "other tables, folds or parent runs"
    elif found.images and wanted.images and found.images != wanted.images:
        difference = "other image files"
    else:
        return
    raise InputError(
        f'{run.path} holds a run called "{run.name}" that was trained with {difference}.',
        f"Give this one its own name, as in name={run.name}-2, or delete that folder.",
    )


def _adopt_earlier_output(run: RunFolder, record: RunRecord, given: Path | None, inputs: Path) -> None:
    """Copy in what an earlier notebook did of this same run. Its output is read-only."""
    candidates = _runs_under(given or inputs, run.name)
    same = [other for other in candidates if RunRecord.load(other.record).key == record.key]
    if given and not same:
        found = "was trained with another config" if candidates else "is not there"
        raise InputError(
            f'train.resume_from: the run "{run.name}" {found} in {given}.',
            "Point it at the earlier output, and keep the name and the config as they were.",
        )
    for other in same:
        if copied := [
            fit.name for fit in sorted(other.path.glob("*-seed*")) if _adopt(fit, run.path / fit.name)
        ]:
            console.say(f"Taking over {some(copied)} from {other.path}.")


def _runs_under(root: Path, name: str) -> list[RunFolder]:
    found, level = [], [root]
    for _ in range(_MOUNT_DEPTH + 1):
        found += [
            run for p in level for run in (p, p / name, p / "runs" / name) if (run / "run.json").is_file()
        ]
        # An input can hold 750,000 images, so folders of data are not opened.
        level = [p for above in level for p in _few_folders(above)]
    return [RunFolder(path) for path in dict.fromkeys(found) if path == root or path.name == name]


def _few_folders(folder: Path, limit: int = 64) -> list[Path]:
    try:
        with os.scandir(folder) as entries:
            first = list(itertools.islice(entries, limit + 1))
    except OSError:
        return []
    return [Path(entry) for entry in first if entry.is_dir()] if len(first) <= limit else []


def _adopt(theirs: Path, ours: Path) -> bool:
    if _progress(theirs) <= _progress(ours):
        return False
    files = [path for path in theirs.rglob("[!.]*") if path.is_file()]
    with locked(ours, wait=False):
        for file in sorted(files, key=lambda path: path.name == "result.json"):  # It marks the fit finished.
            with atomic(ours / file.relative_to(theirs)) as temporary:
                shutil.copyfile(file, temporary)
    return True


def _progress(fit: Path) -> tuple[bool, str]:
    finished = (fit / "result.json").is_file()
    return finished, "" if finished else max((path.name for path in fit.glob("resume/*.pt")), default="")
