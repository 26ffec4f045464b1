"""A new kind of task is one new file in targets/, and a new way to blend is one in blending/combiners/."""

import ast
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from made_up import write_tables
from PIL import Image

import foldwise
from foldwise.config import load_config
from foldwise.core.errors import InputError
from foldwise.targets import kinds

PACKAGE = Path(foldwise.__file__).parent
TARGET = '''
import numpy as np

from foldwise.targets.regression import Regression


class Duration(Regression):
    """Written as minutes and seconds, 2:05."""

    name = "duration"
    default_metric = "mae"

    @classmethod
    def infer(cls, columns):
        return {}

    def encode(self, table, remedy):
        parts = table.frame[self.task.targets[0]].str.split(":", expand=True).astype(int)
        return (parts.to_numpy() @ [[60], [1]]).astype(np.float32)

    def answers(self, sample, values, thresholds):
        return np.array([["%d:%02d" % divmod(round(seconds), 60)] for seconds in values[:, 0]], object)

    def check_answers(self, sample, table, column):
        wrong = ~table.frame[column].str.fullmatch(r"\\d+:\\d\\d").to_numpy(bool)
        table.refuse(column, wrong, "is not a duration", "Write 2:05.")
'''
COMBINER = """
import numpy as np

from foldwise.blending.combine import Combiner


class Median(Combiner):
    name = "median"

    def blend(self, weights, members):
        return np.median(members, axis=0)
"""


def run_with(file, source, verb, settings, work):
    """The verb's JSON, from a copy of the package that has one more file."""
    shutil.copytree(PACKAGE, work / "site" / "foldwise")
    (work / "site" / "foldwise" / file).write_text(source)
    (work / "toy.yaml").write_text(yaml.safe_dump(settings))
    done = subprocess.run(
        [sys.executable, "-m", "foldwise", verb, "toy.yaml", "--json"],
        cwd=work,
        env=os.environ | {"PYTHONPATH": str(work / "site")},
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def write_clips(root):
    for part, table, rows in (
        ("train", "train.csv", range(16)),
        ("test", "sample_submission.csv", range(16, 20)),
    ):
        (root / part).mkdir(parents=True)
        for row in rows:
            Image.new("RGB", (32, 32), (12 * row,) * 3).save(root / part / f"clip{row}.png")
        lengths = [f"2:{3 * row:02}" if part == "train" else "0:00" for row in rows]
        pd.DataFrame({"id": [f"clip{row}" for row in rows], "length": lengths}).to_csv(
            root / table, index=False
        )


def test_a_new_kind_of_task_goes_from_its_tables_to_a_submission(tmp_path):
    write_clips(tmp_path / "clips")
    settings = {
        "task": {"root": "clips", "kind": "duration"},
        "folds": {"count": 2},
        "loader": {"workers": 0},
        "model": {"name": "test_resnet", "pretrained": False},
        "train": {"epochs": 1, "batch_size": 4, "image_size": 32},
        "device": {"kind": "cpu", "cores": 1},
    }
    result = run_with("targets/duration.py", TARGET, "run", settings, tmp_path)
    submitted = pd.read_csv(tmp_path / result["submission"])
    seconds = pd.read_csv(tmp_path / "data/runs/toy/test.csv")["length"]
    assert result["metric"] == "mae"
    assert submitted["id"].tolist() == ["clip16", "clip17", "clip18", "clip19"]
    assert submitted["length"].tolist() == [f"{round(s) // 60}:{round(s) % 60:02}" for s in seconds]
    assert seconds.between(90, 200).all()


def test_a_new_combiner_is_scored_and_submitted(tmp_path):
    settings = write_tables(tmp_path, "binary", "log_loss")
    settings["ensemble"]["method"] = "median"
    result = run_with("blending/combiners/median.py", COMBINER, "ensemble", settings, tmp_path)
    for written, suffix in ((result["oof"], ""), (result["submission"], "_test")):
        members = [pd.read_csv(tmp_path / f"m{k}{suffix}.csv", index_col=0).sort_index() for k in range(3)]
        blended = pd.read_csv(written, index_col=0).sort_index()["target"]
        np.testing.assert_allclose(blended, np.median(members, axis=0)[:, 0], rtol=1e-6)


@pytest.mark.parametrize(
    ("key", "choices"),
    [
        (
            "task.kind",
            "'binary', 'identification', 'multiclass', 'multihead', "
            "'multilabel', 'ordinal', 'regression', 'segmentation', 'soft' or 'uncertain'",
        ),
        ("ensemble.method", "'greedy', 'mean' or 'rank'"),
    ],
)
def test_the_config_refuses_a_name_that_no_file_has(key, choices):
    with pytest.raises(InputError, match=re.escape(f"{key} (got 'other'): should be {choices}.")):
        load_config({}, [f"{key}=other"])


def test_only_targets_knows_the_kinds_by_name():
    names = {*kinds(), *(kind.__name__ for kind in kinds().values())}
    found = [
        (path.relative_to(PACKAGE).as_posix(), node.name if isinstance(node, ast.alias) else node.value)
        for path in PACKAGE.rglob("*.py")
        if path.parent != PACKAGE / "targets"
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if (isinstance(node, ast.Constant) and node.value in names)
        or (isinstance(node, ast.alias) and node.name in names)
    ]
    assert set(found) <= {
        ("metrics/formulas.py", "binary"),  # F1's `average`, as scikit-learn spells it.
        ("data/readers/containers.py", "binary"),  # A type of Arrow's.
        ("data/folds/assign.py", "Multilabel"),  # How iterative-stratification's splitters begin.
        ("commands/selftest.py", "multiclass"),  # In the config that it writes.
        ("planner/auto/survey.py", "segmentation"),  # The same.
        ("blending/combiners/trees.py", "regression"),  # An objective of LightGBM's.
    }
    assert not [path for path in PACKAGE.rglob("*.html") if "task.kind" in path.read_text("utf-8")]
