"""Everything from the download to the submission file."""

from typing import Any

from foldwise.commands.ensemble import ensemble
from foldwise.config import Config


def run(config: Config, fold: int | None = None) -> dict[str, Any]:
    # Each stage builds what it needs, so asking for the last one runs them all.
    return ensemble(config, fold)
