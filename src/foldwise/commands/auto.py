"""From the data and a time budget to a submission, by runs that it chooses itself."""

import math
from typing import Any

from foldwise.blending.blend import blend_fields
from foldwise.config import Config
from foldwise.core import console
from foldwise.core.errors import InputError
from foldwise.device.plan import choose, launched_ranks
from foldwise.planner.auto.campaign import Outcome, run_auto
from foldwise.planner.auto.clock import Clock
from foldwise.runtime.job import deadline

_CONSTANT = "no model has done better in this time, so the submission gives every row the same answer"


def auto(config: Config, hours: float | None, started: float) -> dict[str, Any]:
    clock = Clock()
    outcome = run_auto(config, _budget(config, hours, started), started, clock)
    session, record = outcome.session, outcome.record
    result = blend_fields(record, session.paths.blend(config.name), session.competition, session.metric)
    if not record:
        result |= {"score": outcome.constant_score, "rows": len(session.truth.ids), "caveats": [_CONSTANT]}
        console.warn(f"{_CONSTANT}. Run it again, with more hours, and it goes on from here.")
    _say(outcome, result, clock.now() - started)
    return result | {"configs": [str(path) for path in outcome.configs]}


def _budget(config: Config, hours: float | None, started: float) -> float:
    """In seconds. train.hours and a notebook's own limit hold as well."""
    if launched_ranks() > 1:
        raise InputError(
            "auto does not run under torchrun.", "Start it plainly: it uses every core by itself."
        )
    if (hours := config.train.hours if hours is None else hours) is None:
        raise InputError("auto needs a time budget.", "Give one, as in HOURS=2 for make, or --hours 2.")
    if not 0 < hours < math.inf:
        raise InputError(f"--hours is {hours:g}.", "Give a number above 0, such as 0.5 for half an hour.")
    limit = deadline(config.train.hours, choose(config.device), started)
    return min(3600 * hours, limit - started if limit else math.inf)


def _say(outcome: Outcome, result: dict[str, Any], seconds: float) -> None:
    score = "undefined" if result["score"] is None else f"{result['score']:.4f}"
    where = f" The submission is {result['submission']}." if result["submission"] else ""
    nested = ", nested over the runs that it chose among" * bool(outcome.record)
    console.say(f"Done in {console.duration(seconds)}: {result['metric']} {score}{nested}.{where}")
    if outcome.configs:
        console.say("`make run` gives the same from these configs, in this order:")
    for path in outcome.configs:
        console.say(f"  {path}")
