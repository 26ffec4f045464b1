"""Train the trials of the config's `sweep:` section, and say how far the best one can be trusted."""

import math
from collections.abc import Sequence
from typing import Any

from foldwise.blending.assessment import number, span
from foldwise.config import Config, load_config
from foldwise.core import console
from foldwise.core.errors import FoldwiseError, InputError, some
from foldwise.core.files import locked
from foldwise.device.plan import choose, launched_ranks
from foldwise.planner.sweep.scheduler import Scheduler
from foldwise.planner.sweep.space import Space, describe, shown
from foldwise.planner.sweep.trial import Trial
from foldwise.report.runs import gather
from foldwise.report.standings import VERDICTS, Standing, standings
from foldwise.session import Session


def sweep(config: Config, fold: int | None = None, hours: float | None = None) -> dict[str, Any]:
    if hours is not None and not 0 < hours < math.inf:
        raise InputError(f"--hours is {hours}.", "Give a number above 0, as in --hours 0.5.")
    if launched_ranks() > 1:
        raise InputError("A sweep does not run under torchrun.", "Leave it out: every GPU is used anyway.")
    space = Space(_for_trials(config))
    hours = min(filter(None, [hours, config.train.hours]), default=None)
    with Session(space.base) as session:
        scheduler = Scheduler(space, session, fold, hours)
        with locked(session.paths.sweep(config.name), wait=False):
            scheduler.run()
    rows, shared = _compare(session, scheduler)
    console.say(f"On {shared:,} of the {len(session.truth.ids):,} training rows:")
    _say_table(rows, session.metric.name, list(space.values))
    scored = [row for row in rows if row["score"] is not None]
    left = scheduler.not_begun + sum(trial.is_active for trial in scheduler.trials)
    close = [row["name"] for row in scored[1:] if not row["beyond_noise"]]
    result = {
        "runs": rows,
        "best": scored[0]["name"] if scored else None,
        "config": scored[0]["config"] if scored else None,
        "within_noise": close,
        "metric": session.metric.name,
        "left": left,
    }
    if scored:
        _say_verdict(scored, close, len(rows))
    elif not left:
        raise FoldwiseError("No trial of the sweep has a score.", "The reason for each is above.")
    time_is_up = f"The time is up, with {left} of the trials left. The same command goes on."
    if left:
        console.say(time_is_up)
    return result if scored else result | {"stopped": time_is_up}


def _for_trials(config: Config) -> Config:
    """A trial stands alone and has a core to itself, in the sweep and under `make run`."""
    tree = config.model_dump(
        mode="json", exclude_unset=True, exclude={"ensemble": True, "device": {"fill_cores"}}
    )
    is_open = "mode" not in config.device.model_fields_set
    return load_config(tree, ["device.mode=folds"] * (is_open and choose(config.device).cores > 1))


def _compare(session: Session, scheduler: Scheduler) -> tuple[list[dict[str, Any]], int]:
    """The finished trials as `make runs` ranks them, then the others, and how many rows score them."""
    trials = {trial.name: trial for trial in scheduler.trials}
    finished = [trial.run for trial in trials.values() if trial.record.state == "finished"]
    runs, left_out = gather(finished, session.stored_oof, session.metric, session.truth, {})
    for reason in left_out:
        console.warn(f"left out: {reason}")
    found, shared = standings(runs, session.metric, scheduler.truth)
    ranked = {standing.run.name: standing for standing in found}
    rows = [
        _fields(trials[name], ranked.get(name)) | {"config": str(scheduler.config_file(name))}
        for name in dict.fromkeys([*ranked, *trials])
    ]
    return rows, len(shared.ids)


def _fields(trial: Trial, standing: Standing | None) -> dict[str, Any]:
    record, alone = trial.record, standing and standing.run.alone
    notes = list(alone.caveats) if alone else [record.note]
    if standing and standing.score is None:
        notes.append("the metric is undefined on these rows, as AUC is with one class")
    elif record.state == "finished" and not standing:
        notes = ["left out, for the reason above"]
    return {
        "name": trial.name,
        "score": standing and standing.score,
        "folds": sorted({result.fit.fold for result in trial.run.results() if result.fit.fold is not None}),
        "state": "failed" if record.state == "diverged" else record.state,
        "values": record.values,
        "gap": standing and standing.gap,
        "gap_interval": standing and standing.interval,
        "beyond_noise": standing and standing.beyond_noise,
        "notes": notes,
    }


def _say_table(rows: Sequence[dict[str, Any]], metric: str, keys: list[str]) -> None:
    def cells(row: dict[str, Any]) -> list[str]:
        score, gap = ("", row["state"]) if row["score"] is None else (number(row["score"]), "best")
        if row["gap"] is not None:
            gap = f"{row['gap']:.4f} ({span(row['gap_interval'], '+')}), {VERDICTS[row['beyond_noise']]}"
        return [row["name"], *(shown(row["values"][key]) for key in keys), score, gap]

    console.table(["trial", *keys, metric.rpartition(":")[2], "behind the best (95%)"], map(cells, rows))
    for notes in dict.fromkeys(tuple(row["notes"]) for row in rows if row["notes"]):
        names = [row["name"] for row in rows if tuple(row["notes"]) == notes]
        console.say(f"{some(names)}: {'; '.join(notes)}.")


def _say_verdict(scored: Sequence[dict[str, Any]], close: Sequence[str], trials: int) -> None:
    best = scored[0]
    console.say(f"Best: {best['name']}, with {describe(best['values'])}. Its config is {best['config']}.")
    if close and all(row["beyond_noise"] is None for row in scored):
        console.say("Its lead may be noise: these rows or their groups are too few to tell.")
    elif close:
        console.say(f"It is within noise of {some(close)}: these rows cannot tell them apart.")
    elif len(scored) > 1:
        console.say(
            "It leads every other finished trial by more than noise, leaving aside the luck of a seed."
        )
    if trials > 1:
        console.say(
            f"Its score is flattered by the choosing: it is the best of {trials} trials on the very rows "
            "that score it, so expect less on new data."
        )
