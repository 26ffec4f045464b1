"""Send a submission to Kaggle, once, and record its score. No other stage calls this one."""

import hashlib
import secrets
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import Any

from foldwise.artifacts import ledger
from foldwise.artifacts.blends import BlendRecord
from foldwise.artifacts.ledger import Entry
from foldwise.artifacts.runs import RunRecord
from foldwise.config import Config
from foldwise.core import console
from foldwise.core.errors import FoldwiseError, InputError, some
from foldwise.core.files import locked
from foldwise.data.submission import check_submission
from foldwise.kaggle import competitions, kernels, notebooks
from foldwise.kaggle.client import Kaggle
from foldwise.kaggle.competitions import explained_refusals
from foldwise.kaggle.credentials import redact, require_credentials
from foldwise.kaggle.download import competition_slug
from foldwise.kaggle.package import Package
from foldwise.kaggle.retry import RateLimited, TransientError, polls
from foldwise.session import Session

_CSV_MINUTES, _RERUN_MINUTES = 30, 24 * 60
_LOST_ANSWER_MINUTES = 0.2


def submit(config: Config, message: str | None = None, again: bool = False) -> dict[str, Any]:
    slug = competition_slug(config.task)
    require_credentials()
    with Session(config) as session:
        package = session.bundle() if config.kaggle.code_competition else None
        digest = package.key if package else _checked_csv(session)
    _warn_if_outdated(session)
    kaggle = Kaggle(config.kaggle.timeout_seconds)
    # Two commands at once would each find the ledger without the other's entry.
    with locked(config.paths.submissions / ".sending"), explained_refusals(kaggle, slug):
        entry = _sent_before(session, kaggle, digest, again)
        if entry is None:
            entry = _new_entry(session, digest, message)
            entry = (
                _send_notebook(session, kaggle, entry, package)
                if package
                else _send_csv(session, kaggle, entry)
            )
    entry = _await_score(session, kaggle, entry)
    _announce(session, entry)
    return entry.model_dump(mode="json") | {
        "score": entry.public_score,
        "ledger": str(session.paths.ledger),
    }


def _checked_csv(session: Session) -> str:
    path, record, _ = session.paths.blend(session.config.name)
    if not path.is_file():
        session.blend(None)
    if blend := BlendRecord.find(record):
        check_submission(session.config.task, session.source.locate_sample(), blend.task, path)
    else:
        check_submission(session.config.task, session.root, session.competition.task, path)
    return hashlib.sha256(path.read_bytes()).hexdigest()


def _warn_if_outdated(session: Session) -> None:
    """Not an error: the blend may have been made with overrides that this command was not given."""
    run = RunRecord.find(session.run.record)
    if changed := run and run.changed_keys(session.config.recipe_keys()):
        console.warn(
            f"The run {session.run.name} was trained with another {some(changed)} than this config has."
        )


def _sent_before(session: Session, kaggle: Kaggle, digest: str, again: bool) -> Entry | None:
    """The entry to go on waiting for, if an earlier command left one. Refuses a finished one's twin."""
    slug = competition_slug(session.config.task)
    twins = []
    for known in ledger.read_ledger(session.paths.ledger):
        if known.competition != slug:
            continue
        unfinished = known.status in ("sending", "pending")
        news = competitions.look_up(kaggle, known) if unfinished else None
        if known.status == "sending" and not news:
            ledger.strike(session.paths.ledger, known)
            continue
        entry = ledger.note(session.paths.ledger, news) if news else known
        if entry.digest == digest:
            twins.append((entry, unfinished))
    if again or not twins:
        return None
    entry, unfinished = twins[-1]
    if unfinished:
        console.say(f"This was sent at {entry.time:%Y-%m-%d %H:%M} UTC, so it is not sent again.")
        return entry
    outcome = (
        f"was rejected ({entry.error})" if entry.status == "error" else f"scored {_shown(entry.public_score)}"
    )
    raise InputError(
        f"An identical submission was already sent at {entry.time:%Y-%m-%d %H:%M} UTC, as {entry.name}, "
        f"and {outcome}.",
        "Nothing was sent. To spend a submission on it all the same, add --again (AGAIN=1 with make).",
    )


