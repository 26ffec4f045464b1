"""Blend runs and files, score the blend honestly and write the submission."""

from typing import Any

from foldwise.config import Config
from foldwise.session import Session

_REPORTED = {"score", "in_sample_score", "interval", "gain", "thresholds", "method", "rows", "caveats"}


def ensemble(config: Config, fold: int | None = None) -> dict[str, Any]:
    with Session(config) as session:
        record = session.blend(fold)
    files = session.paths.blend(config.name)
    return {
        "submission": str(files.submission) if len(session.competition.test) else None,
        "weights": {member.name: member.weight for member in record.members},
        "scores": {member.name: member.score for member in record.members},
        "metric": session.metric.name,
        "oof": str(files.oof),
        "stacker": record.stacker and record.stacker.name,
        "stacking": record.stacking and record.stacking.model_dump(mode="json"),
    } | record.model_dump(include=_REPORTED, mode="json")
