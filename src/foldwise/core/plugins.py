"""Turn the name in a `{name, args}` config entry into the thing that it names."""

import importlib
import importlib.util
import inspect
import pkgutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from foldwise.core.errors import InputError, suggest
from foldwise.core.own_code import forget_if_edited, module_file, modules_behind
from foldwise.core.records import key_of

Factory = Callable[..., Any]
T = TypeVar("T")


def is_plugin(name: str) -> bool:
    """Whether `name` is `package.module:factory` or `file.py:factory`, and not one of timm's prefixes."""
    return ":" in name and not name.startswith(("hf-hub:", "hf_hub:", "local-dir:", "timm:"))


def plugin_file(name: str) -> Path | None:
    """The file that `file.py:factory` names."""
    source = name.rpartition(":")[0]
    return Path(source) if source.endswith(".py") else None


def resolve(name: str, built_in: Mapping[str, Factory], key: str) -> Factory:
    """The factory called `name`, from `built_in` or from the user's code. `key` is the config key."""
    if not is_plugin(name):
        if name not in built_in:
            raise InputError(f'{key}: there is none called "{name}".', suggest(name, built_in))
        return built_in[name]
    source, _, attribute = name.rpartition(":")
    try:
        file = plugin_file(name)
        own = modules_behind(found, source) if (found := file or module_file(source)) else []
        forget_if_edited(own)
        module = (
            _import_file(file, key_of([m.text for m in own])) if file else importlib.import_module(source)
        )
    except Exception as error:
        raise InputError(
            f"{key}: cannot import {source} ({type(error).__name__}: {error}).",
            "Name an installed module (package.module:factory) or a file (file.py:factory).",
        ) from error
    if not callable(factory := getattr(module, attribute, None)):
        names = [n for n, value in vars(module).items() if callable(value) and not n.startswith("_")]
        raise InputError(f'{key}: {source} has no function "{attribute}".', suggest(attribute, names))
    return factory


def call(factory: Factory, key: str, /, *args: Any, **kwargs: Any) -> Any:
    """Call a factory with the user's arguments, and blame `key` if it refuses them."""
    try:
        return factory(*args, **kwargs)
    except (TypeError, ValueError, AssertionError) as error:
        parameters = inspect.signature(factory).parameters.values()
        named = [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        takes = f" It takes: {', '.join(named[len(args) :])}." if named[len(args) :] else ""
        raise InputError(f"{key}: {error}", f"Correct {key}.args.{takes}") from error


def import_extra(module: str, extra: str, needed_by: str) -> ModuleType:
    """A library that only the optional dependencies called `extra` install."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{needed_by} needs {module}, which cannot be imported ({error}).",
            f"Run `pip install '.[{extra}]'` in the checkout.",
        ) from error


def implementations(base: type[T], package: str) -> list[type[T]]:
    """The concrete subclasses of `base` in `package`, so that a new file there needs no registering."""
    found: list[type[T]] = []
    for info in pkgutil.iter_modules(importlib.import_module(package).__path__, f"{package}."):
        classes = inspect.getmembers(importlib.import_module(info.name), inspect.isclass)
        found += [each for _, each in classes if each.__module__ == info.name and issubclass(each, base)]
    return [each for each in found if not inspect.isabstract(each)]


def _import_file(path: Path, key: str) -> ModuleType:
    # Named by content, so that a notebook sees an edited file without restarting its kernel.
    name = f"_foldwise_plugin_{key}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        assert spec and spec.loader
        sys.modules[name] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