def _new_entry(session: Session, digest: str, message: str | None) -> Entry:
    config, files = session.config, session.paths.blend(session.config.name)
    blend = BlendRecord.find(files.record)
    if blend and not config.kaggle.code_competition and blend.digest != digest:
        console.warn(f"{files.submission} was changed after `ensemble`, so it has no CV score.")
        blend = None
    described = f"{config.name}, CV {_shown(blend.score)}" if blend else config.name
    return Entry(
        name=config.name,
        competition=competition_slug(config.task),
        time=datetime.now(UTC).replace(microsecond=0),
        status="sending",
        cv_score=blend.score if blend else None,
        metric=blend.task.metric.name if blend else None,
        config_key=_config_key(session, blend) if blend else None,
        digest=digest,
        tag=secrets.token_hex(4),
        message=redact(message or described),
    )


def _config_key(session: Session, blend: BlendRecord) -> str:
    only = blend.members[0].run if len(blend.members) == 1 else None
    run = RunRecord.find(session.run.beside(only).record) if only else None
    return (run or blend).key


def _send_csv(session: Session, kaggle: Kaggle, entry: Entry) -> Entry:
    token = competitions.upload_csv(
        kaggle, entry.competition, session.paths.blend(session.config.name).submission
    )
    return _send_once(session, kaggle, entry, partial(competitions.submit_csv, kaggle, entry, token))


def _send_notebook(session: Session, kaggle: Kaggle, entry: Entry, package: Package) -> Entry:
    """The notebook must first succeed on the visible test set, which costs no submission."""
    state = session.paths.notebook(session.config.name, "inference")
    pushed = kernels.Pushed.find(record := state / "pushed.json")
    if not pushed or (pushed.key, pushed.owner) != (package.key, kaggle.username):
        notebook = kernels.Notebook(
            slug=kernels.notebook_slug(session.config.name, session.config.task.competition, "infer"),
            text=notebooks.render("inference", PACK=package.pack.name),
            package=package,
            accelerator="gpu",
            internet=False,
            competitions=(entry.competition,),
        )
        (pushed := kernels.push(kaggle, notebook, package.key, state)).save(record)
    if failure := kernels.follow(kaggle, pushed, session.config.kaggle.wait_minutes):
        record.unlink()
        raise FoldwiseError(failure, "Nothing was submitted. `make rehearse` runs the same bundle here.")
    entry = entry.model_copy(update={"notebook": f"{pushed.owner}/{pushed.slug}/{pushed.version}"})
    return _send_once(session, kaggle, entry, partial(competitions.submit_notebook, kaggle, entry))


def _send_once(session: Session, kaggle: Kaggle, entry: Entry, send: Callable[[], int]) -> Entry:
    """When the answer is lost, ask Kaggle what it has, and never repeat the request."""
    ledger.note(session.paths.ledger, entry)
    try:
        ref = send()
    except FoldwiseError as error:
        if not isinstance(error, TransientError) or isinstance(error, RateLimited):
            ledger.strike(session.paths.ledger, entry)
            raise
        for _ in polls(_LOST_ANSWER_MINUTES):
            if found := competitions.look_up(kaggle, entry):
                return ledger.note(session.paths.ledger, found)
        raise FoldwiseError(
            f"{error.problem} Kaggle does not list the submission, so far.",
            "Run the same command again: it sends it only if Kaggle still does not have it.",
        ) from None
    console.say(f"Submitted to {entry.competition}. Waiting for the score.")
    return ledger.note(session.paths.ledger, entry.model_copy(update={"status": "pending", "ref": ref}))


def _await_score(session: Session, kaggle: Kaggle, entry: Entry) -> Entry:
    minutes = session.config.kaggle.wait_minutes
    for _ in polls((_RERUN_MINUTES if entry.notebook else _CSV_MINUTES) if minutes is None else minutes):
        if entry.status == "pending":
            entry = competitions.look_up(kaggle, entry) or entry
        if entry.status != "pending":
            break
    return ledger.note(session.paths.ledger, entry)


def _announce(session: Session, entry: Entry) -> None:
    if entry.status == "error":
        raise FoldwiseError(
            f"Kaggle rejected the submission: {entry.error or 'no reason given'}",
            f"See https://www.kaggle.com/competitions/{entry.competition}/submissions",
        )
    if entry.status == "pending":
        console.say("Kaggle is still scoring it. The same command fetches the score, and sends nothing.")
    elif entry.public_score is None:
        console.say("Kaggle accepted the submission and shows no public score for it.")
    else:
        console.say(f"Public score {_shown(entry.public_score)}, cross-validation {_shown(entry.cv_score)}.")
    console.say(f"Recorded in {session.paths.ledger}.")


def _shown(score: float | None) -> str:
    return "unknown" if score is None else f"{score:.5f}"
