import os

import pytest
from stand_in import KEY, SLUG, USER, StandIn
from toy import toy_config, write_competition

from foldwise.platform import patience


@pytest.fixture(scope="session")
def competition(tmp_path_factory):
    return write_competition(tmp_path_factory.mktemp("competition"))


@pytest.fixture(autouse=True)
def kaggle(competition, tmp_path, monkeypatch):
    """Every test here has a made-up key, and can reach nothing but the stand-in."""
    server = StandIn(competition)
    for name in list(os.environ):
        if name.startswith(("KAGGLE_", "XDG_CONFIG")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    settings = {
        "HOME": str(tmp_path / "home"),
        "KAGGLE_API_ENVIRONMENT": "LOCALHOST",
        "KAGGLE_USERNAME": USER,
        "KAGGLE_KEY": KEY,
        "FOLDWISE_KAGGLE_ROOT": str(tmp_path / "no-kaggle"),
        "http_proxy": server.url,
        "https_proxy": server.url,
    }
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    yield server
    server.close()


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The pauses that were asked for. They pass at once, on a clock of their own."""
    asked = []
    monkeypatch.setattr(patience, "sleep", asked.append)
    monkeypatch.setattr(patience, "monotonic", lambda: sum(asked))
    return asked


@pytest.fixture
def config(tmp_path):
    """The toy competition, to be found on Kaggle."""
    config = toy_config(None, tmp_path)
    config["task"] |= {"root": None, "competition": SLUG}
    return config
