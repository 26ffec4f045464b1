"""Where things are inside a Kaggle notebook."""

import os
from pathlib import Path

ROOT_VARIABLE = "FOLDWISE_KAGGLE_ROOT"
"""Moves /kaggle, so that a rehearsal or a test can lay out the same tree anywhere."""


def inputs() -> Path:
    return _root() / "input"


def working() -> Path:
    return _root() / "working"


def competition_mount(slug: str) -> Path | None:
    return next((p for p in (inputs() / "competitions" / slug, inputs() / slug) if p.is_dir()), None)


def only_competition() -> Path | None:
    attached = list(inputs().glob("competitions/*"))
    return attached[0] if len(attached) == 1 else None


def is_rerun() -> bool:
    """Whether this is the scored run, on the hidden test set."""
    return bool(os.environ.get("KAGGLE_IS_COMPETITION_RERUN"))


def _root() -> Path:
    return Path(os.environ.get(ROOT_VARIABLE, "/kaggle"))
