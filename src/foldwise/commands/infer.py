"""What the inference notebook does: predict the mounted test set from an unpacked bundle."""

import os
import traceback
from collections.abc import Callable
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from foldwise.artifacts.predictions import Predictions
from foldwise.config import load_config
from foldwise.core import console, host
from foldwise.core.errors import InputError, some
from foldwise.data.competition import Competition
from foldwise.data.submission import write_header, write_submission
from foldwise.data.tables.loading import NoTestRows, load_test
from foldwise.kaggle import mounts
from foldwise.kaggle.offline.records import USABLE_SHARE, BundleRecord, InferenceRecord
from foldwise.session import Session
from foldwise.targets import target_for


def infer(bundle: str | os.PathLike[str]) -> dict[str, Any]:
    started, folder = monotonic(), Path(bundle)
    if not (folder / "bundle.json").is_file():
        raise InputError(f"{folder} is not an unpacked bundle.", "notebooks/inference.ipynb unpacks one.")
    record, config = BundleRecord.load(folder / "bundle.json"), load_config(folder / "config.yaml")
    attached = None if config.task.competition else mounts.only_competition()
    root, path = str(attached or Session(config).root), mounts.working() / "submission.csv"
    try:
        test = load_test(config.task, root, record.task, [*config.model.metadata, *record.columns])
    except NoTestRows:
        # Kaggle reruns only a notebook that has written a submission.
        if mounts.is_rerun() or not write_header(config.task, root, path):
            raise
        _load_models(record, folder)
        console.warn(f"The test set is empty until the rerun, so {path} has no rows and no model has run.")
        return {"submission": str(path), "images": 0, "predicted": 0}

    def write(values: np.ndarray) -> None:
        answers = Predictions(test.ids, values)
        write_submission(config.task, root, record.task, answers, record.thresholds, path)

    target = target_for(record.task)
    write(target.repeated(target.as_prediction(record.prior), len(test.ids)))
    console.say(f"Wrote a fallback for {len(test.ids):,} images to {path}.")
    try:
        report = _predict(record, folder, test, write, started, config.kaggle.rerun_hours)
    except Exception as error:
        # Kaggle scores nothing after an exception. Before the rerun, though, one stops a wasted submission.
        if not mounts.is_rerun():
            raise
        console.warn(
            f"Inference failed. The rows that it did not reach keep the fallback.\n{traceback.format_exc()}"
        )
        return {"submission": str(path), "failure": repr(error)}
    report.save(path.with_name("inference.json"))
    console.say(f"Wrote {path}: {report.predicted:,} images in {console.duration(report.seconds)}.")
    return {"submission": str(path)} | report.model_dump()


def _load_models(record: BundleRecord, folder: Path) -> None:
    """One that cannot be built here would fail only in the rerun, at the price of a submission."""
    from foldwise.kaggle.offline.replicas import Replicas

    Replicas(record.verified_checkpoints(folder)).close()


def _predict(
    record: BundleRecord,
    folder: Path,
    test: Competition,
    write: Callable[[np.ndarray], None],
    started: float,
    hours: float,
) -> InferenceRecord:
    # Imported only now, so that the fallback is on disk even if torch cannot start.
    from foldwise.kaggle.offline.inference import Inference

    _report_lacking([name for name in record.columns if name not in test.columns])
    inference = Inference(record, folder, test)
    console.say(f"Predicting on {inference.replicas.label}.")
    setup_seconds = monotonic() - started
    try:
        inference.run(deadline=started + USABLE_SHARE * 3600 * hours)
    finally:  # The rows that were reached before a failure are better than the fallback.
        write(inference.blend())
    inference.warn_of_odd_predictions()
    _report_unreadable(list(inference.unreadable.values()), len(test.ids))
    return InferenceRecord(
        device=inference.replicas.label,
        images=len(test.ids),
        predicted=inference.done,
        unreadable=test.ids[sorted(inference.unreadable)].tolist(),
        dropped=inference.dropped,
        seconds=monotonic() - started,
        setup_seconds=setup_seconds,
        pass_seconds=dict(inference.timing.passes),
        other_seconds=inference.timing.other,
        peak_memory=host.peak_memory_bytes(),
        peak_device_memory=inference.replicas.peak_memory(),
    )


def _report_lacking(columns: list[str]) -> None:
    problem = f"The stacker needs {some(columns, 20)}, and the test table has no such column."
    if columns and not mounts.is_rerun():
        raise InputError(
            problem, "Check task.test, or change ensemble.columns and run `make ensemble` again."
        )
    if columns:
        console.warn(f"{problem} Its values count as missing.")


def _report_unreadable(problems: list[str], images: int) -> None:
    if len(problems) == images and not mounts.is_rerun():
        raise InputError(f"No test image could be read: {some(problems, 2)}", "Check task.test_images.")
    if problems:
        console.warn(f"{len(problems):,} unreadable images were predicted as plain grey: {some(problems)}")
