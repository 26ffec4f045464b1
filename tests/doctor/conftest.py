from pathlib import Path

import pytest
from toy import toy_config, write_competition


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    return write_competition(tmp_path_factory.mktemp("competition"))


@pytest.fixture
def config(root, tmp_path, monkeypatch):
    """The toy competition with the tiny model of planted.py, which is sound until it is given args."""
    monkeypatch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=0")
    planted = Path(__file__).parents[1] / "helpers" / "planted.py"
    return toy_config(root, tmp_path) | {"model": {"name": f"{planted}:model"}}
