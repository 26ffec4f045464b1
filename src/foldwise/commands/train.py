"""Train the folds that are not finished, building first whatever they need."""

from typing import Any

from foldwise.config import Config
from foldwise.core import console
from foldwise.device.plan import choose, is_follower
from foldwise.session import Session


def train(config: Config, fold: int | None = None) -> dict[str, Any]:
    with Session(config) as session:
        results = session.train(fold, same_data=True)
        if is_follower():  # The first rank may still be saving, and on another machine.
            return {}
        run, results = session.run, session.validate(results)
    scored = [result for result in results if result.fit.fold is not None]
    metric = session.competition.task.metric.name
    for result in scored:
        score = "undefined" if result.score is None else f"{result.score:.4f}"
        picked = " (the epoch was picked on these rows)" * (result.epoch_choice == "best")
        console.say(f"{result.fit}: {metric} {score}{picked}, in {run.fit(result.fit).path}")
    by_core = config.device.mode == "folds"
    return {
        "run": str(run.path),
        "cores": choose(config.device).cores if by_core else max(result.cores for result in results),
        "folds": [
            {
                **result.fit.model_dump(),
                **result.model_dump(include={"score", "compiles", "fallbacks"}),
                "oof": str(run.fit(result.fit).oof),
                "checkpoint": str(run.fit(result.fit).checkpoint),
            }
            for result in scored
        ],
    }
