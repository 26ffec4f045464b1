"""A competition on Kaggle: fetching its files, submitting to it, and why either may be refused."""

import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from kagglesdk.competitions.types import competition_api_service as api

from foldwise.artifacts.ledger import Entry
from foldwise.core.errors import FoldwiseError, InputError
from foldwise.core.files import atomic
from foldwise.kaggle import archive
from foldwise.kaggle.client import Kaggle, Refused, message, pages
from foldwise.kaggle.credentials import redact
from foldwise.kaggle.transfer import fetch, put, upload_fields

_MOST_PAGES = 25


def fetch_archive(kaggle: Kaggle, slug: str, path: Path) -> None:
    request = message(api.ApiDownloadDataFilesRequest, competition_name=slug)
    start = partial(kaggle.once, kaggle.competitions.download_data_files, request)
    with explained_refusals(kaggle, slug):
        fetch(kaggle, start, path, archive.verify, estimate=partial(_listed_size, kaggle, slug))


def fetch_file(kaggle: Kaggle, slug: str, name: str, path: Path) -> None:
    """One file. Kaggle may zip it and escape its name, so only its content is taken."""
    request = message(api.ApiDownloadDataFileRequest, competition_name=slug, file_name=name)
    start = partial(kaggle.once, kaggle.competitions.download_data_file, request)
    received = path.with_name(f".{path.name}.received")
    with explained_refusals(kaggle, slug, missing=name):
        fetch(kaggle, start, received, _verify_if_zip)
    if zipfile.is_zipfile(received) and path.suffix != ".zip":
        with zipfile.ZipFile(received) as zipped, atomic(path) as temporary:
            temporary.write_bytes(zipped.read(zipped.infolist()[0]))
        received.unlink()
    else:
        received.replace(path)


def upload_csv(kaggle: Kaggle, slug: str, path: Path) -> str:
    """Put the file in Kaggle's storage and return its token. This alone uses up no submission."""
    fields = {"competition_name": slug, "file_name": path.name, **upload_fields(path)}
    request = message(api.ApiStartSubmissionUploadRequest, **fields)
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
    request = message(api.ApiCreateSubmissionRequest, blob_file_tokens=token)
    return _submit(kaggle, kaggle.competitions.create_submission, request, entry)


def submit_notebook(kaggle: Kaggle, entry: Entry) -> int:
    owner, slug, version = str(entry.notebook).split("/")
    notebook = {"kernel_owner": owner, "kernel_slug": slug, "kernel_version": int(version)}
    request = message(api.ApiCreateCodeSubmissionRequest, file_name="submission.csv", **notebook)
    return _submit(kaggle, kaggle.competitions.create_code_submission, request, entry)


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


@contextmanager
def explained_refusals(kaggle: Kaggle, slug: str, missing: str | None = None) -> Iterator[None]:
    """Tell unaccepted rules from a mistyped slug, although both may come as a bare 403."""
    page = f"https://www.kaggle.com/competitions/{slug}"
    try:
        yield
    except Refused as refusal:
        if refusal.status not in (403, 404):
            raise
        about_rules = "rules" in refusal.reason.lower()
        if not about_rules and not _exists(kaggle, slug):
            raise InputError(
                f'task.competition: Kaggle has no competition "{slug}" that {kaggle.username} can see '
                f"({refusal.status}: {refusal.reason}).",
                f"Check the slug's spelling: {page} should open the competition.",
            ) from None
        if refusal.status == 404 and missing:
            raise InputError(f'{slug} has no file "{missing}".', f"See {page}/data for its name.") from None
        if refusal.status == 404:
            raise
        guess = "" if about_rules else "Most likely its rules are not accepted. "
        raise InputError(
            f"Kaggle does not let {kaggle.username} do this in {slug} (403: {refusal.reason}).",
            f"{guess}Accept the rules at {page}/rules, then run the same command again.",
        ) from None


def _exists(kaggle: Kaggle, slug: str) -> bool:
    request = message(api.ApiListDataFilesRequest, competition_name=slug)
    try:
        kaggle.ask(kaggle.competitions.list_data_files, request)
    except FoldwiseError as error:
        return "rules" in error.problem.lower()
    return True


def _listed_size(kaggle: Kaggle, slug: str) -> int:
    """A lower bound: listing every image of a large competition would take thousands of requests."""
    request = message(api.ApiListDataFilesRequest, competition_name=slug, page_size=200)
    try:
        listed = islice(pages(kaggle, kaggle.competitions.list_data_files, request), _MOST_PAGES)
        return sum(file.total_bytes for page in listed for file in page.files or ())
    except FoldwiseError:
        return 0


def _verify_if_zip(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(4).startswith((b"PK\3\4", b"<")):
            archive.verify(path)


def _submit(kaggle: Kaggle, method: Callable[[Any], Any], request: Any, entry: Entry) -> int:
    request.competition_name = entry.competition
    request.submission_description = f"{entry.message} [{entry.tag}]"
    answer = kaggle.tell(method, request)
    if not answer.ref:
        reason = redact(answer.message or "no reason given")
        raise FoldwiseError(f"Kaggle did not take the submission: {reason}")
    return answer.ref


def _score(text: str | None) -> float | None:
    try:
        return float(text or "")
    except ValueError:
        return None
