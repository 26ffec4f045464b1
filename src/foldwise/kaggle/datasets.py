"""Publishing a package as a private dataset."""

from functools import partial
from pathlib import Path

from kagglesdk.blobs.types.blob_api_service import ApiBlobType, ApiStartBlobUploadRequest
from kagglesdk.datasets.types import dataset_api_service as api

from foldwise.core import console
from foldwise.core.errors import FoldwiseError
from foldwise.kaggle.client import Kaggle, Refused, message, polls, retry
from foldwise.kaggle.package import Package
from foldwise.kaggle.transfer import put, upload_fields

_PROCESSING_MINUTES = 60
_UNANSWERED_POLLS = 3


def publish(kaggle: Kaggle, slug: str, package: Package) -> None:
    """Create the dataset, or a new version of it."""
    console.say(f"Uploading {console.size(package.size)} to the private dataset {kaggle.username}/{slug}.")
    files = [retry(partial(_upload, kaggle, path)) for path in package.files]
    add_version = partial(_add_version, kaggle, slug, files, package.key)
    error = add_version() if _status(kaggle, slug) else _create(kaggle, slug, files)
    if any(word in error.lower() for word in ("already", "in use")):
        error = add_version()
    if error:
        raise FoldwiseError(
            f"Kaggle did not take the dataset {kaggle.username}/{slug}: {error}",
            "Correct that, then run the same command again.",
        )


def await_ready(kaggle: Kaggle, slug: str) -> None:
    """A notebook that starts sooner would be given the version before."""
    unanswered = 0
    for _ in polls(_PROCESSING_MINUTES):
        status = _status(kaggle, slug)
        unanswered += status is None
        if status == "READY" or unanswered == _UNANSWERED_POLLS:
            return
        if status in ("FAILED", "DELETED"):
            break
    raise FoldwiseError(
        f"Kaggle has not made the dataset {kaggle.username}/{slug} ready (its status is {status}).",
        "Run the same command again, which uploads it again.",
    )


def _upload(kaggle: Kaggle, path: Path) -> api.ApiDatasetNewFile:
    fields = upload_fields(path)
    request = message(ApiStartBlobUploadRequest, type=ApiBlobType.DATASET, name=path.name, **fields)
    place = kaggle.once(kaggle.blobs.start_blob_upload, request)
    put(kaggle, place.create_url, path)
    return message(api.ApiDatasetNewFile, token=place.token)


def _create(kaggle: Kaggle, slug: str, files: list[api.ApiDatasetNewFile]) -> str:
    request = message(
        api.ApiCreateDatasetRequest,
        owner_slug=kaggle.username,
        slug=slug,
        title=slug,
        license_name="other",
        is_private=True,
        files=files,
    )
    try:
        return _error(kaggle.tell(kaggle.datasets.create_dataset, request))
    except Refused as refusal:
        return refusal.reason


def _add_version(kaggle: Kaggle, slug: str, files: list[api.ApiDatasetNewFile], notes: str) -> str:
    body = message(api.ApiCreateDatasetVersionRequestBody, version_notes=notes, files=files)
    request = message(
        api.ApiCreateDatasetVersionRequest, owner_slug=kaggle.username, dataset_slug=slug, body=body
    )
    return _error(kaggle.tell(kaggle.datasets.create_dataset_version, request))


def _error(answer: api.ApiCreateDatasetResponse) -> str:
    return answer.error or ("no reason given" if (answer.status or "").lower() == "error" else "")


def _status(kaggle: Kaggle, slug: str) -> str | None:
    """None when Kaggle will not say, which is also its answer about a dataset that does not exist."""
    request = message(api.ApiGetDatasetStatusRequest, owner_slug=kaggle.username, dataset_slug=slug)
    try:
        return kaggle.once(kaggle.datasets.get_dataset_status, request).status.name
    except FoldwiseError:
        return None
