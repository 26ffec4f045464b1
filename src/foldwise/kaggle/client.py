"""A signed-in connection to Kaggle, with timeouts, back-off and errors that can be shown.

It calls kagglesdk, the layer under the `kaggle` command. The wrapper above that layer signs in as it is
imported, can print the token, and retries requests that must not be repeated.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from time import monotonic, sleep
from typing import Any, TypeVar

import requests
from kagglesdk import KaggleClient, KaggleCredentials
from kagglesdk.kaggle_http_client import KaggleHttpClient
from kagglesdk.security.types.oauth_service import IntrospectTokenRequest
from requests.adapters import HTTPAdapter

from foldwise.core import console
from foldwise.core.errors import FoldwiseError, InputError, TransientError
from foldwise.core.signed_urls import without_queries
from foldwise.kaggle.credentials import HOW_TO_SIGN_IN, Credential, redact, require_credentials

T = TypeVar("T")

_ATTEMPTS = 6
_LONGEST_PAUSE = 600.0
_LONGEST_GAP, _LONGEST_LIMIT = 30.0, 2 * 3600.0
_FRESH_LOGIN_SECONDS = 300.0


class RateLimited(TransientError):
    """Kaggle turned the request away unread, so it is always safe to repeat."""

    def __init__(self, pause: float | None) -> None:
        super().__init__("Kaggle is getting too many requests from this account (429).", pause=pause)
        self.remedy = "Wait some minutes, then run the same command again."


def retry(action: Callable[[], T], through: type[TransientError] = TransientError) -> T:
    """Repeat `action` with growing pauses. Only failures that brought no progress count towards giving up."""
    failures = 0
    while True:
        try:
            return action()
        except through as failure:
            failures = 1 if failure.progressed else failures + 1
            pause = max(failure.pause or 0.0, 2.0 ** (failures - 1))
            if failures == _ATTEMPTS or pause > _LONGEST_PAUSE:
                raise
            console.say(f"{failure.problem} Trying again in {console.duration(pause)}.")
            sleep(pause)


def polls(minutes: float) -> Iterator[None]:
    """Yield at once, then ever more slowly, until the time is up."""
    end, pause = monotonic() + 60 * minutes, 1.0
    yield
    while (left := end - monotonic()) > 0:
        sleep(min(pause, left))
        pause = min(1.5 * pause, 60.0)
        yield


class Pace:
    """Spaces out a long run of requests. Kaggle does not publish its limit, so each 429 widens the gaps."""

    def __init__(self) -> None:
        self._gap = 0.25

    def keep(self, request: Callable[..., T], *args: Any) -> T:
        sleep(self._gap)
        self._gap *= 0.995
        end, pause = monotonic() + _LONGEST_LIMIT, 30.0
        while True:
            try:
                return request(*args)
            except RateLimited as limit:
                self._gap = min(max(2 * self._gap, 1.0), _LONGEST_GAP)
                pause = limit.pause or min(2 * pause, _LONGEST_PAUSE)
                if monotonic() + pause > end:
                    raise FoldwiseError(limit.problem, limit.remedy) from None
                console.say(f"{limit.problem} Going on in {console.duration(pause)}, more slowly.")
                sleep(pause)


class Refused(FoldwiseError):
    """Kaggle understood the request and said no."""

    def __init__(self, status: int, reason: str) -> None:
        super().__init__(f"Kaggle refused the request ({status}): {reason}")
        self.status = status
        self.reason = reason


class Kaggle:
    def __init__(self, timeout: float) -> None:
        if (environment := os.environ.get("KAGGLE_API_ENVIRONMENT", "PROD")) not in ("PROD", "LOCALHOST"):
            raise InputError(f"KAGGLE_API_ENVIRONMENT is set to {environment}.", "Unset it.")
        self._untried = require_credentials()
        self._stale: list[str] = []
        self._login: KaggleCredentials | None = None
        self._refreshed_at = -_FRESH_LOGIN_SECONDS
        self._sdk = KaggleClient(user_agent="foldwise").__enter__()
        # The SDK has no setting for timeouts, and prefers any token that it finds to the key it is given.
        self._api: requests.Session = self._sdk.http_client()._session
        self.storage = requests.Session()
        """For the signed URLs that Kaggle hands out. It carries no credentials."""
        for session in (self._api, self.storage):
            session.headers["Accept-Encoding"] = "identity"  # Lengths and ranges must count stored bytes.
            for scheme in ("http://", "https://"):
                session.mount(scheme, TimeoutAdapter(timeout))
        self.competitions = self._sdk.competitions.competition_api_client
        self.kernels = self._sdk.kernels.kernels_api_client
        self.datasets = self._sdk.datasets.dataset_api_client
        self.blobs = self._sdk.blobs.blob_api_client
        self.username = self._sign_in()

    def ask(self, method: Callable[[Any], T], request: Any) -> T:
        """Make a request that is safe to repeat."""
        return retry(lambda: self.once(method, request))

    def tell(self, method: Callable[[Any], T], request: Any) -> T:
        """Make a request that must not take effect twice. After a TransientError, it may have."""
        return retry(lambda: self.once(method, request), through=RateLimited)

    def once(self, method: Callable[[Any], T], request: Any) -> T:
        while True:
            try:
                with translated_errors():
                    return method(request)
            except Refused as refusal:
                # Some methods answer an expired login with "permission denied".
                if refusal.status in (401, 403) and self._refresh():
                    continue
                if refusal.status != 401:
                    raise
                self.username = self._sign_in()

    def _refresh(self) -> bool:
        """Renew an OAuth login's token, or move on to the next credential if the login has been revoked."""
        if not self._login or monotonic() < self._refreshed_at + _FRESH_LOGIN_SECONDS:
            return False
        expired, self._api.auth = self._api.auth, None
        try:
            with translated_errors():
                self._api.auth = KaggleHttpClient.BearerAuth(self._login.generate_access_token().token)
            self._refreshed_at = monotonic()
        except Refused:
            self.username = self._sign_in()
        except TransientError:
            self._api.auth = expired
            raise
        return True

    def _sign_in(self) -> str:
        """Move on to the next credential that is not known to be stale, and return its user's name."""
        while self._untried:
            credential = self._untried.pop(0)
            if self._stale:
                console.warn(f"Kaggle rejects the key in {self._stale[-1]}. Trying {credential.source}.")
            self._stale.append(credential.source)
            try:
                if username := retry(partial(self._present, credential)):
                    return username
            except Refused:
                continue
        raise InputError(
            f"Kaggle rejects the API key in {' and '.join(self._stale)} (401): it is stale or mistyped.",
            f"Remove it. {HOW_TO_SIGN_IN}",
        )

    def _present(self, credential: Credential) -> str | None:
        self._login = None
        if credential.kind == "key":
            self._api.auth = (credential.username.encode(), credential.secret.encode())  # type: ignore[assignment]
            return credential.username
        with translated_errors():
            if credential.kind == "oauth":
                self._api.auth = None
                self._login = login = KaggleCredentials.load(self._sdk)
                self._api.auth = KaggleHttpClient.BearerAuth(login.get_access_token())
                return login.get_username()
            if not (credential.secret.isascii() and credential.secret.isprintable()):
                return None
            self._api.auth = KaggleHttpClient.BearerAuth(credential.secret)
            question = message(IntrospectTokenRequest, token=credential.secret)
            answer = self._sdk.security.oauth_client.introspect_token(question)
        return answer.username if answer.active else None


