from types import SimpleNamespace

import pytest

from foldwise.artifacts.runs import Epoch
from foldwise.training.monitor import Monitor


@pytest.mark.parametrize(
    ("number", "waiting", "stepping", "warnings"),
    [(1, 40, 60, 1), (1, 20, 80, 0), (0, 40, 60, 0), (1, 0.04, 0.06, 0)],
    ids=["starved", "fed", "the workers' start", "a hiccup"],
)
def test_a_starved_device_is_warned_of_once(capsys, number, waiting, stepping, warnings):
    monitor = Monitor(SimpleNamespace(device=SimpleNamespace(is_accelerator=True), warned=set()), {})
    seconds = {"data_seconds": waiting, "step_seconds": stepping, "compile_seconds": 0, "valid_seconds": 0}
    for _ in range(2):
        monitor.watch_loader(Epoch(epoch=number, loss=1, score=None, lr=0.1, images=8, **seconds))
    said = capsys.readouterr().out
    assert said.count("Warning") == said.count("40% of the epoch went to waiting for data") == warnings
