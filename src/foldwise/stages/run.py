"""Everything from the download to the submission file."""

from typing import Any

from foldwise.core.config import Config
from foldwise.stages.ensemble import ensemble


def run(config: Config, fold: int | None = None) -> dict[str, Any]:
    # Each stage builds what it needs, so asking for the last one runs them all.
    return ensemble(config, fold)
