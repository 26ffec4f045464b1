"""The first submission, which needs no model, and when a blend may take a submission's place."""

import numpy as np

from foldwise.artifacts.blends import BlendRecord
from foldwise.artifacts.predictions import Predictions
from foldwise.core import console, top_k
from foldwise.core.top_k import Values
from foldwise.data.submission import write_submission
from foldwise.metrics.metric import Metric
from foldwise.session import Session
from foldwise.targets import target_for


def write_constant(session: Session) -> None:
    """Only where there is no submission yet."""
    competition, path = session.competition, session.paths.blend(session.config.name).submission
    if len(ids := competition.ids[competition.test]) and not path.exists():
        answers = Predictions(ids, _constant(session, len(ids)))
        write_submission(session.config.task, session.root, competition.task, answers, None, path)
        console.say(f"Wrote {path} with one answer for every row, until a model does better.")


def constant_score(session: Session) -> float | None:
    truth = session.truth
    score = session.metric(truth.labels, _constant(session, len(truth.ids)))
    return score if np.isfinite(score) else None


def _constant(session: Session, rows: int) -> Values:
    competition = session.competition
    prior, kept = (
        target_for(competition.task).prior(competition.labels.take(competition.train)),
        competition.task.top_k,
    )
    return top_k.repeated(prior.astype(np.float32), rows, kept) if kept else np.tile(prior, (rows, 1))


def shows_skill(record: BlendRecord | None, constant: float | None, metric: Metric) -> bool:
    """Whether a member beats a constant answer by more than the best of many would by luck."""
    if record is None or record.interval is None:
        return False
    low, high = record.interval
    return max(metric.merit(member.score) for member in record.members) > metric.merit(constant) + high - low


def is_no_worse(
    new: BlendRecord, old: BlendRecord | None, constant: float | None, metric: Metric, ours: set[str]
) -> bool:
    """`old` is the submission's record, if a blend made it. `ours` names the plan's runs.

    Blends are compared as their own search compares weights: on all out-of-fold rows. The nested score
    is kept out of that, because the highest of several would flatter the one that it was picked for.
    """
    merit, is_ours = metric.merit, old is not None and {member.run for member in old.members} <= ours
    if old is None or (is_ours and not old.stacker and not shows_skill(old, constant, metric)):
        return new.interval is None or max(map(merit, new.interval)) >= merit(constant)
    if is_ours and old.rows != new.rows:
        return True  # On other rows the scores say nothing, and every run that is not beaten is in `new`.
    if new.stacker or old.stacker:  # Trees always look good on the rows that they were fitted on.
        return merit(new.score) >= merit(old.score)
    return merit(new.in_sample_score) >= merit(old.in_sample_score)
