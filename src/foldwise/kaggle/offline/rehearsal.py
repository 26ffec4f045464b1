"""A rehearsal of the rerun: a made-up hidden test set, and the notebook run on it with no network."""

import os
import site
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from foldwise.config.task import TaskConfig
from foldwise.core import console, host
from foldwise.core.errors import InputError
from foldwise.core.files import explained_disk_errors
from foldwise.core.table import Table
from foldwise.data.competition import Competition
from foldwise.data.readers import ImageFiles
from foldwise.data.tables.layout import Layout
from foldwise.data.tables.unlabelled import open_sample, read_sample, read_test_table
from foldwise.kaggle.mounts import ROOT_VARIABLE
from foldwise.kaggle.offline.hidden_images import extension, rows_at_hand, write_images
from foldwise.targets import target_for
from foldwise.targets.sample import SampleSubmission, id_column_of

_NOT_ON_KAGGLE = ("torch_xla", "kaggle", "kagglesdk", "iterstrat", "gcsfs")
_CACHES = ("HOME", "TMPDIR", "XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "TORCH_HOME")

# For machines that allow no network namespace, Python's own sockets are closed as well.
_PRELUDE = f"""
import socket, sys
sys.modules.update(dict.fromkeys({_NOT_ON_KAGGLE}))
def _offline(event, args):
    if event == "socket.getaddrinfo" or (event == "socket.connect" and args[0].family != socket.AF_UNIX):
        raise OSError("the rerun has no network")
sys.addaudithook(_offline)
"""


def write_hidden_set(
    config: TaskConfig, root: str, competition: Competition, count: int, target: Path
) -> None:
    layout = Layout(root)
    if (table := read_sample(config, layout)) is None:
        raise InputError(
            f"{root} has no sample submission to model a test set on.", "Set task.sample_submission."
        )
    test = read_test_table(config, layout, [competition.task.id])
    if len(table):
        sample = open_sample(config, layout, competition.task, table)
    else:
        sample, test = _filled_in(config, competition, table, test, count)
    # Shuffled, as ids on Kaggle are, so that code that leans on sorted rows is found out.
    numbers = 7_000_000_000 + np.random.default_rng(0).permutation(count)
    if test is not None and test.name == config.test_images:
        numbers, test = 1 + np.arange(count), None  # Such a table's rows may be known only by their number.
    ids, models = [f"{number}{extension(sample.images[0])}" for number in numbers], sample.images
    if config.pattern and competition.task.masks:  # An id must go on naming its files.
        models = np.resize(pd.unique(models), count)
        ids = [f"{number}_{model}" for number, model in zip(numbers, models, strict=True)]
    column = None
    with explained_disk_errors(target):
        if sample.listed and test is not None and {sample.id, competition.task.id} <= set(test.columns):
            _write_listed(sample, test, ids, target)
            models = test[competition.task.id][:1]
        elif config.hooks.tables and test is not None and (key := _key_of(test, sample)):
            if not test[key][0].isdigit():  # The hook would be given numbers where it expects text.
                ids = [f"id{new}" for new in ids]
            _write_keyed(sample, test, key, ids, target)
            models, column = test[key][:1], key if key in competition.columns else None
        else:
            _write(_sample_for(sample, ids), target / table.name)
            if test is not None and len(test):
                id_column = id_column_of(test, competition.task.id)
                rows, models = test.frame.iloc[np.arange(count) % len(test)], test[id_column]
                _write(rows.assign(**{id_column: ids}), target / test.name)
        files = ImageFiles(competition.folders, config.image_options)
        write_images(files, competition, ids, models, target, config.test_images, column)


def _filled_in(
    config: TaskConfig, competition: Competition, sample: Table, test: Table | None, count: int
) -> tuple[SampleSubmission, Table | None]:
    """A sample, and any test table, that are empty until the rerun, with rows for the images at hand."""
    task, rows = competition.task, rows_at_hand(competition)[:count]
    if test is not None and not len(test):
        known = competition.columns.iloc[rows].assign(**{id_column_of(test, task.id): competition.ids[rows]})
        test = Table(test.name, known.reindex(columns=test.columns))
    is_unknown = test is not None and test.frame.isna().any(axis=None)
    if is_unknown or config.answer or config.hooks.tables or config.hooks.submission:
        raise InputError(
            f"{sample.name} has no rows, and the training table does not show what they would be.",
            "Try the models on training images with `foldwise predict CONFIG --images FOLDER`.",
        )
    target = target_for(task)
    asked = target.rows_for(competition.ids[rows], id_column_of(sample, task.id), sample.columns)
    frame = pd.DataFrame(dict.fromkeys(sample.columns, "") | asked, dtype=object)
    return target.sample(Table(sample.name, frame)), test


def _write_listed(sample: SampleSubmission, test: Table, ids: list[str], target: Path) -> None:
    """For a sample whose ids are looked up in the test table: its first image's rows of both, for each id."""
    rows = test.frame[test[sample.task.id] == test[sample.task.id][0]]
    names = [f"{new.removesuffix(extension(new))}_{old}" for new in ids for old in rows[sample.id]]
    rows = rows.iloc[np.tile(np.arange(len(rows)), len(ids))].assign(**{sample.id: names})
    _write(rows.assign(**{sample.task.id: np.repeat(ids, len(rows) // len(ids))}), target / test.name)
    _write(sample.table.frame.iloc[[0] * len(names)].assign(**{sample.id: names}), target / sample.table.name)


def _key_of(test: Table, sample: SampleSubmission) -> str | None:
    """The test table's column that the sample's ids start with, as a patient's does in PATIENT_WEEK."""
    key = id_column_of(test, sample.task.id)
    return key if len(test) and len(_rows_under(sample, test[key][0])) else None


def _rows_under(sample: SampleSubmission, name: str) -> pd.DataFrame:
    return sample.table.frame[sample.table.frame[sample.id].str.startswith(f"{name}_")]


def _write_keyed(sample: SampleSubmission, test: Table, key: str, ids: list[str], target: Path) -> None:
    """For tables that a hook reshapes: all the rows of both under the first `key`, for each id."""
    first = test[key][0]
    rows, asked = test.frame[test[key] == first], _rows_under(sample, first)
    _write(pd.concat(rows.assign(**{key: new}) for new in ids), target / test.name)
    ends = asked[sample.id].str.removeprefix(first)
    _write(pd.concat(asked.assign(**{sample.id: new + ends}) for new in ids), target / sample.table.name)


def _sample_for(sample: SampleSubmission, ids: list[str]) -> pd.DataFrame:
    """The rows of the sample's first image (several, in the long form), once for each id."""
    first = sample.images[0]
    rows = sample.table.frame[sample.images == first]
    renamed = [old.replace(first, new, 1) for new in ids for old in rows[sample.id]]
    return rows.iloc[np.tile(np.arange(len(rows)), len(ids))].assign(**{sample.id: renamed})


def _write(frame: pd.DataFrame, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    frame.to_csv(path, index=False)


def run_offline(script: str, kaggle_root: Path, python: str = sys.executable) -> int:
    """Show the script's output and return its exit code."""
    scratch, working = kaggle_root / "scratch", kaggle_root / "working"
    for folder in (scratch, working):
        folder.mkdir(exist_ok=True)
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("KAGGLE_", "PYTHON"))}
    environment |= dict.fromkeys(_CACHES, str(scratch)) | {
        ROOT_VARIABLE: str(kaggle_root),
        "KAGGLE_KERNEL_RUN_TYPE": "Batch",
        "HF_HUB_OFFLINE": "1",
        "NO_ALBUMENTATIONS_UPDATE": "1",
        "PYTHONUSERBASE": site.getuserbase(),
    }
    command = [*host.without_network(), python, "-c", _PRELUDE + script]
    with subprocess.Popen(
        command, cwd=working, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as child:
        try:
            for line in child.stdout or ():
                console.say(f"  {line.rstrip()}")
        except BaseException:
            child.kill()
            raise
    return child.returncode
