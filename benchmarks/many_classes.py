"""Peak private memory from the folds to the report, with 15,000 classes on 51,000 rows."""

from functools import partial

import cv2
import numpy as np
import pandas as pd
from torch import nn

import foldwise
from benchmarks import children
from benchmarks.harness import Bench, Result
from foldwise.config import Config, load_config
from foldwise.core import console


def measure(bench: Bench) -> list[Result]:
    """The same stages on 3 classes and 60 rows stand for the interpreters, torch and the model."""
    rows, classes = (120, 40) if bench.quick else (51_000, 15_000)
    small, large = (_peak(_config(bench, *size)) for size in ((60, 3), (rows, classes)))
    what = f"private host memory from folds to report, {classes:,} classes on {rows:,} rows"
    detail = f"{console.size(large)} against {console.size(small)}"
    return [Result(what, "3 classes on 60 rows", (large - small) / 1e9, "GB more", at_most=1, detail=detail)]


def network(num_classes: int) -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(12, num_classes))


def _stages(config: Config) -> None:
    foldwise.run(config)
    foldwise.report(config)


def _peak(config: Config) -> int:
    return children.run([partial(_stages, config)], watch_memory=True).peak_bytes


def _config(bench: Bench, rows: int, classes: int) -> Config:
    root, random = bench.scratch / f"classes-{classes}", np.random.default_rng(0)
    for part, count in (("train", rows), ("test", rows // 10)):
        (root / part).mkdir(parents=True)
        ids = [f"{part}{number}.png" for number in range(count)]
        for name in ids:
            cv2.imwrite(str(root / part / name), random.integers(0, 256, (8, 8, 3), dtype=np.uint8))
        table = pd.DataFrame({"id": ids, "label": np.arange(count) % classes * (part == "train")})
        table.to_csv(root / ("train.csv" if part == "train" else "sample_submission.csv"), index=False)
    return load_config(
        {
            "name": "run",
            "task": {"root": str(root), "id": "id", "target": "label", "kind": "multiclass", "metric": "f1"},
            "folds": {"count": 2},
            "model": {"name": "benchmarks.many_classes:network", "pretrained": False},
            "train": {"epochs": 1, "batch_size": 128, "image_size": 8},
            "augment": {"transforms": []},
            "loader": {"workers": 0},
            "predict": {"tta": "hflip"},
            "ensemble": {"members": ["run", "run"], "method": "greedy"},
            "device": {"kind": "cpu"},
            "paths": {"data": str(root / "work"), "submissions": str(root / "submissions")},
        }
    )
