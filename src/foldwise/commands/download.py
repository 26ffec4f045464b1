"""Fetch the competition's files from Kaggle, unless they are here."""

from typing import Any

from foldwise.config import Config
from foldwise.core import console
from foldwise.session import Session


def download(config: Config) -> dict[str, Any]:
    root, changed = Session(config).source.download()
    if not changed:
        console.say(f"The data is in {root}. There is nothing to download.")
    return {"root": root, "changed": changed}
