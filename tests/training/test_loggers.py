"""The real libraries, offline."""

import json

import pytest
from workbench import command, stop_at, tiny_config, train_here

from foldwise.artifacts.runs import RunFolder
from foldwise.core.errors import OutOfTime

NAMES = {"train/loss": "loss", "train/lr": "lr", "valid/loss": "valid_loss", "valid/accuracy": "score"}


@pytest.fixture(autouse=True)
def offline(monkeypatch, tmp_path):
    for name, value in {"MODE": "offline", "ERROR_REPORTING": "false", "SILENT": "true"}.items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb-home"))


def expected(result):
    return {
        name: [(epoch.epoch + 1, pytest.approx(getattr(epoch, field))) for epoch in result.history]
        for name, field in NAMES.items()
    }


def in_tensorboard(folder):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    events = EventAccumulator(str(folder)).Reload()
    return {name: [(point.step, point.value) for point in events.Scalars(name)] for name in NAMES}


def in_wandb(path):
    """The records of W&B's own file: a 7-byte header, then 32 kB blocks of LevelDB's log format."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pieces, rows = path.read_bytes(), 7, b"", []
    while at + 7 <= len(data):
        if (room := -at % 32768) in range(1, 7):
            at += room
            continue
        length, kind = int.from_bytes(data[at + 4 : at + 6], "little"), data[at + 6]
        pieces, at = pieces + data[at + 7 : at + 7 + length], at + 7 + length
        if kind in (1, 4):
            record, pieces = Record.FromString(pieces), b""
            if items := record.history.item:
                rows.append({item.key or item.nested_key[0]: json.loads(item.value_json) for item in items})
    return {name: [(row["_step"], row[name]) for row in rows] for name in NAMES}


def resumed(config):
    with pytest.raises(OutOfTime):
        train_here(config, heartbeat=stop_at(5))
    return train_here(config)


def test_tensorboard_has_each_epoch_once_after_a_resume(toy_root, tmp_path):
    pytest.importorskip("tensorboard")
    job, result = resumed(tiny_config(toy_root, tmp_path, "train={loggers: tensorboard, epochs: 3}"))
    assert in_tensorboard(job.run.path / "tensorboard/fold0-seed0") == expected(result)


def test_wandb_goes_on_with_the_same_run_after_a_resume(toy_root, tmp_path):
    wandb = pytest.importorskip("wandb")
    try:
        job, result = resumed(tiny_config(toy_root, tmp_path, "train={loggers: wandb, epochs: 3}"))
    finally:
        wandb.teardown()
    files = sorted(job.run.path.glob("wandb/offline-run-*/*.wandb"))
    assert len({file.name for file in files}) == 1 and in_wandb(files[-1]) == expected(result)


def test_a_logger_that_fails_stops_nothing_and_may_be_added_later(toy_root, tmp_path, capsys):
    with pytest.raises(OutOfTime):
        train_here(tiny_config(toy_root, tmp_path, "train.epochs=4"), heartbeat=stop_at(5))
    logger = "train={epochs: 4, loggers: {name: 'own_pieces:Lines', args: {fails_at: 3}}}"
    job, result = train_here(tiny_config(toy_root, tmp_path, logger))
    lines = (job.run.path / "fold0-seed0.jsonl").read_text().splitlines()
    assert [json.loads(line)["train/loss"] for line in lines] == [e.loss for e in result.history[:2]]
    assert len(result.history) == 4 and capsys.readouterr().out.count("Training goes on") == 1


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["data", "folds"])
def test_several_workers_give_one_curve_a_fold(toy_root, tmp_path, mode):
    pytest.importorskip("tensorboard"), pytest.importorskip("wandb")
    overrides = (
        "train={loggers: [tensorboard, wandb], plateau_factor: 0.5}",
        f"device={{cores: 2, mode: {mode}}}",
    )
    done = command(tiny_config(toy_root, tmp_path, *overrides), "train")
    assert done.returncode == 0 and done.stdout.count("Warning") == 1, done.stdout + done.stderr
    run = RunFolder(tmp_path / "data/runs/toy")
    results = run.results()
    assert len(results) == len(list(run.path.glob("wandb/offline-run-*"))) == 2
    for result in results:
        assert in_tensorboard(run.path / "tensorboard" / result.fit.name) == expected(result)
        curve = (run.fit(result.fit).path / "curve-id").read_text()
        assert in_wandb(*run.path.glob(f"wandb/offline-run-*/run-{curve}.wandb")) == expected(result)
