"""What a run leaves in data/runs/NAME/, and the records that describe it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from foldwise.artifacts.task import Task
from foldwise.config.training import PredictConfig
from foldwise.core.files import Within
from foldwise.core.records import Record, key_of


class RunRecord(Record):
    """run.json: written when a run starts. No key depends on a path or a device, so runs can travel."""

    key: str
    """Of everything in the config that shapes the weights, with the tables and the folds."""
    images: str
    """The fingerprint of the image files."""
    recipe: dict[str, Any]
    """The dotted keys that shape the weights and are not at their defaults."""
    config: dict[str, Any]
    directory: str = ""
    """The working directory that the config's relative paths start from."""
    task: Task

    def changed_keys(self, recipe: dict[str, Any]) -> list[str]:
        """Those in which `recipe` would train something else than this run."""
        return sorted(key for key in recipe | self.recipe if recipe.get(key) != self.recipe.get(key))


class Fit(BaseModel, frozen=True):
    """One model of a run."""

    fold: int | None
    """The fold that it holds out; None for the refit on all rows."""
    seed: int

    @property
    def name(self) -> str:
        return f"{'all' if self.fold is None else f'fold{self.fold}'}-seed{self.seed}"

    def __str__(self) -> str:
        return ("refit" if self.fold is None else f"fold {self.fold}") + f" seed {self.seed}" * (
            self.seed != 0
        )


class Epoch(BaseModel):
    epoch: int
    loss: float
    score: float | None
    lr: float
    images: int
    data_seconds: float
    """Spent waiting for the loader."""
    compile_seconds: float
    step_seconds: float
    valid_seconds: float


class FitResult(Record):
    """result.json: written last, so its presence means that the fit is finished."""

    fit: Fit
    score: float | None
    epoch_choice: Literal["last", "ema", "best"]
    """"best" means that the epoch was picked on the rows that score it, which flatters the score."""
    history: list[Epoch]
    device: str
    cores: int
    compiles: int | None
    fallbacks: list[str] | None
    """Operations that XLA ran on the host. Like `compiles`, None off XLA."""


class SplitRecord(Record):
    """split.json: written only by a fit whose batch was too large for the device."""

    batch_size: int
    parts: int


class PredictionRecord(Record):
    """predictions.json: describes oof.csv and test.csv, which average the fits that it lists."""

    key: str
    fits: list[Fit]
    predict: PredictConfig
    views: list[str]
    score: float | None
    """Over all out-of-fold rows, with TTA."""
    score_without_tta: float | None
    epoch_choice: Literal["last", "ema", "best"]

    @property
    def identity(self) -> str:
        """Changes with the run, with its TTA and with the fits that are averaged."""
        return key_of(self.key, sorted(fit.name for fit in self.fits))


@dataclass(frozen=True)
class FitFolder:
    path: Path
    checkpoint = Within("model.safetensors")
    oof = Within("oof.csv")
    """The held-out rows, without TTA."""
    result = Within("result.json")
    split = Within("split.json")
    resume = Within("resume")
    """Unfinished work. It is deleted when the fit is finished."""

    def tta(self, key: str, part: Literal["oof", "test"]) -> Path:
        """Predictions under the TTA that has `key`."""
        return self.path / f"tta-{key}" / f"{part}.csv"


@dataclass(frozen=True)
class RunFolder:
    path: Path
    record = Within("run.json")
    log = Within("train.log")
    oof = Within("oof.csv")
    test = Within("test.csv")
    predictions = Within("predictions.json")

    def beside(self, name: str) -> "RunFolder":
        return RunFolder(self.path.parent / name)

    def all_runs(self) -> list["RunFolder"]:
        """Those in the same paths.data, and this one too once it has started."""
        return [RunFolder(found.parent) for found in sorted(self.path.parent.glob("*/run.json"))]

    @property
    def name(self) -> str:
        return self.path.name

    def fit(self, fit: Fit) -> FitFolder:
        return FitFolder(self.path / fit.name)

    def splits(self) -> list[Path]:
        return sorted(self.path.glob("*/split.json"))

    def results(self) -> list[FitResult]:
        """The finished fits."""
        return [FitResult.load(path) for path in sorted(self.path.glob("*/result.json"))]
