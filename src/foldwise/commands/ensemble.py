"""Blend runs and files, score the blend honestly and write the submission."""

from typing import Any

from foldwise.blending.blend import blend_fields
from foldwise.config import Config
from foldwise.session import Session


def ensemble(config: Config, fold: int | None = None) -> dict[str, Any]:
    with Session(config) as session:
        record = session.blend(fold)
    return blend_fields(record, session.paths.blend(config.name), session.competition, session.metric)
