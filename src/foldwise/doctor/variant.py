"""A config with a few keys changed, for a trial."""

from typing import Any

from foldwise.config import Config


def variant(config: Config, **sections: dict[str, Any]) -> Config:
    changed = {name: getattr(config, name).model_copy(update=keys) for name, keys in sections.items()}
    return config.model_copy(update=changed)
