import os
import shutil

import pytest
from kaggle_tree import PLUGIN
from stand_in import KEY, SLUG, USER, StandIn
from toy import toy_config, write_competition

import foldwise
from foldwise.kaggle import client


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
    (tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path)
    yield server
    server.close()


@pytest.fixture(autouse=True)
def pauses(monkeypatch, kaggle):
    """The pauses that were asked for. They pass at once, on a clock of their own."""
    asked = []
    monkeypatch.setattr(client, "sleep", asked.append)
    monkeypatch.setattr(client, "monotonic", lambda: sum(asked))
    kaggle.now = client.monotonic
    return asked


@pytest.fixture
def config(tmp_path):
    """The toy competition, to be found on Kaggle."""
    config = toy_config(None, tmp_path)
    config["task"] |= {"root": None, "competition": SLUG}
    return config


@pytest.fixture(scope="session")
def _trained(competition, tmp_path_factory):
    """Two runs that differ in network, image size and TTA. The second one's plug-in file is then deleted."""
    work, plugin = tmp_path_factory.mktemp("trained"), tmp_path_factory.mktemp("plugin") / "net.py"
    plugin.write_text(PLUGIN)
    config = toy_config(competition, work)
    foldwise.predict(config, "shards.size=40")
    small = ["name=small", f"model.name={plugin}:tiny", "train.image_size=24", "predict.crops=five"]
    foldwise.predict(config, "shards.size=40", "predict.scales=0.8", *small)
    plugin.unlink()
    return work


@pytest.fixture
def trained(_trained, config, competition, tmp_path):
    """The config of the run "toy", in a copy of the folder where it was trained."""
    shutil.copytree(_trained, tmp_path, dirs_exist_ok=True)
    config["task"]["root"] = str(competition)
    return config | {"shards": {"size": 40}}
