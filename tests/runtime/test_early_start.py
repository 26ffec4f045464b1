import psutil
import pytest
from workbench import tiny_config, train_here

from foldwise.core.errors import InputError
from foldwise.session import Session


def workers():
    return [each for each in psutil.Process().children() if each.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.parametrize(("fold", "started"), [(0, 0), (1, 1)])
def test_a_worker_starts_before_the_folds_only_if_there_is_training_to_do(
    toy_root, tmp_path, monkeypatch, fold, started
):
    train_here(config := tiny_config(toy_root, tmp_path))
    before, seen = set(workers()), []

    def refuse(_):
        seen.extend(set(workers()) - before)
        raise InputError("planted", "")

    monkeypatch.setattr(Session, "claim", refuse)
    with pytest.raises(InputError, match="planted"), Session(config) as session:
        session.train(fold)
    assert len(seen) == started and not any(worker.is_running() for worker in seen)
