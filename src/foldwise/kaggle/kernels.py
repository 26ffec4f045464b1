"""Running a notebook on Kaggle: pushing it with its package, following it, and fetching what it wrote."""

import json
import re
from collections.abc import Callable, Iterator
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
_UNTOLD, _UNTOLD_POLLS = "NO_ANSWER", 40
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


def notebook_slug(name: str, competition: str | None, purpose: str) -> str:
    """Short enough to leave room for its dataset's ending, and different for every run and competition."""
    short = re.sub(r"[^a-z0-9]+", "-", name.lower())[:20]
    return re.sub("-+", "-", f"foldwise-{short}-{purpose}-{key_of(competition, name)[:6]}")


def push(kaggle: Kaggle, notebook: Notebook, key: str, state: Path) -> Pushed:
    """Upload the package, unless Kaggle has it, and start the notebook. `state` remembers the upload."""
    record = state / "dataset.json"
    dataset = datasets.provide(kaggle, f"{notebook.slug}-files", notebook.package, record)
    answer = _save(kaggle, notebook, dataset)
    if dataset in (answer.invalid_dataset_sources or ()):
        record.unlink()
    _refuse_returned_errors(answer)
    pushed = Pushed(key=key, owner=kaggle.username, slug=notebook.slug, version=answer.version_number)
    console.say(f"Pushed version {pushed.version} of {pushed.url}")
    return pushed


def has_ended(kaggle: Kaggle, pushed: Pushed, record: Path) -> bool:
    return next(_statuses(kaggle, pushed, _A_DAY, record))[0] in (*_ENDED, _GONE)


def follow(kaggle: Kaggle, pushed: Pushed, minutes: float | None, record: Path) -> str | None:
    """Wait for the notebook to end. Return why it failed, with the end of its log, or None if it did not."""
    last = None
    for status, cause in _statuses(kaggle, pushed, _A_DAY if minutes is None else minutes, record):
        if status != last:
            console.say(f"{pushed.slug}: {status.lower().replace('_', ' ')}")
        last = status
        if status == "COMPLETE":
            return None
        if status == _GONE:
            return f"{pushed.url} failed: Kaggle no longer has it ({cause})"
        if status in _ENDED:
            ended = (
                "was cancelled" if status.startswith("CANCEL") else f"failed: {cause or 'no reason given'}"
            )
            return redact(f"{pushed.url} {ended}\n{_log_tail(kaggle, pushed)}".strip())
    raise FoldwiseError(
        f"{pushed.url} is still {str(last).lower()} (kaggle.wait_minutes has passed).",
        "It goes on without this machine. Run the same command again to follow it.",
    )


def _statuses(kaggle: Kaggle, pushed: Pushed, minutes: float, record: Path) -> Iterator[tuple[str, str]]:
    """What Kaggle tells, poll by poll. A refusal tells nothing: a running notebook can get one too."""
    untold = 0
    for _ in polls(minutes):
        status, cause = _status(kaggle, pushed)
        # A version that has only just been pushed may be unknown for a moment.
        is_gone = status == _GONE and untold + 1 >= _GONE_POLLS and _has_no_output(kaggle, pushed)
        untold = untold + 1 if status in (_GONE, _UNTOLD) and not is_gone else 0
        if not untold:
            yield status, cause
        elif untold == 1:
            console.say(f"Kaggle does not say how {pushed.slug} is doing ({cause}). Asking again.")
        elif untold == _UNTOLD_POLLS:
            break
    if untold:
        raise FoldwiseError(
            f"Kaggle does not say how {pushed.url} is doing ({cause}). It may well be running.",
            f"Run the same command later to follow it. If you deleted the notebook, delete {record} too.",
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
            if not wanted(file.file_name) or (folder / file.file_name).exists():
                continue
            try:
                fetch(kaggle, partial(open_url, kaggle, file.url), folder / file.file_name)
            except Refused as refusal:  # By the storage: the link has expired, and the file is still there.
                raise FoldwiseError(
                    f"{file.file_name} of {pushed.url} could not be fetched. {refusal.problem}",
                    "Run the same command again, which fetches the rest and pushes nothing.",
                ) from None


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
        return _GONE if refusal.status == 404 else _UNTOLD, refusal.reason
    except TransientError as failure:
        return _UNTOLD, failure.problem.rstrip(".")
    return answer.status.name, answer.failure_message


def _has_no_output(kaggle: Kaggle, pushed: Pushed) -> bool:
    request = _about(api.ApiListKernelSessionOutputRequest, pushed)
    try:
        kaggle.ask(kaggle.kernels.list_kernel_session_output, request)
    except Refused as refusal:
        return refusal.status == 404
    return False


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
