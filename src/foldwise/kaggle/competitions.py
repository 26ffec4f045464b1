"""A competition's files, and why Kaggle may refuse them."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path

from kagglesdk.competitions.types import competition_api_service as api

from foldwise.core.errors import FoldwiseError, InputError
from foldwise.core.files import atomic
from foldwise.kaggle import archive
from foldwise.kaggle.client import Kaggle, Refused, message, pages
from foldwise.kaggle.transfer import fetch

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
        accept = (
            "Accept the rules" if about_rules else "Most likely its rules are not accepted. Accept the rules"
        )
        raise InputError(
            f"Kaggle does not let {kaggle.username} do this in {slug} (403: {refusal.reason}).",
            f"{accept} at {page}/rules, then run the same command again.",
        ) from None


def _exists(kaggle: Kaggle, slug: str) -> bool:
    try:
        kaggle.ask(
            kaggle.competitions.list_data_files, message(api.ApiListDataFilesRequest, competition_name=slug)
        )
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
