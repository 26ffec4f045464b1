"""Send a submission to Kaggle, once, and record its score."""

import secrets
from datetime import UTC, datetime
from typing import Any

from foldwise.artifacts.blends import BlendRecord
from foldwise.artifacts.ledger import Entry
from foldwise.artifacts.runs import RunRecord
from foldwise.config import Config
from foldwise.core import console
from foldwise.core.errors import FoldwiseError, InputError, some
from foldwise.core.files import digest_of, locked
from foldwise.data.submission import check_submission
from foldwise.kaggle.client import Kaggle
from foldwise.kaggle.competitions import explained_refusals
from foldwise.kaggle.credentials import redact, require_credentials
from foldwise.kaggle.download import competition_slug
from foldwise.kaggle.kernels import notebook_slug
from foldwise.kaggle.submitting import Submitter, shown
from foldwise.planner.after_auto import after_auto
from foldwise.session import Session


@after_auto
def submit(config: Config, message: str | None = None, again: bool = False) -> dict[str, Any]:
    slug = competition_slug(config.task)
    require_credentials()
    with Session(config) as session:
        package = session.bundle() if config.kaggle.code_competition else None
        digest = package.key if package else _checked_csv(session)
    _warn_if_outdated(session)
    paths, kaggle = session.paths, Kaggle(config.kaggle.timeout_seconds)
    submitter = Submitter(kaggle, paths.ledger, config.kaggle.wait_minutes)
    # Two commands at once would each find the ledger without the other's entry.
    with locked(paths.submissions / ".sending"), explained_refusals(kaggle, slug):
        if (entry := submitter.sent_before(slug, digest, again)) is None:
            entry = _new_entry(session, digest, message)
            if package:
                name = notebook_slug(config.name, config.task.competition, "infer")
                entry = submitter.send_notebook(
                    entry, package, name, paths.notebook(config.name, "inference")
                )
            else:
                entry = submitter.send_csv(entry, paths.blend(config.name).submission)
    _announce(entry := submitter.await_score(entry))
    console.say(f"Recorded in {paths.ledger}.")
    return entry.model_dump(mode="json") | {"score": entry.public_score, "ledger": str(paths.ledger)}


def _checked_csv(session: Session) -> str:
    path, record, _ = session.paths.blend(session.config.name)
    if not path.is_file():
        if not len(session.competition.test):
            raise InputError(
                f"{session.root} has no test rows, so there is no file to submit.",
                "Set task.test_images, or kaggle.code_competition=true if they are hidden until a rerun.",
            )
        session.blend(None)
    if blend := BlendRecord.find(record):
        if blend.digest == digest_of(path):  # A file that was changed by hand is the user's own.
            session.stored_blend()
        check_submission(session.config.task, session.source.locate_sample(), blend.task, path)
    else:
        check_submission(session.config.task, session.root, session.competition.task, path)
    return digest_of(path)


def _warn_if_outdated(session: Session) -> None:
    """Not an error: the blend may have been made with overrides that this command was not given."""
    run = RunRecord.find(session.run.record)
    if changed := run and run.changed_keys(session.config.recipe_keys()):
        console.warn(
            f"The run {session.run.name} was trained with another {some(changed)} than this config has."
        )


def _new_entry(session: Session, digest: str, message: str | None) -> Entry:
    config, files = session.config, session.paths.blend(session.config.name)
    blend = BlendRecord.find(files.record)
    if blend and not config.kaggle.code_competition and blend.digest != digest:
        console.warn(f"{files.submission} was changed after `ensemble`, so it has no CV score.")
        blend = None
    described = f"{config.name}, CV {shown(blend.score)}" if blend else config.name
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


def _announce(entry: Entry) -> None:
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
        console.say(f"Public score {shown(entry.public_score)}, cross-validation {shown(entry.cv_score)}.")
