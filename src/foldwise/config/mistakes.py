"""Pydantic's errors, reworded as the key, the cause and the remedy."""

import difflib
from collections.abc import Iterator
from typing import Any, get_args

from pydantic import BaseModel, ValidationError

from foldwise.config.schema import Config
from foldwise.core.errors import InputError, suggest


def explain(error: ValidationError, origin: str) -> InputError:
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
        shown = "" if isinstance(detail["input"], dict) else f" (got {detail['input']!r})"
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
