"""After any short history of edits, deletions, damage and commands, a result is that of a clean folder."""

import contextlib
import random
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from project import (
    CONFIG,
    add_row,
    cut_short,
    draw,
    drop_row,
    mend_label,
    read,
    true_log_loss,
    write_project,
    zero_the_end,
)
from workbench import work_here

import foldwise
from foldwise import InputError

STEPS = 6


class History:
    def __init__(self, seed):
        self.random, self.told, self.keys = random.Random(seed), [], {"name": "a"}
        self.damaged = set()

    def happen(self):
        pick, number = self.random.choice, self.random.randrange(200, 10**6)
        files = sorted(path for path in Path("data").rglob("[!.]*") if path.is_file())
        run_files = [path for path in files if path.parts[1] == "runs"]
        events = [
            (mend_label, number % 12),
            (drop_row, number % 12),
            (add_row, pick(["train", "test"]), number),
            (draw, pick(sorted(Path("comp/test_images").iterdir())), number),
            (draw, pick(sorted(Path("comp/train_images").iterdir())), number),
            (self.keys.update, {"task.metric": pick(["accuracy", "log_loss"])}),
            (self.keys.update, {"predict.tta": pick(["none", "flips"])}),
            (self.keys.update, pick([{"folds.seed": 1}, {"train.lr": 0.02}, {"device.precision": "bf16"}])),
            (shutil.rmtree, pick(sorted(Path("data").glob("runs/*/fold*-seed0")) or [Path("none")]), True),
            (shutil.rmtree, pick(["data/cache", "data/shards", "data/folds"]), True),
            *[(Path.unlink, pick(run_files))],
            *[(self.damage, pick([cut_short, zero_the_end]), pick(among)) for among in (run_files, files)],
        ]
        action, *arguments = pick(events)
        self.told.append((action.__name__, *arguments))
        action(*arguments)

    def damage(self, how, path):
        how(path)
        self.damaged.add(path.read_bytes())

    def command(self, as_member):
        keys = self.keys | ({"name": "final", "ensemble.members": self.keys["name"]} if as_member else {})
        return foldwise.ensemble(CONFIG, *(f"{key}={value}" for key, value in keys.items()))

    def command_with_remedies(self):
        """Do as each refusal says, until the command succeeds."""
        as_member = self.random.random() < 0.4
        for _ in range(5):
            self.told.append(("command", as_member))
            try:
                return as_member, self.command(as_member)
            except InputError as error:
                self.told.append(str(error))
                if name := re.search(r"name=([\w-]+)", error.remedy):
                    self.keys["name"], as_member = name[1], False
                elif folder := re.search(r"delete (data/\S+)", error.remedy):
                    shutil.rmtree(folder[1])
                elif "delete it" in error.remedy:
                    Path(error.problem.split()[0]).unlink()
                else:
                    assert as_member and re.search("Train it|that run's config", error.remedy), self.told
                    as_member = False
        pytest.fail(f"The remedies do not end: {self.told}")

    def check(self, clean):
        as_member, result = self.command_with_remedies()
        run = Path("data/runs", self.keys["name"])
        assert self.damaged.isdisjoint(
            (result.parent / "model.safetensors").read_bytes() for result in run.glob("*/result.json")
        ), self.told
        if result["metric"] == "log_loss":
            assert result["score"] == pytest.approx(true_log_loss(run / "oof.csv"), abs=1e-5), self.told
        shutil.copytree("comp", clean / "comp")
        shutil.copytree("data/folds", clean / "data/folds")
        shutil.copytree(run, clean / run, ignore=shutil.ignore_patterns("tta-*", "oof.*", "test.csv"))
        with contextlib.chdir(clean):
            expected = self.command(as_member)
        # Predictions are the same on any device but for rounding, so they outlive a change of precision.
        atol = 0.02 if "device.precision" in self.keys else 1e-5
        for name in ("oof.csv", "test.csv"):
            pd.testing.assert_frame_equal(
                read(run / name), read(clean / run / name), atol=atol, obj=str(self.told)
            )
        if "device.precision" not in self.keys:
            assert result["score"] == pytest.approx(expected["score"], abs=atol), self.told
            assert read(result["submission"]).equals(read(clean / expected["submission"])), self.told


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(n, marks=pytest.mark.slow) for n in range(6, 40))]
)
def test_a_result_is_that_of_a_clean_folder_or_its_refusal_has_a_remedy(seed, tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    work_here(monkeypatch)
    write_project()
    history = History(seed)
    history.command(as_member=False)
    for step in range(STEPS):
        history.happen()
        if step % 2:
            history.check(tmp_path / f"clean{step}")
