"""The whole config."""

from pathlib import Path

from pydantic import Field

from foldwise.core.config.ensemble import EnsembleConfig
from foldwise.core.config.feed import AugmentConfig, LoaderConfig
from foldwise.core.config.images import ShardsConfig
from foldwise.core.config.kaggle import KaggleConfig
from foldwise.core.config.section import Section
from foldwise.core.config.task import FoldsConfig, TaskConfig
from foldwise.core.config.training import DeviceConfig, ModelConfig, PredictConfig, TrainConfig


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
