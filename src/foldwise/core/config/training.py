"""Keys under `model`, `train`, `predict` and `device`."""

from pathlib import Path
from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from foldwise.core.config.section import Many, Probability, Section, Spec


class ModelConfig(Spec):
    name: str = "resnet18.a1_in1k"
    pretrained: bool | Path = True
    """True takes the weights from the hub; a path takes them from that file."""
    dropout: float = Field(0.0, ge=0, lt=1)
    dropout_samples: PositiveInt = 1
    metadata: Many[str] = ()
    """Table columns that the network sees beside the image."""


class PseudoLabelConfig(Section):
    teachers: Many[str] = ()
    min_confidence: Probability = 0.0


class TrainConfig(Section):
    epochs: PositiveInt = 10
    batch_size: PositiveInt = 32
    image_size: int = Field(224, ge=8)
    lr: PositiveFloat = 1e-3
    head_lr: PositiveFloat | None = None
    optimizer: Spec = Spec(name="adamw")
    weight_decay: float = Field(0.01, ge=0)
    schedule: Literal["cosine", "plateau", "constant"] = "cosine"
    warmup_epochs: float = Field(0.5, ge=0)
    plateau_patience: int = Field(1, ge=0)
    plateau_factor: float = Field(0.2, gt=0, lt=1)
    loss: Spec | None = None
    label_smoothing: float = Field(0.0, ge=0, lt=1)
    class_weights: Literal["balanced"] | dict[str, PositiveFloat] | None = None
    balanced_sampling: bool = False
    fine_label: str | None = None
    mixup: float = Field(0.0, ge=0)
    cutmix: float = Field(0.0, ge=0)
    mix_probability: Probability = 1.0
    ema: float | None = Field(None, gt=0, lt=1)
    accumulate: PositiveInt = 1
    clip_norm: PositiveFloat | None = None
    freeze_batchnorm: bool = False
    keep: Literal["last", "best"] = "last"
    early_stopping: PositiveInt | None = None
    init_from: str | None = None
    pseudo_labels: PseudoLabelConfig = PseudoLabelConfig()
    seeds: Many[int] = Field((0,), min_length=1)
    refit: bool = False
    hours: PositiveFloat | None = None
    checkpoint_minutes: PositiveFloat = 15.0
    resume_from: Path | None = None


class PredictConfig(Section):
    tta: Literal["none", "hflip", "flips", "dihedral"] = "hflip"
    scales: Many[float] = Field((1.0,), min_length=1)
    crops: Literal["center", "five"] = "center"


class DeviceConfig(Section):
    kind: Literal["auto", "tpu", "cuda", "cpu", "xla-cpu"] = "auto"
    cores: Literal["auto"] | PositiveInt = "auto"
    precision: Literal["auto", "bf16", "fp16", "fp32"] = "auto"
    mode: Literal["data", "folds"] = "data"
    fill_cores: bool = False
    replay: bool = True
    compile_timeout: PositiveFloat = 1800.0
    step_timeout: PositiveFloat = 300.0