def message(kind: Callable[[], T], **fields: Any) -> T:
    """One of the SDK's request objects, whose constructors take no arguments."""
    request = kind()
    for name, value in fields.items():
        setattr(request, name, value)
    return request


def pages(kaggle: Kaggle, method: Callable[[Any], T], request: Any) -> Iterator[T]:
    while True:
        page: Any = kaggle.ask(method, request)
        yield page
        if not page.next_page_token or page.next_page_token == request.page_token:
            return
        request.page_token = page.next_page_token


@contextmanager
def translated_errors() -> Iterator[None]:
    """The originals are dropped, because their text holds signed URLs."""
    try:
        yield
    except requests.HTTPError as error:
        raise _from_response(error.response) from None
    except requests.Timeout:
        raise TransientError("Kaggle did not answer in time (kaggle.timeout_seconds).") from None
    except requests.RequestException as error:
        raise TransientError(f"The connection to Kaggle failed ({type(error).__name__}).") from None
    except ValueError:
        raise TransientError("A web page came in place of Kaggle's answer.") from None


def _from_response(response: Any) -> FoldwiseError:
    status, reason = response.status_code, response.reason
    try:
        body = response.json()
        details = body["error"] if isinstance(body.get("error"), dict) else body
        reason = details.get("message") or details.get("error") or reason
        status = int(details["code"]) if status == 200 else status
    except (ValueError, AttributeError, KeyError):
        if response.text.strip() and not response.text.lstrip().startswith("<"):
            reason = without_queries(response.text.strip())[:300]
    if status == 429:
        pause = response.headers.get("Retry-After", "")
        return RateLimited(float(pause) if pause.isdigit() else None)
    if status >= 500 or status == 408:
        return TransientError(f"Kaggle had an error of its own ({status}: {redact(str(reason))}).")
    return Refused(status, redact(str(reason)))


class TimeoutAdapter(HTTPAdapter):
    def __init__(self, timeout: float) -> None:
        super().__init__()
        self._forced: dict[str, Any] = {"timeout": timeout}

    def send(self, request: requests.PreparedRequest, *args: Any, **options: Any) -> requests.Response:
        return super().send(request, *args, **(options | self._forced))
