"""From a file, a shipped name or a dict, with overrides, to a checked Config or to the key that is wrong."""

import difflib
import os
from collections.abc import Iterable, Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from foldwise.config.schema import Config
from foldwise.config.yaml_text import MOST_BYTES, parse_yaml
from foldwise.core.errors import InputError, suggest
from foldwise.core.plugins import plugin_file

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | Config
Tree = dict[str, Any]


def load_config(source: ConfigSource, overrides: Iterable[str] = ()) -> Config:
    folder = Path()
    if isinstance(source, Config):
        origin, tree = "config", source.model_dump(mode="json", exclude_unset=True)
    elif isinstance(source, Mapping):
        origin, tree = "config", _extended(dict(source), Path(), ())
    else:
        path = _find(os.fspath(source), Path())
        origin, tree, folder = str(path), _read(path, ()), path.parent
    for override in overrides:
        tree = _merged(tree, _with_plugins_beside(_parse_override(override), folder))
    try:
        return Config.model_validate(tree)
    except ValidationError as error:
        raise _explained(error, origin) from error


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
        f"Give a YAML file, a run's folder or the name of a shipped config. {suggest(path.stem, shipped)}",
    )


def _read(path: Path, children: tuple[Path, ...]) -> Tree:
    if path.resolve() in children:
        raise InputError(f"{path} extends itself.", "Break the circle of `extends:` lines.")
    with path.open("rb") as file:
        tree = _with_plugins_beside(parse_yaml(file.read(MOST_BYTES + 1), str(path)), path.parent)
    if not isinstance(tree, dict):
        raise InputError(f"{path} holds no config keys.", "A config starts like `task: {root: FOLDER}`.")
    # A name is never inherited: two configs with one name would share one run.
    tree["name"] = tree.get("name") or path.stem
    return _extended(tree, path.parent, (*children, path.resolve()))


def _with_plugins_beside(value: Any, folder: Path) -> Any:
    """A plug-in's file is looked for in the working directory, and then in its config's `folder`."""
    if isinstance(value, dict):
        return {key: _with_plugins_beside(item, folder) for key, item in value.items()}
    if isinstance(value, list):
        return [_with_plugins_beside(item, folder) for item in value]
    file = plugin_file(value) if isinstance(value, str) else None
    if file and not os.path.isfile(file) and os.path.isfile(folder / file):  # noqa: PTH113 (it may be no path)
        return f"{folder / file}:{value.rpartition(':')[2]}"
    return value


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
    value: Any = text if key == "name" else parse_yaml(text, key)
    # Under sweep.values, a whole dotted key is one name.
    for part in reversed(key.strip().split(".", 2 if key.strip().startswith("sweep.values.") else -1)):
        value = {part: value}
    return value


def _explained(error: ValidationError, origin: str) -> InputError:
    """Pydantic's errors, reworded as the key, the cause and the remedy."""
    keys = list(_keys(Config))
    causes: dict[str, list[str]] = {}
    remedy = "Correct it in the file or the override. docs/config.md lists every key."
    for detail in error.errors():
        key = _known_prefix(detail["loc"], keys)
        if detail["type"] == "extra_forbidden":
            unknown = f"{key}.{detail['loc'][-1]}".lstrip(".")
            return InputError(f'{origin}: there is no key "{unknown}".', _nearest_key(unknown, keys))
        cause = detail["msg"].removeprefix("Value error, ").removeprefix("Input ")
        if detail["type"] == "missing":
            cause = "is required"
        elif detail["type"] == "string_pattern_mismatch" and key == "name":
            cause = "names a folder, so it should start with a letter or digit and hold no slash"
        elif detail["type"] == "model_type":
            cause = f"should hold keys, such as {next(k for k in keys if k.startswith(f'{key}.'))}"
        shown = "" if isinstance(detail["input"], dict) else f" (got {detail['input']!r:.200})"
        causes.setdefault(f"{key}{shown}", []).append(cause)
    lines = [f"{origin}: {key}: {', or '.join(dict.fromkeys(found))}." for key, found in causes.items()]
    return InputError("\n".join(lines), remedy)


def _nearest_key(unknown: str, keys: list[str]) -> str:
    section, _, leaf = unknown.rpartition(".")
    siblings = {key.rpartition(".")[2]: key for key in keys if key.rpartition(".")[0] == section}
    near = [siblings[name] for name in difflib.get_close_matches(leaf.lower(), siblings, n=1, cutoff=0.75)]
    misplaced = [key for key in keys if key.rpartition(".")[2] == leaf]
    if found := near or misplaced:
        return "Did you mean " + " or ".join(f'"{key}"' for key in found) + "?"
    return suggest(leaf, siblings)


def _known_prefix(location: tuple[int | str, ...], keys: list[str]) -> str:
    """The dotted key in a location, without list positions and the names of a union's branches."""
    key = ""
    for part in location:
        if (longer := f"{key}.{part}".lstrip(".")) in keys:
            key = longer
    return key


def _keys(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield prefix + name
        for section in sections_in(field.annotation):
            yield from _keys(section, f"{prefix}{name}.")


def sections_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from sections_in(argument)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
