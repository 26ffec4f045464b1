"""Running a notebook on Kaggle: pushing it with its package, following it, and fetching what it wrote."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from kagglesdk.kernels.types import kernels_api_service as api

from foldwise.core import console
from foldwise.core.errors import FoldwiseError, TransientError
from foldwise.core.records import Record, key_of
from foldwise.kaggle import datasets
from foldwise.kaggle.archive import is_inside
from foldwise.kaggle.client import Kaggle, RateLimited, Refused, message, pages, polls
from foldwise.kaggle.credentials import redact
from foldwise.kaggle.package import Package
from foldwise.kaggle.transfer import fetch, open_url

_MACHINES = {"tpu": "TpuV5E8", "gpu": "NvidiaTeslaT4", "cpu": None}
_ENDED = ("COMPLETE", "ERROR", "CANCEL_ACKNOWLEDGED")
_GONE, _GONE_POLLS = "NOT_FOUND", 6
_A_DAY = 24 * 60
_LOG_LINES = 15


@dataclass(frozen=True)
class Notebook:
    slug: str
    text: str
    package: Package
    accelerator: Literal["tpu", "gpu", "cpu"]
    internet: bool
    competitions: tuple[str, ...]
    datasets: tuple[str, ...] = ()


class Pushed(Record):
    """A notebook version on Kaggle. It is stored, so that a second command follows it and pushes no other."""

    key: str
    owner: str
    slug: str
    version: int
    pulled: bool = False

    @property
    def url(self) -> str:
        return f"https://www.kaggle.com/code/{self.owner}/{self.slug}"


class _Published(Record):
    dataset: str
    package: str


def notebook_slug(name: str, competition: str | None, purpose: str) -> str:
    """Short enough to leave room for its dataset's ending, and different for every run and competition."""
    short = re.sub(r"[^a-z0-9]+", "-", name.lower())[:20]
    return re.sub("-+", "-", f"foldwise-{short}-{purpose}-{key_of(competition, name)[:6]}")


def push(kaggle: Kaggle, notebook: Notebook, key: str, state: Path) -> Pushed:
    """Upload the package, unless Kaggle has it, and start the notebook. `state` remembers the upload."""
    slug, record = f"{notebook.slug}-files", state / "dataset.json"
    published = _Published(dataset=f"{kaggle.username}/{slug}", package=notebook.package.key)
    if _Published.find(record) != published:
        record.unlink(missing_ok=True)
        datasets.publish(kaggle, slug, notebook.package)
        datasets.await_ready(kaggle, slug)
        published.save(record)
    answer = _save(kaggle, notebook, published.dataset)
    if published.dataset in (answer.invalid_dataset_sources or ()):
        record.unlink()
    _refuse_returned_errors(answer)
    pushed = Pushed(key=key, owner=kaggle.username, slug=notebook.slug, version=answer.version_number)
    console.say(f"Pushed version {pushed.version} of {pushed.url}")
    return pushed


def has_ended(kaggle: Kaggle, pushed: Pushed) -> bool:
    return _status(kaggle, pushed)[0] in (*_ENDED, _GONE)


def follow(kaggle: Kaggle, pushed: Pushed, minutes: float | None) -> str | None:
    """Wait for the notebook to end. Return why it failed, with the end of its log, or None if it did not."""
    seen: list[str] = []
    for _ in polls(_A_DAY if minutes is None else minutes):
        status, cause = _status(kaggle, pushed)
        if [status] != seen[-1:]:
            console.say(f"{pushed.slug}: {status.lower().replace('_', ' ')}")
        seen.append(status)
        if status == "COMPLETE":
            return None
        # A version that has only just been pushed may be unknown for a moment.
        if status in _ENDED or seen[-_GONE_POLLS:] == [_GONE] * _GONE_POLLS:
            ended = (
                "was cancelled" if status.startswith("CANCEL") else f"failed: {cause or 'no reason given'}"
            )
            return redact(f"{pushed.url} {ended}\n{_log_tail(kaggle, pushed)}".strip())
    raise FoldwiseError(
        f"{pushed.url} is still {status.lower()} (kaggle.wait_minutes has passed).",
        "It goes on without this machine. Run the same command again to follow it.",
    )


