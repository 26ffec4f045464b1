"""An epoch is scored and saved while the next one trains."""

import json
import threading

import pytest
import torch
from workbench import FOLD_0, assert_same_weights, stop_at, tiny_config, train_here

from foldwise.core.errors import OutOfTime
from foldwise.runtime.heartbeat import Heartbeat
from foldwise.training import history, resume
from foldwise.training.history import Scored

WILD = "train={epochs: 4, lr: 3, schedule: constant, keep: best}", "task.metric=log_loss"
LOGGED = "train.loggers=own_pieces:Lines"


def curve(result):
    return [(epoch.loss, epoch.valid_loss, epoch.score, epoch.lr) for epoch in result.history]


def logged(job):
    lines = (job.run.path / "fold0-seed0.jsonl").read_text().splitlines()
    return [json.loads(line)["valid/log_loss"] for line in lines]


@pytest.fixture
def config(toy_root, tmp_path):
    return lambda *more: tiny_config(toy_root, tmp_path, *WILD, *more)


def as_a_large_model(monkeypatch):
    monkeypatch.setattr(resume, "_WORTH_A_THREAD", 0)


def hold_first_score(monkeypatch, heartbeat, then=history.score_of):
    """The first epoch gets no score until the second has changed the weights."""
    as_a_large_model(monkeypatch)
    moved_on, beat = threading.Event(), heartbeat.beat

    def watch(phase, **status):
        if phase == "training" and "epoch 2/" in status["title"] and status["done"]:
            moved_on.set()
        beat(phase, **status)

    def score(*given):
        assert moved_on.wait(60), "training waited for the score"
        return then(*given)

    heartbeat.beat = watch
    monkeypatch.setattr(history, "score_of", score)
    return heartbeat


def test_training_goes_on_without_the_score_to_the_same_end(config, monkeypatch, capsys):
    def lines():
        return [line.split("  ")[:5] for line in capsys.readouterr().out.splitlines() if "valid loss" in line]

    whole, plain = train_here(config("name=whole"))
    said = lines()
    job, result = train_here(config(LOGGED), heartbeat=hold_first_score(monkeypatch, Heartbeat()))
    assert_same_weights(job, whole)
    assert job.run.fit(FOLD_0).oof.read_bytes() == whole.run.fit(FOLD_0).oof.read_bytes()
    assert curve(result) == curve(plain) and result.score == min(logged(job))
    assert lines() == said and logged(job) == [epoch.score for epoch in plain.history]


def test_a_crash_keeps_the_epoch_that_was_being_scored(config, monkeypatch):
    whole, plain = train_here(config("name=whole"))
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="planted"):
        patch.setenv("FAULT", "raise@5")
        train_here(config(), heartbeat=hold_first_score(patch, Heartbeat()))
    saved = resume.load_state(whole.run.beside("toy").fit(FOLD_0).resume)
    assert curve(saved.position) == curve(plain)[:1]
    torch.testing.assert_close(saved.best, saved.state["network"], rtol=0, atol=0)
    job, resumed = train_here(config())
    assert_same_weights(job, whole)
    assert curve(resumed) == curve(plain)


def test_a_stop_waits_for_the_score_and_logs_it(config, monkeypatch):
    whole, plain = train_here(config("name=whole"))
    with monkeypatch.context() as patch, pytest.raises(OutOfTime, match="epoch 2, step 2"):
        train_here(config(LOGGED), heartbeat=hold_first_score(patch, stop_at(5)))
    assert (
        json.loads((whole.run.beside("toy").path / "fold0-seed0.jsonl").read_text())["valid/log_loss"]
        == plain.history[0].score
    )
    assert_same_weights(train_here(config())[0], whole)


@pytest.mark.parametrize("rule", ["early_stopping: 1", "schedule: plateau, plateau_patience: 0"])
def test_a_decision_waits_for_the_score(config, monkeypatch, rule):
    rule = f"train={{epochs: 6, {rule}}}"
    _, plain = train_here(config("name=whole", rule))
    assert len(plain.history) < 6 or plain.history[-1].lr < 3
    as_a_large_model(monkeypatch)
    assert curve(train_here(config(rule))[1]) == curve(plain)


def test_a_failure_of_the_metric_is_not_lost_in_its_thread(config, monkeypatch, tmp_path):
    with pytest.raises(ZeroDivisionError):
        train_here(config(), heartbeat=hold_first_score(monkeypatch, Heartbeat(), lambda *_: 1 / 0))
    assert not [*tmp_path.rglob("epoch*.pt"), *tmp_path.rglob("result.json")]


def in_the_main_thread(labels, predictions):
    assert threading.current_thread() is threading.main_thread()
    return (labels == predictions).mean()


def test_a_users_metric_never_runs_beside_a_step(config, monkeypatch):
    as_a_large_model(monkeypatch)
    _, result = train_here(config(f"task.metric={__name__}:in_the_main_thread", "train.epochs=2"))
    assert all(0 < epoch.score <= 1 for epoch in result.history)


def test_a_checkpoint_holds_the_state_as_it_was_while_training_goes_on(tmp_path):
    weights, moved_on = torch.zeros(3 << 20), threading.Event()
    with resume.Checkpointer(tmp_path) as checkpointer:
        checkpointer.save(
            resume.Position(), {"weights": weights}, lambda: moved_on.wait(60) and Scored([], None)
        )
        weights += 1
        moved_on.set()
    assert not resume.load_state(tmp_path).state["weights"].any()


def test_a_failed_write_is_not_lost_in_its_thread(tmp_path):
    (tmp_path / "file").touch()
    with (
        pytest.raises(Exception, match="file"),
        resume.Checkpointer(tmp_path / "file" / "resume") as checkpointer,
    ):
        checkpointer.save(resume.Position(), {"weights": torch.zeros(3 << 20)}, lambda: Scored([], None))
