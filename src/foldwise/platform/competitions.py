"""A competition's files, and why Kaggle may refuse them."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kagglesdk.competitions.types import competition_api_service as api

from foldwise.core.errors import FoldwiseError, InputError
from foldwise.core.files import atomic
from foldwise.platform import archive
from foldwise.platform.client import Kaggle, Refused, message
from foldwise.platform.transfer import fetch


def fetch_archive(kaggle: Kaggle, slug: str, path: Path) -> None:
    request = message(api.ApiDownloadDataFilesRequest, competition_name=slug)
    with explained_refusals(kaggle, slug):
        fetch(
            kaggle,
            lambda: kaggle.once(kaggle.competitions.download_data_files, request),
            path,
            archive.verify,
        )


def fetch_file(kaggle: Kaggle, slug: str, name: str, path: Path) -> None:
    """One file. Kaggle may zip it and escape its name, so only its content is taken."""
    request = message(api.ApiDownloadDataFileRequest, competition_name=slug, file_name=name)
    received = path.with_name(f".{path.name}.received")
    with explained_refusals(kaggle, slug, missing=name):
        fetch(
            kaggle,
            lambda: kaggle.once(kaggle.competitions.download_data_file, request),
            received,
            _verify_if_zip,
        )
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
        raise InputError(
            f"Kaggle does not let {kaggle.username} take part in {slug} (403: {refusal.reason}).",
            f"Accept the rules at {page}/rules, then run the same command again.",
        ) from None


def _exists(kaggle: Kaggle, slug: str) -> bool:
    try:
        kaggle.ask(
            kaggle.competitions.list_data_files, message(api.ApiListDataFilesRequest, competition_name=slug)
        )
    except FoldwiseError as error:
        return "rules" in error.problem.lower()
    return True


def _verify_if_zip(path: Path) -> None:
    with path.open("rb") as file:
        if file.read(4).startswith((b"PK\3\4", b"<")):
            archive.verify(path)
