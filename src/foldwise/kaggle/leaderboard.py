"""Making a submission, and finding it again."""

from pathlib import Path
from typing import Any

from kagglesdk.competitions.types import competition_api_service as api

from foldwise.artifacts.ledger import Entry
from foldwise.core.errors import FoldwiseError
from foldwise.kaggle.client import Kaggle, message, pages
from foldwise.kaggle.credentials import redact
from foldwise.kaggle.transfer import put


def upload_csv(kaggle: Kaggle, slug: str, path: Path) -> str:
    """Put the file in Kaggle's storage and return its token. This alone uses up no submission."""
    request = message(
        api.ApiStartSubmissionUploadRequest,
        competition_name=slug,
        file_name=path.name,
        content_length=path.stat().st_size,
        last_modified_epoch_seconds=int(path.stat().st_mtime),
    )
    place = kaggle.ask(kaggle.competitions.start_submission_upload, request)
    try:
        put(kaggle, place.create_url, path)
    except FoldwiseError as error:
        raise FoldwiseError(
            f"The upload of {path} failed. {error.problem}",
            "Nothing was submitted. Run the same command again.",
        ) from None
    return place.token


def submit_csv(kaggle: Kaggle, entry: Entry, token: str) -> int:
    request = _request(api.ApiCreateSubmissionRequest, entry, blob_file_tokens=token)
    return _ref(kaggle.tell(kaggle.competitions.create_submission, request))


def submit_notebook(kaggle: Kaggle, entry: Entry) -> int:
    owner, slug, version = str(entry.notebook).split("/")
    request = _request(
        api.ApiCreateCodeSubmissionRequest,
        entry,
        kernel_owner=owner,
        kernel_slug=slug,
        kernel_version=int(version),
        file_name="submission.csv",
    )
    return _ref(kaggle.tell(kaggle.competitions.create_code_submission, request))


def look_up(kaggle: Kaggle, entry: Entry) -> Entry | None:
    """`entry` as Kaggle now has it, or None if Kaggle does not list it."""
    request = message(api.ApiListSubmissionsRequest, competition_name=entry.competition, page_size=100)
    for page in pages(kaggle, kaggle.competitions.list_submissions, request):
        for found in page.submissions or ():
            if found.ref == entry.ref if entry.ref else entry.tag in (found.description or ""):
                news = {
                    "ref": found.ref,
                    "status": found.status.name.lower(),
                    "public_score": _score(found.public_score),
                    "private_score": _score(found.private_score),
                    "error": redact(found.error_description or "") or None,
                }
                return entry.model_copy(update=news)
    return None


def _request(kind: Any, entry: Entry, **fields: Any) -> Any:
    description = f"{entry.message} [{entry.tag}]"
    return message(kind, competition_name=entry.competition, submission_description=description, **fields)


def _ref(answer: Any) -> int:
    if not answer.ref:
        raise FoldwiseError(
            f"Kaggle did not take the submission: {redact(answer.message or 'no reason given')}"
        )
    return answer.ref


def _score(text: str | None) -> float | None:
    try:
        return float(text or "")
    except ValueError:
        return None
