"""A config with a few keys changed, and the YAML file that holds all of it."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from foldwise.config import Config, load_config
from foldwise.config.yaml_text import dump_yaml
from foldwise.core.files import write_text


def derive(base: Config, name: str, changes: Mapping[str, Any]) -> Config:
    """`base` under another name, with `changes` by dotted key laid over it as overrides are."""
    tree = base.model_dump(mode="json", exclude_unset=True, exclude={"sweep"})
    # Another name clears the args beside it, so it must come before any new ones.
    keys = sorted(changes, key=lambda key: ".args" in key)
    overrides = [f"{key}={json.dumps(changes[key], ensure_ascii=False, default=str)}" for key in keys]
    return load_config(tree, [*overrides, f"name={name}"])


def write_config(config: Config, path: Path, comment: str = "") -> None:
    """The file extends nothing, so no later edit of another one changes what it means."""
    heading = "".join(f"# {line}\n" for line in comment.splitlines())
    write_text(path, heading + dump_yaml(config.model_dump(mode="json", exclude_unset=True)))
