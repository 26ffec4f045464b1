"""The user's Kaggle credentials, found where the kaggle command looks, without the network."""

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from foldwise.core.errors import InputError

HOW_TO_SIGN_IN = (
    "Create a token at https://www.kaggle.com/settings/api and save it as ~/.kaggle/access_token "
    "(or set KAGGLE_API_TOKEN, or KAGGLE_USERNAME and KAGGLE_KEY)."
)


@dataclass(frozen=True)
class Credential:
    kind: Literal["token", "key", "oauth"]
    source: str
    """The variable or file that it came from, for messages."""
    secret: str = field(repr=False)
    username: str = ""


def find_credentials() -> list[Credential]:
    """All of them, in the order in which to try them."""
    return [found for found in _candidates() if found.secret]


def require_credentials() -> list[Credential]:
    if found := find_credentials():
        return found
    damaged = f" {_key_file()} should hold a username and a key, as JSON." if _key_file().exists() else ""
    raise InputError(f"There is no Kaggle API key on this machine.{damaged}", HOW_TO_SIGN_IN)


def redact(text: str) -> str:
    for credential in find_credentials():
        text = text.replace(credential.secret, "***")
    return text


def _candidates() -> Iterator[Credential]:
    home = Path.home() / ".kaggle"
    if notebook_token := os.environ.get("KAGGLE_API_V1_TOKEN"):
        yield Credential("token", "KAGGLE_API_V1_TOKEN", _text(Path(notebook_token)))
    if token := os.environ.get("KAGGLE_API_TOKEN", "").strip():
        yield Credential("token", "KAGGLE_API_TOKEN", _text(Path(token)) or token)
    for file in (home / "access_token", home / "access_token.txt"):
        yield Credential("token", str(file), _text(file))
    stored = _fields(_key_file())
    if username := os.environ.get("KAGGLE_USERNAME") or stored.get("username"):
        yield Credential("key", "KAGGLE_KEY", os.environ.get("KAGGLE_KEY", "").strip(), username)
    if stored.get("username"):
        yield Credential("key", str(_key_file()), str(stored.get("key") or ""), stored["username"])
    login = _fields(home / "credentials.json")
    yield Credential("oauth", str(home / "credentials.json"), login.get("refresh_token") or "")


def _key_file() -> Path:
    folder = Path(os.environ.get("KAGGLE_CONFIG_DIR") or Path.home() / ".kaggle")
    if not os.environ.get("KAGGLE_CONFIG_DIR") and not (folder / "kaggle.json").exists():
        folder = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "kaggle"
    return folder / "kaggle.json"


def _text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig").strip()
    except (OSError, ValueError):
        return ""


def _fields(path: Path) -> dict[str, Any]:
    try:
        fields = json.loads(_text(path))
    except ValueError:
        return {}
    return fields if isinstance(fields, dict) else {}
