"""A competition on Kaggle: fetching its files, submitting to it, and why either may be refused."""

import shutil
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from kagglesdk.competitions.types import competition_api_service as api

from foldwise.artifacts.ledger import Entry
from foldwise.core import console
from foldwise.core.errors import Damaged, FoldwiseError, InputError, TransientError
from foldwise.core.files import atomic, require_space
from foldwise.core.records import key_of
from foldwise.kaggle import archive
from foldwise.kaggle.client import Kaggle, Pace, Refused, message, pages
from foldwise.kaggle.credentials import redact
from foldwise.kaggle.transfer import fetch, upload, upload_fields

_MOST_PAGES = 25


def fetch_archive(kaggle: Kaggle, slug: str, path: Path) -> bool:
    """False if the competition has no archive of all its files."""
    request = message(api.ApiDownloadDataFilesRequest, competition_name=slug)
    start = partial(kaggle.once, kaggle.competitions.download_data_files, request)
    try:
        with explained_refusals(kaggle, slug):
            fetch(kaggle, start, path, archive.verify, lambda: sum(first_files(kaggle, slug)[0].values()))
    except Refused as refusal:
        if refusal.status != 404:
            raise
        return False
    return True


def fetch_each(kaggle: Kaggle, slug: str, wanted: Sequence[str], folder: Path) -> None:
    """The tables, and the files under `wanted`, that `folder` lacks: one by one, within the rate limit."""
    pace = Pace()
    with explained_refusals(kaggle, slug):
        listed = _pages_of_files(kaggle, slug, partial(pace.keep, kaggle.once))
        sizes = {file.name: file.total_bytes for page in listed for file in page.files or ()}
    if not sizes:
        raise InputError(
            f"{slug} has no files that Kaggle's API hands out.",
            f"See https://www.kaggle.com/competitions/{slug}/data, and set task.root to your own copy.",
        )
    if outside := next((name for name in sizes if not archive.is_inside(name)), None):
        raise FoldwiseError(f'The file "{outside}" of {slug} would land outside {folder}. None was fetched.')
    names = [name for name in sizes if archive.is_wanted(name, wanted) and not (folder / name).is_file()]
    require_space(folder, total := sum(sizes[name] for name in names), f"the files of {slug}")
    console.say(f"{slug} has no archive of all its files, so {len(names):,} are fetched one by one.")
    with console.progress("Downloading", total, unit="bytes") as advance:
        for name in names:
            fetch_file(kaggle, slug, name, folder, sizes[name], pace)
            advance(sizes[name])


def fetch_file(
    kaggle: Kaggle, slug: str, name: str, folder: Path, size: int | None = None, pace: Pace | None = None
) -> None:
    """Kaggle may zip it and escape its name. Its listed `size` tells that from a zip of its own."""
    request = message(api.ApiDownloadDataFileRequest, competition_name=slug, file_name=name)
    start = partial(kaggle.once, kaggle.competitions.download_data_file, request)
    path, incoming = folder / name, folder.with_name(f".{folder.name}.{key_of(name)}")
    received = incoming / path.name

    def verify(file: Path) -> None:
        if (arrived := file.stat().st_size) == size:
            return
        with file.open("rb") as opened:
            is_zip_or_page = opened.read(4).startswith((b"PK\3\4", b"<"))
        if is_zip_or_page:
            archive.verify(file)
        elif size and arrived < size:
            raise Damaged(f"Only {arrived:,} of the {size:,} bytes of {name} arrived.")

    with explained_refusals(kaggle, slug, missing=name):
        fetch(kaggle, partial(pace.keep, start) if pace else start, received, verify)
    with atomic(path) as draft:
        if received.stat().st_size == size or not _wraps(received, path):
            shutil.move(received, draft)
        else:
            with zipfile.ZipFile(received) as zipped, draft.open("wb") as file:
                shutil.copyfileobj(zipped.open(zipped.infolist()[0]), file)
    shutil.rmtree(incoming)


def first_files(kaggle: Kaggle, slug: str, most_pages: int = _MOST_PAGES) -> tuple[dict[str, int], bool]:
    """Sizes by name, and whether those are all: a large competition would take thousands of requests."""
    try:
        listed = list(islice(_pages_of_files(kaggle, slug, kaggle.once), most_pages))
    except FoldwiseError:
        return {}, False
    sizes = {file.name: file.total_bytes for page in listed for file in page.files or ()}
    return sizes, not listed[-1].next_page_token


def upload_csv(kaggle: Kaggle, slug: str, path: Path) -> str:
    """Put the file in Kaggle's storage and return its token. This alone uses up no submission."""
    fields = {"competition_name": slug, "file_name": path.name, **upload_fields(path)}
    request = message(api.ApiStartSubmissionUploadRequest, **fields)
    try:
        return upload(
            kaggle, partial(kaggle.once, kaggle.competitions.start_submission_upload, request), path
        )
    except TransientError as error:
        raise FoldwiseError(
            f"The upload of {path} failed. {error.problem}",
            "Nothing was submitted. Run the same command again.",
        ) from None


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
                # A hidden rerun that crashed is listed as complete, with the reason and no score.
                status = found.status.name.lower()
                failed = status == "complete" and found.error_description and not found.public_score
                news = {
                    "ref": found.ref,
                    "status": "error" if failed else status,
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
    except Refused as refusal:
        return "rules" in refusal.reason.lower()
    return True


def _pages_of_files(kaggle: Kaggle, slug: str, send: Callable[[Any, Any], Any]) -> Iterator[Any]:
    request = message(api.ApiListDataFilesRequest, competition_name=slug, page_size=200)
    return pages(kaggle, partial(send, kaggle.competitions.list_data_files), request)


def _wraps(received: Path, path: Path) -> bool:
    if not zipfile.is_zipfile(received):
        return False
    with zipfile.ZipFile(received) as zipped:
        names = zipped.namelist()
    return len(names) == 1 and (path.suffix not in (".zip", ".npz") or names[0].endswith(path.suffix))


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
