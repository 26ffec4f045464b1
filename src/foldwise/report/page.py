"""Put the page together: one HTML file with no script, and nothing to fetch."""

import html
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jinja2
import numpy as np

from foldwise.artifacts.audits import AuditRecord
from foldwise.artifacts.blends import BlendRecord
from foldwise.artifacts.ledger import Entry
from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.runs import Epoch
from foldwise.blending import assessment
from foldwise.blending.members import Truth
from foldwise.blending.stacking.stacker import stored_combiner
from foldwise.core import console
from foldwise.data.augment import Pipeline
from foldwise.metrics.metric import Metric
from foldwise.report import charts, photos, quality
from foldwise.report.charts import Chart
from foldwise.report.runs import Run, differences
from foldwise.targets import target_for


@dataclass(frozen=True)
class Subject:
    """The run or blend whose predictions the page looks into."""

    title: str
    record: BlendRecord
    oof: Predictions


@dataclass(frozen=True)
class Findings:
    name: str
    competition: str | None
    pipeline: Pipeline
    metric: Metric
    truth: Truth
    runs: list[Run]
    left_out: list[str]
    blend: BlendRecord | None
    subject: Subject | None
    ledger: list[Entry]
    read_image: photos.ReadImage
    audit: AuditRecord | None = None
    audit_is_stale: bool = False


class Page(dict[str, Any]):
    """The verb's result. As the last value of a notebook cell it shows the page itself."""

    def __init__(self, text: str, **fields: Any) -> None:
        super().__init__(fields)
        self._text = text

    def _repr_html_(self) -> str:
        # A frame keeps the page's style and the notebook's apart.
        style = "width:100%;height:85vh;min-height:600px;border:0"
        return f'<iframe title="foldwise report" style="{style}" srcdoc="{html.escape(self._text)}"></iframe>'


def _templates() -> jinja2.Environment:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters |= {
        "score": assessment.number,
        "span": assessment.span,
        "duration": _duration,
        "colour": charts.colour,
    }
    return pages


def render_audit(name: str, audit: AuditRecord) -> str:
    return _templates().get_template("audit.html").render(name=name, audit=audit, audit_is_stale=False)


def render(found: Findings) -> str:
    blend, target = found.blend, target_for(found.metric.task)
    page = _templates().get_template("page.html")
    return page.render(
        **vars(found),
        target=target,
        summary=assessment,
        differences=differences(found.runs),
        place=_scale(found.runs),
        leaderboard=_leaderboard(found.ledger),
        curves=_curves(found.runs, found.metric.name),
        balance=quality.fold_balance(target, found.truth),
        augmented=photos.augmented(found.pipeline, found.truth, found.read_image),
        correlations=quality.correlations(blend) if blend else None,
        **(_mistakes(found, found.subject) if found.subject else {}),
    )


def _mistakes(found: Findings, subject: Subject) -> dict[str, Any]:
    target, record = target_for(found.metric.task), subject.record
    truth = found.truth.where(found.truth.covered_by(subject.oof))
    values, thresholds = subject.oof.take(truth.ids).values, record.thresholds
    weights = {member.name: member.weight for member in record.members}
    ranked = stored_combiner(target.task, record.method, weights, record.stacker).gives_ranks
    if ranked and not target.has_heads:
        # Half of all ranks are above 0.5, so call as many rows positive as truly are.
        thresholds = [
            np.quantile(v, 1 - np.nanmean(y)) for v, y in zip(values.T, truth.labels.T, strict=True)
        ]
    rows = photos.wrong_rows(target, truth.labels, values, thresholds)
    best = photos.best_rows(target, truth.labels, values, thresholds) if target.has_masks else rows[:0]
    return {
        "ranked": ranked,
        "diagnostics": quality.diagnostics(target, truth.labels, values, thresholds),
        "wrong": photos.shown(target, truth, values, rows, found.read_image, thresholds),
        "best": photos.shown(target, truth, values, best, found.read_image, thresholds),
        "wrong_count": len(rows),
    }


def _curves(runs: list[Run], metric: str) -> list[Chart]:
    drawn = []
    for title, field in (
        ("Training loss", "loss"),
        ("Validation loss", "valid_loss"),
        (f"Validation {metric}", "score"),
        ("Learning rate", "lr"),
    ):
        series = [(run.name, _lines(run, field, metric)) for run in runs[: charts.MOST_SERIES]]
        if any(lines for _, lines in series):
            drawn.append(charts.curves(title, series))
    return drawn


def _lines(run: Run, field: str, metric: str) -> list[charts.Line]:
    """A fit that was validated by another metric has no curve of this one."""
    fits = [fit for fit in run.fits if field != "score" or fit.metric in (None, metric)]
    return [line for fit in fits if (line := _line(fit.history, field))]


def _line(history: list[Epoch], field: str) -> charts.Line | None:
    values = np.array([getattr(epoch, field) for epoch in history], np.float64)
    known = np.isfinite(values)
    return (np.flatnonzero(known) + 1, values[known]) if known.any() else None


def _leaderboard(ledger: list[Entry]) -> Chart | None:
    scores = np.array([(entry.cv_score, entry.public_score) for entry in ledger], np.float64).reshape(-1, 2)
    both = np.isfinite(scores).all(axis=1)
    if not both.any():
        return None
    across, up = scores[both].T
    title = "Submissions, by number"
    if both.sum() > 2 and across.std() and up.std():
        title += f" (correlation {np.corrcoef(across, up)[0, 1]:.2f})"
    return charts.agreement(
        title, "cross-validation", "public leaderboard", (across, up), np.flatnonzero(both) + 1
    )


def _scale(runs: list[Run]) -> Callable[[float], float]:
    """From a score to a percentage across the axis that all runs' intervals share."""
    scored = [run.alone for run in runs if run.alone and run.alone.score is not None]
    marks = [mark for record in scored for mark in (record.score or 0.0, *(record.interval or ()))] or [0.0]
    low, width = min(marks), max(marks) - min(marks)
    return lambda score: round(100 * (score - low) / width, 1) if width else 50.0


def _duration(seconds: float) -> str:
    return f"{seconds:.1f}s" if seconds < 10 else console.duration(seconds)
