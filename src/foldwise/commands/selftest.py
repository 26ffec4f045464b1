"""Check foldwise on this machine's hardware, with no account and no data, and write one page about it."""

import shutil
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from foldwise.config import load_config
from foldwise.core import console
from foldwise.core.errors import InputError
from foldwise.core.files import explained_disk_errors, locked, write_text
from foldwise.selftest import page
from foldwise.selftest.checks import ROWS, SelfTest
from foldwise.session import Session

_CONFIG: dict[str, dict[str, Any]] = {
    "task": {
        "train": "train.csv",
        "sample_submission": "sample_submission.csv",
        "train_images": "images",
        "test_images": "images",
        "id": "image",
        "target": "tint",
        "kind": "multiclass",
    },
    "model": {"name": "test_resnet", "pretrained": False, "args": {"channels": [8] * 4, "stem_width": 8}},
    "train": {"image_size": 32},
    "loader": {"workers": 1},
    "device": {"compile_timeout": 180, "step_timeout": 60},
}
_TEST_ROWS = 3


def selftest(*overrides: str) -> dict[str, Any]:
    for override in overrides:
        if not override.startswith(("device.", "device=", "paths.", "paths=")):
            raise InputError(
                f'selftest takes no CONFIG, and only keys under device and paths. It was given "{override}".',
                "Leave it out. `foldwise doctor CONFIG` tries a config of yours.",
            )
    config = load_config(_CONFIG, overrides)
    paths = Session(config).paths
    scratch, checks = paths.cache / "selftest" / "work", []
    places = {"task": _CONFIG["task"] | {"root": str(scratch)}, "paths": {"data": str(scratch / "data")}}
    base = load_config(config.model_dump(mode="json", exclude_unset=True) | places)
    with locked(scratch.parent, wait=False), Session(base) as session:
        with explained_disk_errors(scratch):
            _write_images(scratch)
        test = SelfTest(lambda *keys: Session(load_config(base, keys), session), config.device)
        for check in test.checks():
            checks.append(check := replace(check, message=page.without_secrets(check.message)))
            console.say(f"{check.level:6}{check.check:10}{check.message}")
    write_text(paths.selftest, page.render(checks))
    console.say(f"{page.tally(checks)} To report this, paste {paths.selftest}.")
    return {"path": str(paths.selftest), "checks": [asdict(check) for check in checks], "rates": test.rates}


def _write_images(root: Path) -> None:
    """Noise in three tints, laid out as a competition, in place of whatever an earlier test left."""
    shutil.rmtree(root, ignore_errors=True)
    (root / "images").mkdir(parents=True)
    random, lines = np.random.default_rng(0), []
    for row in range(ROWS + _TEST_ROWS):
        pixels = random.integers(0, 160, (40, 40, 3), np.uint8)
        pixels[..., row % 3] += 60
        (root / "images" / f"{row:03}.png").write_bytes(cv2.imencode(".png", pixels)[1].tobytes())
        lines.append(f"{row:03}.png,{row % 3}\n")
    write_text(root / "train.csv", "".join(["image,tint\n", *lines[:ROWS]]))
    write_text(root / "sample_submission.csv", "".join(["image,tint\n", *lines[ROWS:]]))
