"""A run's finished models, and their stored predictions, each checked before it is used."""

import json
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from foldwise.artifacts.origin import Origin, Receipt, Rows, spec_inside
from foldwise.artifacts.runs import Fit, FitFolder, FitResult, PredictionRecord, RunFolder, RunRecord
from foldwise.artifacts.top_k_file import is_top_k_file
from foldwise.config.images import AugmentConfig
from foldwise.config.training import PredictConfig
from foldwise.core.contents import checksum_of, content_key
from foldwise.core.errors import InputError
from foldwise.core.plugins import is_plugin, plugin_file
from foldwise.core.records import key_of

PLAIN = PredictConfig(tta="none")
"""The one view of validation."""


@dataclass(frozen=True)
class Model:
    folder: FitFolder
    result: FitResult
    origin: Origin
    is_presumed: bool = False
    """For a model of format 1 that cannot be adopted: `origin` is then a cautious guess."""

    @property
    def fit(self) -> Fit:
        return self.result.fit

    @cached_property
    def checksum(self) -> str:
        return verified_checksum(self.folder, self.result.checksum)

    @cached_property
    def absent(self) -> list[int]:
        """The individuals that its gallery lacks."""
        return (spec_inside(self.folder.checkpoint) or {}).get("head", {}).get("absent", [])

    def require_same_code(self) -> None:
        """Refuse to predict with a module that was edited since. A model's file is inside its checkpoint."""
        for key, recorded in self.origin.contents.items():
            value = self.origin.settings.get(key)
            is_module = key == "model.name" and is_plugin(str(value)) and not plugin_file(str(value))
            if (is_module or key == "task.hooks.pixels") and content_key(value) not in (None, recorded):
                raise InputError(
                    f"{key}: {value} has been edited since the model in {self.folder.path} was trained.",
                    "Undo the edit, and keep the new version under another name. Or leave that run out.",
                )


@dataclass(frozen=True)
class PredictionFile:
    """Where one model's predictions for some rows are kept, and what they must have been made from."""

    path: Path
    model: str
    options: PredictConfig
    rows: Rows
    takes_top_k: bool = True
    """Whether a file of only the likeliest classes will do."""

    def seal(self) -> None:
        """Vouch for what has just been written to `path`."""
        checksum, views = checksum_of(self.path), key_of(self.options)
        Receipt(model=self.model, views=views, rows=self.rows, checksum=checksum).save(self._receipt_path)

    @property
    def is_damaged(self) -> bool:
        receipt = self._receipt()
        return bool(receipt and (not self.path.is_file() or checksum_of(self.path) != receipt.checksum))

    def holds(self) -> np.ndarray | None:
        """For each of `rows`, whether what is stored is still right. None if nothing stored is."""
        receipt = self._receipt()
        if not receipt or (receipt.model, receipt.views) != (self.model, key_of(self.options)):
            return None
        if self.is_damaged or (not self.takes_top_k and is_top_k_file(self.path)):
            return None
        return ~self.rows.changes_since(receipt.rows).inputs

    @property
    def _receipt_path(self) -> Path:
        return self.path.with_suffix(".json")

    def _receipt(self) -> Receipt | None:
        with suppress(InputError):  # Predictions can be made again.
            return Receipt.find(self._receipt_path)
        return None


def verified_checksum(folder: FitFolder, recorded: str | None) -> str:
    """Of the weights, which are refused unless they are as they were saved."""
    found = checksum_of(folder.checkpoint) if folder.checkpoint.is_file() else None
    if found is None or found != (recorded or found):
        fault = "is damaged, or was replaced: its checksum is not the recorded one" if found else "is missing"
        raise InputError(
            f"{folder.checkpoint} {fault}.",
            f"Copy or download it again. If there is no other copy, delete {folder.path} so that this one "
            "model is trained again.",
        )
    return found


def needs_squash(checkpoint: Path) -> bool:
    """Whether a model of format 1 was trained with a Resize. Its spec cannot say so, but its run does."""
    if (spec_inside(checkpoint) or {}).get("format") != 1:
        return False
    record = RunRecord.find(RunFolder(checkpoint.absolute().parent.parent).record)
    return bool(record and AugmentConfig.model_validate(record.config.get("augment", {})).has("Resize"))


def for_any_folder(checkpoint: Path) -> Path | bytes:
    """The checkpoint, or a copy whose spec says what `needs_squash` found beside it."""
    if not needs_squash(checkpoint):
        return checkpoint
    data = checkpoint.read_bytes()
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    header["__metadata__"]["foldwise"] = json.dumps((spec_inside(checkpoint) or {}) | {"resize": "squash"})
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return len(text).to_bytes(8, "little") + text + data[end:]


def usable_checkpoint(run: RunFolder, result: FitResult) -> Path:
    """For a model that is about to predict. Damaged weights and edited code are refused."""
    verified_checksum(folder := run.fit(result.fit), result.checksum)
    if origin := find_origin(folder):
        Model(folder, result, origin).require_same_code()
    return folder.checkpoint


def is_of_todays_models(run: RunFolder, record: PredictionRecord) -> bool:
    """Whether the models that `record` averaged are still those in `run`."""
    results = {result.fit: result for result in run.results()}
    for fit in record.fits:
        if fit not in results:
            return False
        found = checksum_of(usable_checkpoint(run, results[fit]))
        if record.models.get(fit.name, found) != found:
            return False
    return True


def sealed(folder: FitFolder, origin: Origin, result: FitResult) -> FitResult:
    """`result` with the checksum of the weights, and a receipt for the held-out predictions beside them."""
    checksum = checksum_of(folder.checkpoint)
    origin.save(folder.origin)
    if folder.oof.is_file():
        PredictionFile(folder.oof, checksum, PLAIN, origin.held_out).seal()
    return result.model_copy(update={"checksum": checksum})


def find_origin(folder: FitFolder) -> Origin | None:
    with suppress(InputError):
        if origin := Origin.find(folder.origin):
            return origin
    return Origin.inside(folder.checkpoint)


def origin_of(run: RunFolder, fit: Fit) -> Origin:
    folder = run.fit(fit)
    if not (origin := find_origin(folder)):
        lost = folder.origin if run.record.is_file() else run.record
        raise InputError(
            f"{lost} is missing or damaged, so nothing says what the model in {folder.path} was made from.",
            f"Restore it, or train under another name, as in name={run.name}-2.",
        )
    return origin


def models_of(run: RunFolder) -> list[Model]:
    return [Model(run.fit(result.fit), result, origin_of(run, result.fit)) for result in run.results()]
