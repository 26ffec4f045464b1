"""From a file, a shipped name or a dict, with overrides, to a checked Config."""

import os
from collections.abc import Iterable, Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from foldwise.config import yaml_text
from foldwise.config.mistakes import explain
from foldwise.config.schema import Config
from foldwise.core.errors import InputError, suggest

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | Config
Tree = dict[str, Any]


def load_config(source: ConfigSource, overrides: Iterable[str] = ()) -> Config:
    if isinstance(source, Config):
        origin, tree = "config", source.model_dump(mode="json", exclude_unset=True)
    elif isinstance(source, Mapping):
        origin, tree = "config", _extended(dict(source), Path(), ())
    else:
        path = _find(os.fspath(source), Path())
        origin, tree = str(path), _read(path, ())
    for override in overrides:
        tree = _merged(tree, _parse_override(override))
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        raise explain(error, origin) from error


def shipped_configs() -> dict[str, Path]:
    folder = Path(str(resources.files("foldwise"))) / "configs"
    return {path.stem: path for path in sorted(folder.glob("*.yaml"))}


def _find(name: str, folder: Path) -> Path:
    """A file from `folder`, or else the shipped config called `cassava` or `configs/cassava.yaml`."""
    path = folder / Path(name).expanduser()
    if path.is_file():
        return path
    shipped = shipped_configs()
    stem = name.removeprefix("configs/").removesuffix(".yaml")
    if stem in shipped and name != f"{stem}.yaml":
        return shipped[stem]
    raise InputError(
        f"{path}: there is no such config file.",
        f"Give the path of a YAML file, or the name of a shipped config. {suggest(path.stem, shipped)}",
    )


def _read(path: Path, children: tuple[Path, ...]) -> Tree:
    if path.resolve() in children:
        raise InputError(f"{path} extends itself.", "Break the circle of `extends:` lines.")
    tree = yaml_text.parse(path.read_bytes(), str(path))
    if not isinstance(tree, dict):
        raise InputError(f"{path} holds no config keys.", "A config starts like `task: {root: FOLDER}`.")
    # A name is never inherited: two configs with one name would share one run.
    tree["name"] = tree.get("name") or path.stem
    return _extended(tree, path.parent, (*children, path.resolve()))


def _extended(tree: Tree, folder: Path, children: tuple[Path, ...]) -> Tree:
    parent = tree.pop("extends", None)
    # A section whose keys are all commented out reads as null.
    tree = {key: value for key, value in tree.items() if value is not None or key not in Config.model_fields}
    if parent is None:
        return tree
    if not isinstance(parent, str):
        raise InputError(f"extends: {parent} is not one config.", "Name one file or one shipped config.")
    return _merged(_read(_find(parent, folder), children), tree)


def _merged(base: Any, change: Any) -> Any:
    if not isinstance(change, dict):
        return change
    if isinstance(base, str) and "args" in change:
        base = {"name": base}
    if not isinstance(base, dict):
        return change
    if "args" in base and change.get("name", base.get("name")) != base.get("name"):
        base = base | {"args": {}}  # One factory's arguments mean nothing to another.
    return base | {key: _merged(base.get(key), value) for key, value in change.items()}


def _parse_override(override: str) -> Tree:
    key, equals, text = override.partition("=")
    if not equals or not key.strip():
        raise InputError(f'"{override}" is not an override.', "Write key=value, such as train.epochs=3.")
    value: Any = text if key == "name" else yaml_text.parse(text, key)
    for part in reversed(key.strip().split(".")):
        value = {part: value}
    return value
