"""Run any config on a miniature in ./root, and then its bundle."""

import runpy
from pathlib import Path

import pandas as pd
from kaggle_tree import mount, read_tree
from stand_in import SLUG

import foldwise

SMALL = (
    "task.root=root",
    f"task.competition={SLUG}",
    "model={name: test_resnet, pretrained: false}",
    "train={image_size: 32, epochs: 1, batch_size: 4}",
    "folds.count=2",
    "device.kind=cpu",
    "loader.workers=0",
)


def rerun(config, overrides, monkeypatch):
    """What the bundle submits, with only the test files at hand."""
    files = {name: data for name, data in read_tree(Path("root")).items() if not name.startswith("train")}
    bundle = read_tree(Path(foldwise.bundle(config, *overrides)["path"]))
    root = mount(Path("kaggle").absolute(), files, {"bundle": bundle})
    (pack,) = root.rglob("*.pack")
    Path("hooks.py").unlink(missing_ok=True)
    monkeypatch.setenv("FOLDWISE_KAGGLE_ROOT", str(root))
    monkeypatch.setattr("tempfile.tempdir", str(root / "scratch"))
    unpack = runpy.run_path(str(pack))["unpack"]
    unpack.__globals__["_make_importable"] = lambda *_: None
    return pd.read_csv(foldwise.infer(unpack(pack, root / "working"))["submission"])
