"""What a run leaves in data/runs/NAME/, and the records that describe it."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from pydantic import BaseModel

from foldwise.artifacts.task import Task
from foldwise.config.training import PredictConfig
from foldwise.core.contents import checksum_of
from foldwise.core.files import Within
from foldwise.core.records import Record, key_of


class RunRecord(Record):
    """run.json: written when a run starts. No key depends on a path or a device, so runs can travel."""

    FORMAT: ClassVar[int] = 2

    key: str
    """Of the recipe. Format 1's also covers the tables and the folds, which an Origin now does."""
    images: str | None = None
    """Format 1's fingerprint of the image files, until the run is adopted."""
    recipe: dict[str, Any]
    """The dotted keys that shape the weights and are not at their defaults."""
    config: dict[str, Any]
    directory: str = ""
    """The working directory that the config's relative paths start from."""
    task: Task

    @property
    def is_format1(self) -> bool:
        return self.images is not None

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
    valid_loss: float | None = None
    """The training loss on the held-out rows. A refit has none, and older records lack it."""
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

    FORMAT: ClassVar[int] = 2

    fit: Fit
    checksum: str | None = None
    """The SHA-256 of the checkpoint. Format 1 had none."""
    score: float | None
    """As it was at the end of training, by the metric and labels of that day."""
    metric: str | None = None
    """Which gave `score`, and the scores in `history`."""
    epoch_choice: Literal["last", "ema", "best"]
    """"best" means that the epoch was picked on the rows that score it, which flatters the score."""
    history: list[Epoch]
    device: str
    cores: int
    compiles: int | None
    fallbacks: list[str] | None
    """Operations that XLA ran on the host. Like `compiles`, None where nothing is compiled."""


class SplitRecord(Record):
    """split.json: written only by a fit whose batch was too large for the device."""

    batch_size: int
    parts: int


class DeviceChoices(Record):
    """device.json: how a fit was trained on a CPU or a GPU, so that `auto` goes on in the same way."""

    FORMAT: ClassVar[int] = 2
    """Format 1 has no `shortcuts`, and took none."""

    kind: str
    precision: str
    compiles: bool
    shortcuts: bool = False


class PredictionRecord(Record):
    """predictions.json: describes oof.csv and test.csv, which average the fits that it lists."""

    FORMAT: ClassVar[int] = 2

    key: str
    """Of `predict`."""
    fits: list[Fit]
    models: dict[str, str] = {}  # noqa: RUF012
    """The checksum of each fit's weights, by its name."""
    sources: str | None = None
    """Of the files and the rows that were averaged."""
    checksums: dict[str, str] = {}  # noqa: RUF012
    """Of oof.csv and test.csv."""
    notes: tuple[str, ...] = ()
    predict: PredictConfig
    views: list[str]
    score: float | None
    """Over all out-of-fold rows, with TTA."""
    score_without_tta: float | None
    epoch_choice: Literal["last", "ema", "best"]

    @property
    def identity(self) -> str:
        """Changes with the models that are averaged, and with their TTA."""
        return key_of(self.key, self.models or sorted(fit.name for fit in self.fits))

    def damaged_files(self, run: "RunFolder") -> list[Path]:
        files = {run.path / name: checksum for name, checksum in self.checksums.items()}
        return [
            path for path, checksum in files.items() if not path.is_file() or checksum_of(path) != checksum
        ]


Look = Literal["epoch", "fold"]
"""Where a sweep compares its trials: part of the way through their first fold, and at its end."""


class TrialRecord(Record):
    """trial.json: written only into a run that a sweep made."""

    sweep: str
    number: int
    values: dict[str, Any]
    """By dotted key."""
    fits: list[Fit] = []  # noqa: RUF012
    """Those that the sweep asks of it."""
    passed: list[Look] = []  # noqa: RUF012
    state: Literal["unfinished", "finished", "stopped", "diverged", "failed"] = "unfinished"
    """A failed one is tried again by the next command, since the cause may have been the machine."""
    reason: str = ""
    precision: str = "auto"
    """The device.precision under which it diverged. Under another it is tried again."""

    @property
    def note(self) -> str:
        """Why it has no score."""
        if self.state == "stopped":
            return f"stopped early {self.reason}"
        return f"failed: {self.reason}" if self.reason else f"an unfinished trial of the sweep {self.sweep}"


@dataclass(frozen=True)
class FitFolder:
    path: Path
    checkpoint = Within("model.safetensors")
    oof = Within("oof.csv")
    """The held-out rows, without TTA."""
    early_oof = Within("early-oof.csv")
    """The same from the epoch at which a sweep paused it."""
    origin = Within("origin.json")
    result = Within("result.json")
    split = Within("split.json")
    choices = Within("device.json")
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
    trial = Within("trial.json")

    def beside(self, name: str) -> "RunFolder":
        return RunFolder(self.path.parent / name)

    def all_runs(self) -> list["RunFolder"]:
        """Those in the same paths.data, and this one too once it has started."""
        return [RunFolder(found.parent) for found in sorted(self.path.parent.glob("*/run.json"))]

    def all_trials(self) -> list["RunFolder"]:
        return [RunFolder(found.parent) for found in sorted(self.path.parent.glob("*/trial.json"))]

    @property
    def name(self) -> str:
        return self.path.name

    def fit(self, fit: Fit) -> FitFolder:
        return FitFolder(self.path / fit.name)

    def splits(self) -> list[Path]:
        return sorted(self.path.glob("*/split.json"))

    def begun(self) -> list[Fit]:
        """The fits that have left any work, finished or not."""
        work = ("*/result.json", "*/model.safetensors", "*/resume/*.pt")
        names = {path.relative_to(self.path).parts[0] for pattern in work for path in self.path.glob(pattern)}
        found = filter(None, (re.fullmatch(r"(?:all|fold(\d+))-seed(-?\d+)", name) for name in sorted(names)))
        return [Fit(fold=int(name[1]) if name[1] else None, seed=int(name[2])) for name in found]

    def results(self) -> list[FitResult]:
        """The finished fits."""
        return [found for fit in self.begun() if (found := FitResult.find(self.fit(fit).result))]
