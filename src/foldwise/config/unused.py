"""Keys that apply only together with others. One that is set in vain gets a warning."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from foldwise.config.schema import Config
from foldwise.core import plugins

_APPLIES_ONLY: list[tuple[str, str, Callable[[Config], object]]] = [
    ("folds.count folds.seed folds.deal folds.method", "without folds.file", lambda c: not c.folds.file),
    ("folds.column", "with folds.file", lambda c: c.folds.file),
    (
        "folds.allow_leaks",
        "with folds.file or folds.method",
        lambda c: c.folds.file or c.folds.method != "foldwise",
    ),
    (
        "folds.drop_duplicates",
        "with task.duplicates or folds.hash_distance",
        lambda c: c.task.duplicates or c.folds.hash_distance is not None,
    ),
    ("loader.prefetch", "with loader.workers above 0", lambda c: c.loader.workers != 0),
    (
        "model.items",
        "to rows of several images (task.images.items or task.images.files)",
        lambda c: c.task.images.stored.items > 1,
    ),
    (
        "model.pretrained",
        "to a plug-in as a file of weights; ask for its own in model.args",
        lambda c: c.model.pretrained is not True or not plugins.is_plugin(c.model.name),
    ),
    (
        "model.pretrained",
        "without train.init_from, whose weights come first",
        lambda c: not (c.train.init_from and isinstance(c.model.pretrained, Path)),
    ),
    (
        "train.plateau_patience train.plateau_factor",
        "with train.schedule=plateau",
        lambda c: c.train.schedule == "plateau",
    ),
    ("train.mix_probability", "with train.mixup or train.cutmix", lambda c: c.train.mixup or c.train.cutmix),
    (
        "train.mixup train.cutmix",
        "with train.mix_probability above 0 and train.batch_size above 1",
        lambda c: c.train.mix_probability and c.train.batch_size > 1,
    ),
    (
        "train.keep",
        "without train.early_stopping, which keeps the best epoch",
        lambda c: c.train.keep == "best" or not c.train.early_stopping,
    ),
    (
        "train.freeze_batchnorm train.optimizer.args.layer_decay",
        "where train.freeze_layers leaves some layers to learn",
        lambda c: c.train.freeze_layers != "all",
    ),
    (
        "train.optimizer.args.layer_decay_min_scale train.optimizer.args.layer_decay_no_opt_scale",
        "with train.optimizer.args.layer_decay",
        lambda c: c.train.optimizer.args.get("layer_decay"),
    ),
    (
        "train.pseudo_labels.min_confidence",
        "with train.pseudo_labels.teachers",
        lambda c: c.train.pseudo_labels.teachers,
    ),
    (
        "augment.transforms model.dropout train.epochs train.progressive train.lr train.head_lr "
        "train.optimizer train.weight_decay train.schedule train.warmup_epochs train.mixup train.cutmix "
        "train.ema train.accumulate train.clip_norm train.freeze_batchnorm train.freeze_layers train.keep "
        "train.early_stopping train.loggers",
        "without model.probe",
        lambda c: not c.model.probe,
    ),
    (
        "ensemble.columns",
        "to stackers, which ensemble.stack turns off",
        lambda c: c.ensemble.stack is not False,
    ),
    ("device.fill_cores", "with device.mode=folds", lambda c: c.device.mode == "folds"),
    ("device.cuda", "on a GPU", lambda c: c.device.kind in ("auto", "cuda")),
    ("device.compile", "off torch_xla, which has device.replay", lambda c: c.device.kind != "xla-cpu"),
    ("device.replay", "on XLA", lambda c: c.device.kind not in ("cpu", "cuda")),
]


def unused_keys(config: Config) -> Iterator[str]:
    """A sentence for each key that is set and does not apply."""
    for keys, when, applies in _APPLIES_ONLY:
        for key in keys.split():
            if _is_set(config, key) and not applies(config):
                yield f"{key} has no effect: it applies only {when}."


def _is_set(config: Config, key: str) -> bool:
    """Switching off what is off by default does not count."""
    value: Any = config
    default = None
    for part in key.split("."):
        is_section = isinstance(value, BaseModel)
        if part not in (value.model_fields_set if is_section else value or ()):
            return False
        default = type(value).model_fields[part].default if is_section else None
        value = getattr(value, part) if is_section else value[part]
    return bool(value or default)
