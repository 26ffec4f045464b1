"""Competitions written as a few lines of text."""

import numpy as np

from foldwise.artifacts.predictions import Predictions
from foldwise.config import load_config
from foldwise.data.submission import write_submission
from foldwise.session import Session


def lay_out(root, files):
    """Write {path: text or bytes} under `root`. In text, " / " stands for a new line."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        data = content if isinstance(content, bytes) else (content.replace(" / ", "\n") + "\n").encode()
        (root / name).write_bytes(data)
    return root


def config_for(root, folds=None, **task):
    paths = {"data": str(root.parent / f"{root.name}-data")}
    return load_config({"task": {"root": str(root), **task}, "folds": folds or {}, "paths": paths})


def load(root, files, **task):
    return Session(config_for(lay_out(root, files), **task)).competition


def submitted(root, files, values, thresholds=None, **task):
    """The submission for `values`, a row for each test image in order of id, with " / " between its lines."""
    competition = load(root, files, **task)
    predictions = Predictions(competition.ids[competition.test], np.array(values, np.float32))
    path = root.parent / f"{root.name}-answers.csv"
    write_submission(
        config_for(root, **task).task, str(root), competition.task, predictions, thresholds, path
    )
    return " / ".join(path.read_text().splitlines())
