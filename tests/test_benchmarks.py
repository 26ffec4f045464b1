"""The benchmarks reach into private code, so see that they still run. No figure is judged here."""

import importlib.util
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np


def test_the_rows_that_a_tpu_user_runs_need_only_photos(tmp_path):
    random = np.random.default_rng(0)
    for number in range(8):
        cv2.imwrite(str(tmp_path / f"{number}.jpg"), random.integers(0, 255, (60, 80, 3), np.uint8))
    rows = ["feed", "accelerator", *["main"] * bool(importlib.util.find_spec("torch_xla"))]
    folders = ["--photos", tmp_path, "--data", tmp_path / "absent"]
    done = subprocess.run(
        [sys.executable, "-m", "benchmarks", *rows, "packing", "--quick", *folders],
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert [line.partition(":")[0] for line in done.stdout.splitlines() if "(took " in line] == rows
    assert "Skipped packing: needs" in done.stdout
