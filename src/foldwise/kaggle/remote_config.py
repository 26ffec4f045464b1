"""A config as the training notebook must see it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foldwise.artifacts.runs import RunFolder
from foldwise.blending.combine import stackers_in
from foldwise.config import Config
from foldwise.core.errors import InputError
from foldwise.core.plugins import plugin_file
from foldwise.core.records import key_of
from foldwise.core.signed_urls import is_signed
from foldwise.device.plan import check_batch
from foldwise.kaggle.package import Files, content_key, tree
from foldwise.kaggle.unpack import WORKING
from foldwise.kaggle.upload_files import UploadFiles, carry_task, refuse_signed

_DEVICES = {"tpu": "tpu", "gpu": "cuda", "cpu": "cpu"}
_TPU_CORES = 8
_ABOUT_THIS_MACHINE: dict[str, Any] = {
    "paths": True,
    "task": True,
    "ensemble": True,
    "kaggle": True,
    "sweep": True,
    "audit": True,
    "name": True,
    "shards": {"folder"},
    "train": {"resume_from"},
}


@dataclass(frozen=True)
class RemoteConfig:
    settings: dict[str, Any]
    files: Files
    libraries: set[str]

    def key(self, fold: int | None) -> str:
        return key_of(self.settings, content_key(self.files), fold)


def pack_config(config: Config, own: RunFolder, local_root: Path | None) -> RemoteConfig:
    _require_files(config)
    uploads = UploadFiles()
    settings = uploads.carry(config.model_dump(mode="json", exclude_unset=True, exclude=_ABOUT_THIS_MACHINE))
    settings |= {
        "name": config.name,
        "task": carry_task(config.task, local_root, uploads) | {"root": _root(config)},
        "device": _device(config, settings.get("device", {})),
        "paths": {"data": f"{WORKING}/data", "submissions": f"{WORKING}/submissions"},
    }
    for name in filter(None, (config.train.init_from, *config.train.pseudo_labels.teachers)):
        if not (run := own.beside(name)).record.is_file():
            raise InputError(
                f'This config learns from the run "{name}", which is not in {run.path.parent}.',
                "Train that one first, here or with `make kernel`.",
            )
        uploads.files |= tree(run.path, f"runs/{name}")
    libraries = uploads.libraries() | set(config.kaggle.libraries)
    if blends_alone(config) and (options := config.ensemble.model_dump(mode="json", exclude_unset=True)):
        settings["ensemble"] = options
        libraries.update(*(stacker.libraries for stacker in stackers_in(config.ensemble).values()))
    return RemoteConfig(settings, uploads.files, libraries)


def blends_alone(config: Config) -> bool:
    """Only then can the notebook, which has no other run, write this config's submission."""
    return set(config.ensemble.members) <= {config.name}


def _require_files(config: Config) -> None:
    specs = (config.model, config.train.optimizer, config.train.loss, config.task.metric)
    plugins = [plugin_file(spec.name) for spec in specs if spec]
    for path in (config.model.pretrained, config.folds.file, *plugins):
        if isinstance(path, Path) and not path.expanduser().exists() and not path.is_relative_to("/kaggle"):
            raise InputError(f"The config names {path}, and there is no such file.", "Correct the path.")


def _root(config: Config) -> str | None:
    root = config.task.root
    if root and is_signed(root) and config.task.competition:
        return None
    refuse_signed(root or "")
    if root and ("://" in root or root.startswith("/kaggle/")):
        return root
    if not config.task.competition:
        raise InputError(
            "A notebook on Kaggle cannot see this machine's data.",
            "Set task.competition, or list a dataset in kaggle.datasets and set "
            "task.root=/kaggle/input/datasets/OWNER/SLUG.",
        )
    return None


def _device(config: Config, given: dict[str, Any]) -> dict[str, Any]:
    """Named outright, so that a notebook that was given no accelerator fails and does not crawl."""
    kind = _DEVICES[config.kaggle.accelerator]
    if config.device.kind not in ("auto", kind):
        given = {key: value for key, value in given.items() if key not in ("cores", "precision")}
    if kind == "tpu" and config.device.mode == "data":
        check_batch(config.train.batch_size, 1 if given.get("cores") == 1 else _TPU_CORES)
    return given | {"kind": kind}
