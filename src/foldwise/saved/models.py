"""The models of a run or a bundle, in the caller's process."""

import json
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import yaml

from foldwise.artifacts.runs import RunRecord
from foldwise.config.task import TaskConfig
from foldwise.config.training import DeviceConfig
from foldwise.core.errors import InputError
from foldwise.core.table import Table
from foldwise.core.top_k import Values
from foldwise.data.answers import Answers
from foldwise.data.tables.ties import answer_names
from foldwise.device import open_device
from foldwise.device.base import Device
from foldwise.inference.predictor import Member, Predictor
from foldwise.kaggle.archive import is_inside
from foldwise.kaggle.offline.records import BundleRecord
from foldwise.saved.config import checkpoints_of, config_of, run_at


def load(path: Path) -> Predictor:
    # XLA must not start in a notebook's own process.
    options = DeviceConfig(kind="cuda" if torch.cuda.is_available() else "cpu", cores=1)
    if run := run_at(path):
        config = config_of(run)
        if config.device.kind == options.kind:
            options = options.model_copy(update={"precision": config.device.precision})
        member = Member.load(checkpoints_of(run, None), config.predict, open_device(options))
        return Predictor([member], RunRecord.load(run.record).task, config.task.remap)
    if (path / "bundle.json").is_file():
        return _bundle(path.absolute(), open_device(options))
    if len(packs := [pack for pack in (path, *path.glob("*.pack")) if zipfile.is_zipfile(pack)]) != 1:
        raise InputError(
            f"{path} is neither a run nor a bundle.",
            "Give a folder such as data/runs/NAME or data/bundles/NAME.",
        )
    with _unpacked(packs[0]) as folder:
        return _bundle(folder, open_device(options))


def _bundle(folder: Path, device: Device) -> Predictor:
    record = BundleRecord.load(folder / "bundle.json")
    # Its plug-ins and their files are named from its top. The user's own modules are under code/.
    sys.path.append(code := str(folder / "code"))
    try:
        with chdir(folder):
            members = [
                Member.load(run.verified_checkpoints(folder), run.predict, device) for run in record.members
            ]
            tables = TaskConfig.model_construct(**yaml.safe_load(Path("config.yaml").read_bytes())["task"])
            if record.stacker:
                return _stacked(record, members, tables)
            combiner = record.combiner([run.name for run in record.members])
            blend = (lambda parts, _: combiner.predict(parts)) if members[1:] else None
            return Predictor(members, record.task, tables.remap, blend)
    finally:
        sys.path.remove(code)


def _stacked(record: BundleRecord, members: list[Member], tables: TaskConfig) -> Predictor:
    """A stacker learned from whole answers, so the images of one are reduced first."""
    combiner = record.combiner([run.name for run in record.members])

    def blend(parts: list[Values], table: pd.DataFrame) -> Values:
        names = answer_names(Table("the table", table), tables.answer) if tables.answer else None
        answers = Answers(record.task, np.arange(len(table)), names, tables.reduce)
        return combiner.predict_images(answers, table, parts)

    return Predictor(members, record.task, tables.remap, blend, [*record.columns, *tables.answer])


@contextmanager
def _unpacked(pack: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as folder, zipfile.ZipFile(pack) as archive:
        if "bundle.json" not in archive.namelist():
            raise InputError(f"{pack} is not a bundle.", "`make bundle` writes one to data/bundles/NAME.")
        archive.extractall(folder, [name for name in archive.namelist() if "code/foldwise/" not in name])
        for name, loose in json.loads(archive.read("parcel.json"))["loose"].items():
            if not is_inside(name):
                raise InputError(f"{pack} is damaged.", "Make it again with `make bundle`.")
            Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder, name).symlink_to(pack.absolute().with_name(loose))
        yield Path(folder)
