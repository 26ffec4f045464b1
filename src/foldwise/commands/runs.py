"""Compare every run of the competition on the rows that they share."""

from collections.abc import Sequence
from typing import Any

from foldwise.artifacts.ledger import Entry, read_ledger
from foldwise.artifacts.runs import RunFolder, RunRecord
from foldwise.blending.assessment import number, span
from foldwise.config import Config
from foldwise.core import console
from foldwise.planner.after_auto import after_auto
from foldwise.report.runs import differences, gather
from foldwise.report.standings import VERDICTS, Standing, standings
from foldwise.session import Session


@after_auto
def runs(config: Config) -> dict[str, Any]:
    session = Session(config)
    truth, metric, slug = session.truth, session.metric, config.task.competition
    found, left_out = gather(
        session.run.all_runs(), session.stored_oof, metric, truth, Config().model_dump(mode="json")
    )
    for reason in left_out:
        console.warn(f"left out: {reason}")
    ranked, shared = standings(found, metric, truth)
    sent = [entry for entry in read_ledger(session.paths.ledger) if slug in (None, entry.competition)]
    keys = differences(found)
    rows = [_fields(s, session.paths.run(s.run.name), sent) | {"keys": keys[s.run.name]} for s in ranked]
    scored = len(shared.ids) * any(row["score"] is not None for row in rows)
    if rows:
        console.say(f"On the {scored:,} of {len(truth.ids):,} rows that they share, with today's labels:")
        _say(rows, metric.name)
    else:
        console.say(f"There is no run of this task in {session.run.path.parent}. `make train` starts one.")
    return {"runs": rows, "metric": metric.name, "rows": scored, "left_out": left_out}


def _fields(standing: Standing, folder: RunFolder, sent: Sequence[Entry]) -> dict[str, Any]:
    run, key = standing.run, RunRecord.load(folder.record).key
    # A blend of several runs, or an earlier run of this name, has another key.
    own = [entry for entry in sent if entry.name == run.name and entry.config_key in (None, key)]
    public = [entry.public_score for entry in own if entry.public_score is not None]
    notes = list(run.alone.caveats) if run.alone else [run.why_unscored]
    if run.alone and standing.score is None:
        notes.append("not compared: it lacks the shared rows, or the metric is undefined on them")
    return {
        "name": run.name,
        "score": standing.score,
        "folds": sorted({result.fit.fold for result in run.fits if result.fit.fold is not None}),
        "gap": standing.gap,
        "gap_interval": standing.interval,
        "beyond_noise": standing.beyond_noise,
        "seconds": run.total_seconds,
        "leaderboard": public[-1] if public else None,
        "notes": notes,
    }


def _say(rows: Sequence[dict[str, Any]], metric: str) -> None:
    def cells(row: dict[str, Any]) -> list[str]:
        gap = "" if row["score"] is None else "best"
        if row["gap"] is not None:
            gap = f"{row['gap']:.4f} ({span(row['gap_interval'], '+')}), {VERDICTS[row['beyond_noise']]}"
        score, public = ("" if row[key] is None else number(row[key]) for key in ("score", "leaderboard"))
        return [row["name"], score, gap, str(len(row["folds"])), console.duration(row["seconds"]), public]

    header = ["run", metric.rpartition(":")[2], "behind the best (95%)", "folds", "time", "leaderboard"]
    console.table(header, [cells(row) for row in rows])
    for row in rows:
        keys = " ".join(f"{key}={value}" for key, value in row["keys"].items())
        if remarks := "; ".join(filter(None, [keys, *row["notes"]])):
            console.say(f"{row['name']}: {remarks}")
