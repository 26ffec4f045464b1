"""The part of a config that shapes a run's weights, in a form that is the same on every machine."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from foldwise.artifacts.runs import RunRecord
from foldwise.config import Config
from foldwise.core import plugins
from foldwise.core.records import key_of

_SHAPES_WEIGHTS: dict[str, Any] = {
    "task": {"images": {"windows"}},
    "shards": {"size"},
    "augment": True,
    "model": True,
    "train": True,
}
_CHOOSES_WHAT_AND_WHEN = {"train": {"seeds", "refit", "hours", "checkpoint_minutes", "resume_from"}}


def recipe_of(config: Config) -> dict[str, Any]:
    tree = config.model_dump(
        mode="json", include=_SHAPES_WEIGHTS, exclude=_CHOOSES_WHAT_AND_WHEN, exclude_defaults=True
    )
    recipe = dict(dotted(_portable(tree)))
    if isinstance(config.model.pretrained, Path):
        recipe["model.pretrained"] = config.model.pretrained.name
    return recipe


def changed_keys(config: Config, record: RunRecord) -> list[str]:
    """The keys in which `config` would train something else than the run that `record` describes."""
    recipe = recipe_of(config)
    return sorted(key for key in recipe | record.recipe if recipe.get(key) != record.recipe.get(key))


def _portable(value: Any) -> Any:
    """Name a plug-in file by its content: it may move, and an edit makes it another plug-in."""
    if isinstance(value, dict):
        return {key: _portable(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_portable(item) for item in value]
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