def pull(kaggle: Kaggle, pushed: Pushed, folder: Path, wanted: Callable[[str], bool]) -> None:
    """Fetch the wanted outputs that `folder` does not hold yet."""
    request = _about(api.ApiListKernelSessionOutputRequest, pushed, page_size=100)
    for page in pages(kaggle, kaggle.kernels.list_kernel_session_output, request):
        for file in page.files or ():
            if not is_inside(file.file_name):
                raise FoldwiseError(
                    f'The output "{file.file_name}" of {pushed.url} would land outside {folder}.'
                )
            if wanted(file.file_name) and not (folder / file.file_name).exists():
                fetch(kaggle, partial(open_url, kaggle, file.url), folder / file.file_name)


def _save(kaggle: Kaggle, notebook: Notebook, dataset: str) -> api.ApiSaveKernelResponse:
    request = message(
        api.ApiSaveKernelRequest,
        slug=f"{kaggle.username}/{notebook.slug}",
        new_title=notebook.slug,
        text=notebook.text,
        language="python",
        kernel_type="notebook",
        is_private=True,
        enable_internet=notebook.internet,
        enable_gpu=notebook.accelerator == "gpu",
        enable_tpu=notebook.accelerator == "tpu",
        machine_shape=_MACHINES[notebook.accelerator],
        competition_data_sources=list(notebook.competitions),
        dataset_data_sources=[dataset, *notebook.datasets],
    )
    try:
        return kaggle.tell(kaggle.kernels.save_kernel, request)
    except Refused as refusal:
        remedy = (
            "Check that the competition's rules are accepted, and that your account may use accelerators."
        )
        raise FoldwiseError(refusal.problem, remedy) from None
    except RateLimited:
        raise
    except TransientError as failure:
        raise FoldwiseError(
            f"{failure.problem} The notebook may have started all the same.",
            f"Look at https://www.kaggle.com/code/{request.slug} before you run the same command again.",
        ) from None


def _refuse_returned_errors(answer: api.ApiSaveKernelResponse) -> None:
    unknown = [
        *(answer.invalid_competition_sources or ()),
        *(answer.invalid_dataset_sources or ()),
        *(answer.invalid_kernel_sources or ()),
        *(answer.invalid_model_sources or ()),
    ]
    if unknown:
        raise FoldwiseError(
            f"Kaggle could not attach {', '.join(unknown)} to the notebook. {answer.error or ''}".strip(),
            "Check task.competition and kaggle.datasets, and accept the competition's rules. "
            "If the notebook has started without them, cancel it on Kaggle.",
        )
    if answer.error or not answer.version_number:
        raise FoldwiseError(
            f"Kaggle did not start the notebook: {redact(answer.error or 'no reason given')}",
            "Correct that, then run the same command again. The dataset is not uploaded again.",
        )


def _about(kind: type, pushed: Pushed, **fields: object) -> object:
    version = f"v{pushed.version}"
    return message(kind, user_name=pushed.owner, kernel_slug=pushed.slug, version_label=version, **fields)


def _status(kaggle: Kaggle, pushed: Pushed) -> tuple[str, str]:
    """The status, and the cause of a failure."""
    request = _about(api.ApiGetKernelSessionStatusRequest, pushed)
    try:
        answer = kaggle.ask(kaggle.kernels.get_kernel_session_status, request)
    except Refused as refusal:
        return _GONE, f"Kaggle no longer has it ({refusal.reason})"
    return answer.status.name, answer.failure_message


def _log_tail(kaggle: Kaggle, pushed: Pushed) -> str:
    request = _about(api.ApiListKernelSessionOutputRequest, pushed)
    try:
        log = kaggle.once(kaggle.kernels.list_kernel_session_output, request).log or ""
    except FoldwiseError:
        return ""
    # Kaggle keeps a log as a JSON list of pieces.
    with suppress(ValueError, TypeError, KeyError):
        log = "".join(piece["data"] for piece in json.loads(log))
    return "\n".join(f"  {line}" for line in log.splitlines()[-_LOG_LINES:])
