"""Sending a submission exactly once: the ledger knows of it before Kaggle does."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from foldwise.artifacts import ledger
from foldwise.artifacts.ledger import Entry
from foldwise.core import console
from foldwise.core.errors import FoldwiseError, InputError, TransientError
from foldwise.kaggle import competitions, kernels, notebooks
from foldwise.kaggle.client import Kaggle, RateLimited, polls
from foldwise.kaggle.package import Package

_CSV_MINUTES, _RERUN_MINUTES = 30, 24 * 60
_LOST_ANSWER_MINUTES = 0.2


@dataclass(frozen=True)
class Submitter:
    kaggle: Kaggle
    ledger: Path
    wait_minutes: float | None

    def sent_before(self, slug: str, digest: str, again: bool) -> Entry | None:
        """The entry to go on waiting for, if an earlier command left one. Refuses a finished one's twin.

        `again` does not override the first, since a command that is repeated after a stop still has it.
        """
        twins = []
        for known in ledger.read_ledger(self.ledger):
            if known.competition != slug:
                continue
            unfinished = known.status in ("sending", "pending")
            news = competitions.look_up(self.kaggle, known) if unfinished else None
            if known.status == "sending" and not news:
                ledger.strike(self.ledger, known)
                continue
            entry = ledger.note(self.ledger, news) if news else known
            if entry.digest == digest and (news or not again):
                twins.append((entry, unfinished))
        if not twins:
            return None
        entry, unfinished = twins[-1]
        if unfinished:
            console.say(f"This was sent at {entry.time:%Y-%m-%d %H:%M} UTC, so it is not sent again.")
            return entry
        rejected = entry.status == "error"
        outcome = f"was rejected ({entry.error})" if rejected else f"scored {shown(entry.public_score)}"
        raise InputError(
            f"An identical submission was already sent at {entry.time:%Y-%m-%d %H:%M} UTC, as {entry.name}, "
            f"and {outcome}.",
            "Nothing was sent. To spend a submission on it all the same, add --again (AGAIN=1 with make).",
        )

    def send_csv(self, entry: Entry, path: Path) -> Entry:
        token = competitions.upload_csv(self.kaggle, entry.competition, path)
        return self._send_once(entry, partial(competitions.submit_csv, self.kaggle, entry, token))

    def send_notebook(self, entry: Entry, package: Package, slug: str, state: Path) -> Entry:
        """The notebook must first succeed on the visible test set, which costs no submission."""
        pushed = kernels.Pushed.find(record := state / "pushed.json")
        if not pushed or (pushed.key, pushed.owner) != (package.key, self.kaggle.username):
            notebook = kernels.Notebook(
                slug=slug,
                text=notebooks.render("inference", PACK=package.pack.name),
                package=package,
                accelerator="gpu",
                internet=False,
                competitions=(entry.competition,),
            )
            (pushed := kernels.push(self.kaggle, notebook, package.key, state)).save(record)
        if failure := kernels.follow(self.kaggle, pushed, self.wait_minutes, record):
            record.unlink()
            raise FoldwiseError(failure, "Nothing was submitted. `make rehearse` runs the same bundle here.")
        entry = entry.model_copy(update={"notebook": f"{pushed.owner}/{pushed.slug}/{pushed.version}"})
        return self._send_once(entry, partial(competitions.submit_notebook, self.kaggle, entry))

    def _send_once(self, entry: Entry, send: Callable[[], int]) -> Entry:
        """When the answer is lost, ask Kaggle what it has, and never repeat the request."""
        ledger.note(self.ledger, entry)
        try:
            ref = send()
        except FoldwiseError as error:
            if not isinstance(error, TransientError) or isinstance(error, RateLimited):
                ledger.strike(self.ledger, entry)
                raise
            for _ in polls(_LOST_ANSWER_MINUTES):
                if found := competitions.look_up(self.kaggle, entry):
                    return ledger.note(self.ledger, found)
            raise FoldwiseError(
                f"{error.problem} Kaggle does not list the submission, so far.",
                "Run the same command again: it sends it only if Kaggle still does not have it.",
            ) from None
        console.say(f"Submitted to {entry.competition}. Waiting for the score.")
        return ledger.note(self.ledger, entry.model_copy(update={"status": "pending", "ref": ref}))

    def await_score(self, entry: Entry) -> Entry:
        minutes = self.wait_minutes
        for _ in polls((_RERUN_MINUTES if entry.notebook else _CSV_MINUTES) if minutes is None else minutes):
            if entry.status == "pending":
                entry = competitions.look_up(self.kaggle, entry) or entry
            if entry.status != "pending":
                break
        return ledger.note(self.ledger, entry)


def shown(score: float | None) -> str:
    return "unknown" if score is None else f"{score:.5f}"
