"""The part of a config that shapes a run's weights."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from foldwise.config.images import AugmentConfig
from foldwise.config.input import InputSpec
from foldwise.config.training import ModelConfig, TrainConfig
from foldwise.core import plugins
from foldwise.core.records import key_of


@dataclass(frozen=True)
class Recipe:
    input: InputSpec
    augment: AugmentConfig
    model: ModelConfig
    train: TrainConfig

    def changed(self, **sections: dict[str, Any]) -> Self:
        """With a few keys changed, for a trial."""
        return replace(self, **{s: getattr(self, s).model_copy(update=keys) for s, keys in sections.items()})


def portable(value: Any) -> Any:
    """Name a plug-in file by its content: it may move, and an edit makes it another plug-in."""
    if isinstance(value, dict):
        return {key: portable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [portable(item) for item in value]
    if isinstance(value, str) and (file := plugins.plugin_file(value)) and file.is_file():
        return f"{key_of(file.read_text(encoding='utf-8'))}:{value.rpartition(':')[2]}"
    return value


def dotted(tree: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Each leaf of a config, under a key such as train.lr."""
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from dotted(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
