"""Publishing a package as a private dataset."""

from functools import partial
from pathlib import Path

from kagglesdk.blobs.types.blob_api_service import ApiBlobType, ApiStartBlobUploadRequest
from kagglesdk.datasets.types import dataset_api_service as api

from foldwise.core import console
from foldwise.core.errors import FoldwiseError, TransientError
from foldwise.core.records import Record
from foldwise.kaggle.client import Kaggle, Refused, message, pages, polls
from foldwise.kaggle.package import Package
from foldwise.kaggle.transfer import upload, upload_fields

_PROCESSING_MINUTES = 60


class _Published(Record):
    dataset: str
    package: str
    is_first: bool = False
    """No earlier version exists that could be taken for this one."""
    was_ready: bool = True


def provide(kaggle: Kaggle, slug: str, package: Package, record: Path) -> str:
    """Return the dataset's name once a notebook would mount `package` from it. `record` saves an upload."""
    name, known = f"{kaggle.username}/{slug}", _Published.find(record)
    if known and (known.dataset, known.package) != (name, package.key):
        known = None
    if known and known.was_ready and _progress(kaggle, slug, package, known) == "READY":
        return name
    if not known or known.was_ready:
        record.unlink(missing_ok=True)
        is_first = _publish(kaggle, slug, package)
        known = _Published(dataset=name, package=package.key, is_first=is_first, was_ready=False)
        known.save(record)
    for _ in polls(_PROCESSING_MINUTES):
        if (status := _progress(kaggle, slug, package, known)) == "READY":
            # From now on another machine may add a version, so READY alone proves nothing.
            known.model_copy(update={"was_ready": True, "is_first": False}).save(record)
            return name
        if status in ("FAILED", "DELETED"):
            break
    record.unlink()
    raise FoldwiseError(
        f"Kaggle has not made the dataset {name} ready (its status is {status or 'not given'}).",
        "No notebook was pushed. Run the same command again, which uploads it again.",
    )


def _publish(kaggle: Kaggle, slug: str, package: Package) -> bool:
    """Create the dataset, or a new version of it. Return whether it is the first."""
    console.say(f"Uploading {console.size(package.size)} to the private dataset {kaggle.username}/{slug}.")
    files = [_upload(kaggle, path) for path in package.files]
    is_first = _status(kaggle, slug) is None
    error = _create(kaggle, slug, files) if is_first else ""
    if not is_first or any(word in error.lower() for word in ("already", "in use")):
        is_first, error = False, _add_version(kaggle, slug, files, package.key)
    if error:
        raise FoldwiseError(
            f"Kaggle did not take the dataset {kaggle.username}/{slug}: {error}",
            "Correct that, then run the same command again.",
        )
    return is_first


def _progress(kaggle: Kaggle, slug: str, package: Package, published: _Published) -> str | None:
    """The status of this version. For a while after an upload, Kaggle still gives that of the one before."""
    is_ours = published.is_first or package.pack.name in _file_names(kaggle, slug)
    status = _status(kaggle, slug)
    return status if is_ours or status is None else f"{status.lower()}, without the new files"


def _file_names(kaggle: Kaggle, slug: str) -> set[str]:
    request = message(api.ApiListDatasetFilesRequest, owner_slug=kaggle.username, dataset_slug=slug)
    try:
        listed = pages(kaggle, kaggle.datasets.list_dataset_files, request)
        return {file.name for page in listed for file in page.dataset_files or ()}
    except (Refused, TransientError):
        return set()


def _upload(kaggle: Kaggle, path: Path) -> api.ApiDatasetNewFile:
    fields = upload_fields(path)
    request = message(ApiStartBlobUploadRequest, type=ApiBlobType.DATASET, name=path.name, **fields)
    token = upload(kaggle, partial(kaggle.once, kaggle.blobs.start_blob_upload, request), path)
    return message(api.ApiDatasetNewFile, token=token)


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
        return kaggle.ask(kaggle.datasets.get_dataset_status, request).status.name
    except (Refused, TransientError):
        return None
