"""Predict the out-of-fold and test rows with TTA, and average the run's models."""

from typing import Any

from foldwise.config import Config
from foldwise.session import Session


def predict(config: Config, fold: int | None = None) -> dict[str, Any]:
    with Session(config) as session:
        record = session.predict(session.train(fold))
    scores = record.model_dump(include={"score", "score_without_tta", "views", "notes"}, mode="json")
    return {"oof": str(session.run.oof), "test": str(session.run.test), **scores}
