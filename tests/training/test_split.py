"""A batch that is too large for the device."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from workbench import FOLD_0, job_for, oof_of, tiny_config, train_here

import foldwise
from foldwise.core.errors import OutOfMemory, OutOfTime
from foldwise.device.plan import choose
from foldwise.runtime.context import WorkerContext
from foldwise.runtime.heartbeat import Heartbeat
from foldwise.training.split import in_parts
from foldwise.training.trainer import train_fit

PLAIN = "model.args.batchnorm=false", "train={accumulate: 2, ema: 0.9}"


def train_within(config, room, stop_at=None):
    """In this process, on a device with `room` for so many rows. Returns the sizes that were tried."""
    tried = []

    def hear(beat):
        heartbeat.asked_to_stop |= (beat.phase, beat.done) == stop_at

    def work(job):
        tried.append(job.recipe.train.batch_size)
        if tried[-1] > room:
            raise OutOfMemory("No room.")
        with WorkerContext(choose(config.device), heartbeat) as context:
            train_fit(context, job, FOLD_0)

    heartbeat = Heartbeat(hear)
    in_parts(work, job_for(config), 1, trains=True)
    return tried


def test_a_real_failure_to_allocate_is_met_by_itself_and_changes_no_result(toy_root, tmp_path, capsys):
    config = tiny_config(toy_root, tmp_path, "model={name: 'tiny:Greedy', args: {rows: 4}}", *PLAIN)
    foldwise.predict(config, "predict.tta=none", fold=0)
    said = capsys.readouterr().out
    assert said.count("do not fit") == 1 and "2 parts of 4" in said and "BatchNorm" in said
    whole, _ = train_here(tiny_config(toy_root, tmp_path, *PLAIN, "name=whole"))
    np.testing.assert_allclose(oof_of(job_for(config)).values, oof_of(whole).values, atol=1e-5)


@pytest.mark.parametrize("stop_at", [("training", 0), ("predicting", 0)])
def test_a_resumed_run_remembers_its_parts_and_can_split_further(toy_root, tmp_path, capsys, stop_at):
    config = tiny_config(toy_root, tmp_path, *PLAIN)
    with pytest.raises(OutOfTime):
        train_within(config, 4, stop_at)
    assert train_within(config, 2) == [4, 2]
    assert "As earlier in this run" in capsys.readouterr().out
    whole, result = train_here(tiny_config(toy_root, tmp_path, *PLAIN, "name=whole"))
    np.testing.assert_allclose(oof_of(job_for(config)).values, oof_of(whole).values, atol=1e-5)
    losses = [[epoch.loss for epoch in r.history] for r in (result, *job_for(config).run.results())]
    np.testing.assert_allclose(*losses, atol=1e-5)


def test_a_batch_that_never_fits_is_an_error_and_is_not_remembered(toy_root, tmp_path):
    config = tiny_config(toy_root, tmp_path, "train.batch_size=12")
    with pytest.raises(OutOfMemory, match="one row a core"):
        train_within(config, 0)
    assert train_within(config, 3) == [12, 6, 3]


def test_a_stored_split_is_followed(toy_root, tmp_path):
    config = tiny_config(toy_root, tmp_path)
    (folder := job_for(config).run.fit(FOLD_0)).path.mkdir(parents=True, exist_ok=True)
    shutil.copy(Path(__file__).parents[1] / "formats/format2/choices/split.json", folder.split)
    assert train_within(config, 8) == [4]
