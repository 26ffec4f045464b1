"""Lets the config that was given to `auto` serve the commands that read its blend."""

from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec

from foldwise.artifacts.blends import BlendRecord
from foldwise.artifacts.paths import Paths
from foldwise.config import Config, load_config
from foldwise.core import console
from foldwise.core.errors import InputError
from foldwise.planner.auto.facts import Stated
from foldwise.planner.auto.plan import Plan
from foldwise.planner.derived import derive

Options = ParamSpec("Options")
Command = Callable[Concatenate[Config, Options], dict[str, Any]]


def after_auto(command: Command[Options]) -> Command[Options]:
    """While the stored blend is auto's, the command's config gets its members and what it found out.

    All other keys are the user's as they are today, so a change to one is held against the blend as ever.
    """

    @wraps(command)
    def run(config: Config, /, *args: Options.args, **options: Options.kwargs) -> dict[str, Any]:
        paths = Paths(config.paths.data, config.paths.submissions)
        written = paths.auto(config.name) / f"{config.name}.yaml"
        if not (completed := _completed(config, written, paths.blend(config.name).record)):
            return command(config, *args, **options)
        try:
            return command(completed, *args, **options)
        except InputError as error:
            if "`make ensemble`" in error.remedy:  # The user's config would train a run of its own instead.
                error.remedy += f" `auto` made this blend, so give that command CONFIG={written}."
            raise

    return run


def _completed(config: Config, written: Path, record: Path) -> Config | None:
    """None unless the blend in `record` is the one that auto has `written` down."""
    blend = plan = None
    with suppress(InputError):
        ensemble = load_config(written).ensemble
        blend, plan = BlendRecord.find(record), Plan.find(written.with_name("plan.json"))
    if not blend or not plan:
        return None
    if {m.run for m in blend.members if m.run} != {m for m in ensemble.members if isinstance(m, str)}:
        return None
    stated = Stated.of(config)
    if found := {key: value for key, value in plan.settings.items() if not stated.has(key)}:
        console.say(f"As `auto` found: {', '.join(f'{key}={value}' for key, value in found.items())}.")
    return derive(config, config.name, found).model_copy(update={"ensemble": ensemble})
