"""Write docs/config.md from the config models: `python docs/make_config_page.py`."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from foldwise.config import Config
from foldwise.config.loading import sections_in
from foldwise.config.section import Spec

_ENTRY = {tuple: "[].", dict: ".NAME."}

INTRODUCTION = """\
# Config keys

<!-- Written by docs/make_config_page.py, from the models in src/foldwise/config/. -->

A config is a YAML file. `extends:` names one other file, relative to this one, or a shipped config such as
`cassava`. Sections are merged key by key, and lists are replaced. Overrides come last:

```sh
make train CONFIG=mine.yaml SET="name=wider train.epochs=3 model.args.drop_path_rate=0.1"
```

```python
foldwise.train("mine.yaml", "name=wider", "train.epochs=3", fold=0)
```

Relative paths start at the working directory, and those under `task` at `task.root`. An unknown key is an
error. A list of one item may be written without brackets, and `{name, args}` as the name alone.
"""


def page() -> str:
    tables: dict[str, list[str]] = {}
    for key, default, description in _keys(Config, ""):
        heading = key.partition(".")[0] if "." in key else "The run"
        tables.setdefault(heading, []).append(f"| `{key}` | {default} | {description} |\n")
    header = "| key | default | meaning |\n|---|---|---|\n"
    return INTRODUCTION + "".join(f"\n## {name}\n\n{header}{''.join(rows)}" for name, rows in tables.items())


def _keys(model: type[BaseModel], prefix: str) -> Iterator[tuple[str, str, str]]:
    for name, field in model.model_fields.items():
        inner = [section for section in sections_in(field.annotation) if section is not Spec]
        if field.description or not inner:
            default = _shown(field.get_default(call_default_factory=True)) if not field.is_required() else ""
            required = field.is_required() and any(mark in prefix for mark in _ENTRY.values())
            meaning = f"{field.description or ''}{_choices(field.annotation, field.description or '')}"
            yield prefix + name, "required" if required else default, meaning.replace("|", "\\|")
        for section in inner:
            yield from _keys(section, f"{prefix}{name}{_ENTRY.get(get_origin(field.annotation), '.')}")


def _choices(annotation: Any, description: str) -> str:
    """The values that a key takes, unless its description names them all."""
    values = [str(value) for value in _literals(annotation)]
    if all(re.search(rf"\b{value}\b", description) for value in values):
        return ""
    return (" Choices: " if values[1:] else " Or ") + ", ".join(f"`{value}`" for value in values) + "."


def _literals(annotation: Any) -> list[Any]:
    arguments = get_args(annotation)
    return [*arguments] if get_origin(annotation) is Literal else [v for a in arguments for v in _literals(a)]


def _shown(default: object) -> str:
    value = to_jsonable_python(default.name if isinstance(default, Spec) else default)
    return "" if value in (None, [], {}) else "`{}`".format(json.dumps(value).replace('"', ""))


if __name__ == "__main__":
    Path(__file__).with_name("config.md").write_text(page(), encoding="utf-8")
