"""Keys under `model`, `train`, `predict` and `device`."""

from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt, field_validator, model_validator

from foldwise.config.heads import TrainedHead
from foldwise.config.input import Resize
from foldwise.config.section import Many, Probability, Section, Spec

Side = Annotated[int, Field(ge=8)]


def _key(default: Any, description: str, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


class ProbeConfig(Section):
    # Without a default, so that a probe is never left out of a recipe's keys.
    views: Literal["plain", "hflip", "flips", "dihedral"] = Field(
        description="The views of each training row that the head learns from, named as in predict.tta. "
        "`plain` unless given."
    )
    weight_decay: PositiveFloat | None = _key(
        None, "Of the standardised features' weights. By default each fold picks it within its training rows."
    )

    @property
    def as_tta(self) -> "PredictConfig":
        return PredictConfig(tta="none" if self.views == "plain" else self.views)


class ModelConfig(Spec):
    name: str = _key(
        "resnet18.a1_in1k",
        "Any timm model, also as `hf-hub:REPO` or `local-dir:FOLDER`; a vision model from transformers, as "
        "`OWNER/MODEL` or `local-dir:FOLDER`; or a plug-in, called as `factory(num_classes=N, **args)`.",
    )
    args: dict[str, Any] = _key({}, "Passed to `timm.create_model` or the plug-in, as `drop_path_rate: 0.1`.")
    pretrained: bool | Path = _key(
        True, "true takes the weights from the hub, a path takes them from that file, false starts afresh."
    )
    pooling: Literal["mean", "max", "gem", "multilevel"] | None = _key(
        None,
        "How the last feature map is pooled. `gem` learns its power. `multilevel` joins the mean, the "
        "standard deviation and any class token at four depths. By default the model's own way.",
    )
    items: Literal["mean", "max", "attention", "lstm", "gru", "3d"] = _key(
        "mean", "How a row's slices, tiles or images become one. `3d` makes the backbone itself 3D."
    )
    decoder: Spec | None = _key(
        None, "For masks: unet (the default), unet++, fpn or deeplabv3+. Each takes a `width` in its args."
    )
    presence: bool = _key(False, "For masks: also learn whether each class is in the image at all.")
    dropout: float = _key(0.0, "Dropout before the classifier.", ge=0, lt=1)
    dropout_samples: PositiveInt = _key(1, "Multi-sample dropout: how many masks are averaged.")
    metadata: Many[str] = _key((), "Table columns that the network sees beside the image.")
    probe: ProbeConfig | None = _key(
        None, "true, or the keys below, freezes the backbone and fits a linear head on cached embeddings."
    )

    @field_validator("probe", mode="before")
    @classmethod
    def _probe_in_full(cls, value: Any) -> Any:
        value = {} if value is True else None if value is False else value
        return {"views": "plain"} | value if isinstance(value, dict) else value

    @property
    def learns_items(self) -> bool:
        return self.items in ("attention", "lstm", "gru")

    @model_validator(mode="after")
    def _probe_is_linear(self) -> Self:
        if self.probe and self.learns_items:
            raise ValueError(f"a probe cannot learn model.items={self.items}, so take mean, max or 3d")
        return self

    @model_validator(mode="after")
    def _samples_need_dropout(self) -> Self:
        if self.dropout_samples > 1 and not self.dropout:
            raise ValueError("dropout_samples does nothing unless model.dropout is above 0")
        return self


class PseudoLabelConfig(Section):
    teachers: Many[str] = _key(
        (), "Runs whose test predictions are learned from. Fold k takes only models that held fold k out."
    )
    min_confidence: Probability = _key(0.0, "Test rows whose likeliest label is less sure are left out.")


class TrainConfig(Section):
    epochs: PositiveInt = _key(10, "Passes over the training rows.")
    batch_size: PositiveInt = _key(32, "Rows in a step, over all cores.")
    image_size: Side | tuple[Side, Side] = _key(224, "What the network sees: a square's side, or `[H, W]`.")
    progressive: Many[Annotated[float, Field(gt=0, lt=1)]] = _key(
        (),
        "Progressive resizing: one or two shares of image_size, as `[0.5, 0.75]`, at which the first "
        "epochs train. All sizes get equally many epochs.",
        max_length=2,
    )
    resize: Resize | None = _key(
        None,
        "How an image of other proportions comes to fit: `crop` takes its middle, `squash` and `pad` keep "
        "all of it. The default is `crop`, or `squash` for masks and where augment.transforms has a Resize. "
        "For masks, `tile` trains on tiles and predicts by overlapping windows.",
    )
    lr: PositiveFloat = _key(1e-3, "The peak learning rate.")
    head_lr: PositiveFloat | None = _key(None, "A separate peak rate for the classifier.")
    optimizer: Spec = _key(
        Spec(name="adamw"), "Any timm optimizer, or a plug-in, called as `factory(groups, lr=LR, **args)`."
    )
    weight_decay: float = _key(0.01, "Biases, norms and embeddings are spared.", ge=0)
    schedule: Literal["cosine", "plateau", "constant"] = _key("cosine", "The rate after the warm-up.")
    warmup_epochs: float = _key(0.5, "A linear rise of the rate, over at most half of the run.", ge=0)
    plateau_patience: int = _key(1, "Epochs without gain that `plateau` lets pass.", ge=0)
    plateau_factor: float = _key(0.2, "What `plateau` then multiplies the rate by.", gt=0, lt=1)
    loss: Spec | None = _key(
        None,
        "cross_entropy (the default; also bce), focal (`gamma`) or bi_tempered (`t1`, `t2`). For regression "
        "mse (the default), mae or huber (`delta`). For identification arcface (`scale`, `margin`). "
        "For masks a sum of bce, dice, focal and lovasz, by default `bce+dice`. "
        "A plug-in's factory returns `loss(logits, targets)`.",
    )
    label_smoothing: float = _key(0.0, "The share of a label that is spread over all classes.", ge=0, lt=1)
    class_weights: Literal["balanced"] | dict[str, PositiveFloat] | None = _key(
        None, "Weights in the loss: `balanced`, or `{class: weight}`. For multilabel, of a label's positives."
    )
    balanced_sampling: bool = _key(False, "Draw every class equally often. An epoch keeps its length.")
    positive_share: float | None = _key(
        None, "The share of each batch that has a positive label. An epoch keeps its length.", gt=0, lt=1
    )
    fine_label: str | None = _key(
        None, "A column with finer classes to train on. Their probabilities are summed into the task's."
    )
    heads: dict[str, TrainedHead] = Field(
        default_factory=dict,
        description="Each head's own loss and weight, by name. A name that is not one of the task's heads is "
        "a column to learn as an auxiliary head, which is not predicted or scored. See docs/labels.md.",
    )
    mixup: float = _key(0.0, "Mixup's alpha; 0 is off.", ge=0)
    cutmix: float = _key(0.0, "CutMix's alpha; 0 is off. With both on, each takes half of the batches.", ge=0)
    mix_probability: Probability = _key(1.0, "The share of batches that are mixed.")
    ema: float | None = _key(
        None, "The decay of a moving average of the weights, which then does the predicting.", gt=0, lt=1
    )
    accumulate: PositiveInt = _key(1, "Batches whose gradients are summed for one update.")
    clip_norm: PositiveFloat | None = _key(None, "The largest norm that the gradient may have.")
    freeze_batchnorm: bool = _key(False, "Keep BatchNorm's statistics and weights as they were pretrained.")
    freeze_layers: NonNegativeInt | Literal["all"] = _key(
        0, "How many of the backbone's first layers stay as they are: the stem is one, and so is each block."
    )
    keep: Literal["last", "best"] = _key(
        "last", "Which epoch is kept. `best` is picked on the validation rows, so its score is optimistic."
    )
    early_stopping: PositiveInt | None = _key(
        None, "Stop after this many epochs without gain, and keep the best one."
    )
    init_from: str | None = _key(
        None, "An earlier run, at any image size. Each fold starts from its model for the same fold."
    )
    pseudo_labels: PseudoLabelConfig = PseudoLabelConfig()
    folds: Many[NonNegativeInt] = _key(
        (), "Train only these folds. The default is all, and FOLD overrules it."
    )
    seeds: Many[int] = _key(
        (0,), "Every fold is trained once for each. More can be added later.", min_length=1
    )
    refit: bool = _key(False, "Also train on all rows. That model joins the folds for the test rows.")
    hours: PositiveFloat | None = _key(
        None, "Stop and save before this time is up. On Kaggle the default is the notebook's own limit."
    )
    checkpoint_minutes: PositiveFloat = _key(15.0, "The longest time between checkpoints inside an epoch.")
    resume_from: Path | None = _key(
        None, "A folder with an earlier copy of this run to go on from. Kaggle's inputs are searched anyway."
    )

    @model_validator(mode="after")
    def _sizes_rise(self) -> Self:
        if list(self.progressive) != sorted(set(self.progressive)):
            raise ValueError("progressive must rise, as in [0.5, 0.75]")
        return self

    loggers: Many[Spec] = _key(
        (), "Where the curves also go: `tensorboard`, `wandb` (its args go to `wandb.init`) or a plug-in."
    )

    @model_validator(mode="after")
    def _one_way_to_sample(self) -> Self:
        if self.balanced_sampling and self.positive_share:
            raise ValueError("balanced_sampling and positive_share both choose the rows, so leave out one")
        return self

    @property
    def label_columns(self) -> tuple[str, ...]:
        """The table's other columns that may be learned beside the task's labels."""
        heads = (column for name, head in self.heads.items() for column in head.target or (name,))
        return (*filter(None, [self.fine_label]), *heads)


class PredictConfig(Section):
    tta: Literal["none", "hflip", "flips", "dihedral"] = _key(
        "hflip", "1, 2, 4 or 8 views: `flips` adds the vertical ones, `dihedral` the transposes."
    )
    scales: Many[Annotated[float, Field(gt=0, le=1)]] = _key(
        (1.0,), "The side of each crop, as a share of the image's shorter side.", min_length=1
    )
    crops: Literal["center", "five"] = _key("center", "At each scale: the centre, or the corners as well.")


class DeviceConfig(Section):
    kind: Literal["auto", "tpu", "cuda", "cpu", "xla-cpu"] = _key(
        "auto", "`auto` takes a TPU, else the GPUs, else the CPU. `xla-cpu` is the TPU's code path on CPUs."
    )
    cores: Literal["auto"] | PositiveInt = _key(
        "auto", "TPU cores, GPUs or CPU processes. Not getting this many is an error. xla-cpu defaults to 8."
    )
    precision: Literal["auto", "bf16", "fp16", "fp32"] = _key(
        "auto",
        "`auto` is bf16 on XLA and on GPUs that have it, fp16 on other GPUs, and fp32 on a CPU unless a long "
        "run is clearly quicker in bf16.",
    )
    mode: Literal["data", "folds"] = _key("data", "`data`: all cores on one fold. `folds`: one fold a core.")
    fill_cores: bool = _key(False, "With `mode: folds`, train extra seeds on cores that would be idle.")
    compile: Literal["auto"] | bool = _key(
        "auto",
        "Compile the training step on a CPU, a GPU or TorchTPU. `auto` does so where the run is long enough "
        "to win the time back.",
    )
    cuda: Many[Literal["stream", "graphs", "shards"]] = _key(
        (),
        "Faster paths on a GPU: copy batches on a `stream` of their own, launch a small model's step as "
        "CUDA `graphs`, and keep the `shards` on the GPU when they fit.",
    )
    replay: bool = _key(True, "On XLA, trace the step once and replay it. false traces it for every batch.")
    compile_timeout: PositiveFloat = _key(
        1800.0, "Seconds of silence that count as a hang while starting, compiling or saving."
    )
    step_timeout: PositiveFloat = _key(300.0, "Seconds of silence that count as a hang at any other time.")
