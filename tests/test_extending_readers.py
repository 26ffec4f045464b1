"""A new file format is one new file in data/readers/, and nothing else."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

import foldwise
from foldwise.data.shards import ShardSet

READER = """
import os

import numpy as np

from foldwise.data.readers.reader import Reader


class ToyReader(Reader):
    suffixes = (".toy",)
    isolated = {isolated}

    def recognises(self, data):
        return data.startswith(b"TOY")

    def decode(self, data, size, options):
        if data == b"TOY crash":
            os._exit(134)
        return np.frombuffer(data[5:], np.uint8).reshape(data[3], data[4])
"""
TRAIN, TEST = 12, 3


def grey(row):
    return np.random.default_rng(row).integers(0, 256, (10 + row, 12), np.uint8)


def write_competition(root):
    """Its ids have no suffix, and nothing but the files says which columns and folders hold the images."""
    for part, table, rows in (
        ("train", "train.csv", range(TRAIN)),
        ("test", "sample_submission.csv", range(TRAIN, TRAIN + TEST)),
    ):
        (root / part).mkdir(parents=True)
        for row in rows:
            (root / part / f"scan{row:02}.toy").write_bytes(
                b"TOY" + bytes(grey(row).shape) + grey(row).tobytes()
            )
        ids, labels = [f"scan{row:02}" for row in rows], [row % 2 for row in rows]
        pd.DataFrame({"id": ids, "label": labels}).to_csv(root / table, index=False)


@pytest.fixture
def cli(tmp_path, isolated):
    package = tmp_path / "site" / "foldwise"
    shutil.copytree(Path(foldwise.__file__).parent, package)
    (package / "data" / "readers" / "toy.py").write_text(READER.format(isolated=isolated))
    write_competition(tmp_path / "scans")
    settings = {
        "task": {"root": "scans", "metric": "auc"},
        "folds": {"count": 2},
        "shards": {"storage": "raw"},
    }
    (tmp_path / "toy.yaml").write_text(yaml.safe_dump(settings))

    def run(verb):
        return subprocess.run(
            [sys.executable, "-m", "foldwise", verb, "toy.yaml"],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(package.parent)},
            capture_output=True,
            text=True,
            check=False,
        )

    return run


@pytest.mark.parametrize("isolated", [False, True])
def test_a_competition_in_a_new_format_is_folded_and_packed(cli, tmp_path):
    for verb in ("folds", "shards"):
        result = cli(verb)
        assert result.returncode == 0, result.stderr
    shards = ShardSet(next(tmp_path.glob("data/shards/*/raw")))
    assert len(shards) == TRAIN + TEST
    for row in range(len(shards)):
        np.testing.assert_array_equal(shards.image(row), np.dstack([grey(row)] * 3))


@pytest.mark.parametrize("isolated", [True])
def test_damaged_files_in_a_new_format_are_named(cli, tmp_path):
    (tmp_path / "scans/train/scan01.toy").write_bytes(b"TOY\x08\x08 too short")
    (tmp_path / "scans/train/scan02.toy").write_bytes(b"TOY crash")
    result = cli("shards")
    assert result.returncode != 0
    assert "scan01.toy: it is corrupt" in result.stderr
    assert "scan02.toy: it crashed the decoder" in result.stderr
