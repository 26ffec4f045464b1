"""The whole config."""

from pathlib import Path

from pydantic import Field

from foldwise.config.ensemble import EnsembleConfig
from foldwise.config.feed import AugmentConfig, LoaderConfig
from foldwise.config.images import ShardsConfig
from foldwise.config.kaggle import KaggleConfig
from foldwise.config.section import Section
from foldwise.config.task import FoldsConfig, TaskConfig
from foldwise.config.training import DeviceConfig, ModelConfig, PredictConfig, TrainConfig


class PathsConfig(Section):
    data: Path = Field(Path("data"), description="Downloads, folds, shards, runs and reports.")
    submissions: Path = Field(Path("submissions"), description="Submission files and their ledger.")


class Config(Section):
    name: str = Field(
        "run",
        pattern=r"^\w[\w .+=@,()-]*$",
        description="Names the run's folder and its submission. In a file, the default is the file's stem.",
    )
    task: TaskConfig = TaskConfig()
    folds: FoldsConfig = FoldsConfig()
    shards: ShardsConfig = ShardsConfig()
    augment: AugmentConfig = AugmentConfig()
    loader: LoaderConfig = LoaderConfig()
    model: ModelConfig = ModelConfig()
    train: TrainConfig = TrainConfig()
    predict: PredictConfig = PredictConfig()
    device: DeviceConfig = DeviceConfig()
    ensemble: EnsembleConfig = EnsembleConfig()
    kaggle: KaggleConfig = KaggleConfig()
    paths: PathsConfig = PathsConfig()
