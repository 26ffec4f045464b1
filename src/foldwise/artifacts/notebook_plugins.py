"""A plug-in named `__main__:factory` is saved under paths.data, and is a `file.py:factory` from then on."""

import re
import sys
from pathlib import Path
from typing import Any

from foldwise.artifacts.paths import Paths
from foldwise.artifacts.runs import RunRecord
from foldwise.core import console
from foldwise.core.errors import InputError
from foldwise.core.files import write_text
from foldwise.core.notebook_source import CannotTravel, module_text
from foldwise.core.records import key_of

_PREFIX = "__main__:"


def with_saved_plugins(settings: Any, paths: Paths, run: str, key: str = "") -> Any:
    """`settings`, part of the config of the run called `run`, naming files in place of `__main__`."""
    if isinstance(settings, dict):
        return {k: with_saved_plugins(v, paths, run, f"{key}.{k}".lstrip(".")) for k, v in settings.items()}
    if isinstance(settings, list):
        return [with_saved_plugins(item, paths, run, key) for item in settings]
    if not (isinstance(settings, str) and settings.startswith(_PREFIX)):
        return settings
    name = settings.removeprefix(_PREFIX)
    is_here = name in vars(sys.modules["__main__"])
    return f"{_save(name, paths, key) if is_here else _saved_before(name, paths, run, key)}:{name}"


def _save(name: str, paths: Paths, key: str) -> Path:
    try:
        text = module_text(name, sys.modules["__main__"])
    except CannotTravel as cause:
        raise InputError(
            f"{key}: {name} cannot be handed to the training process, because {cause}.",
            "Define it at the top level of a plain cell, after the things that it uses, or in a file "
            f"(file.py:{name}). Have it load large data itself.",
        ) from None
    if not (path := paths.plugin(key_of(text))).is_file():
        write_text(path, text)
    return path


def _saved_before(name: str, paths: Paths, run: str, key: str) -> Path:
    """For a later process, such as the command line, in which the notebook's cells never ran."""
    record = RunRecord.find(paths.run(run).record)
    found = record and re.search(rf"(\w+)/{paths.plugin('').name}:{re.escape(name)}'", repr(record.config))
    if found and (path := paths.plugin(found[1])).is_file():
        console.say(f"{key}: {name} is not defined here, so the run's own copy is used ({path}).")
        return path
    raise InputError(
        f'{key}: this notebook or script defines no "{name}".',
        f"Run the cell that defines it first, or name a file (file.py:{name}).",
    )
