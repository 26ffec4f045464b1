"""A user's folder with a tiny competition, and the things that happen to it over a month."""

import os
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from toy import CLASSES

RUN = Path("data/runs/a")
CONFIG = {
    "name": "a",
    "task": {"root": "comp", "metric": "log_loss"},
    "folds": {"count": 2},
    "model": {"name": "tiny:Tiny", "pretrained": False},
    "train": {"epochs": 1, "batch_size": 8, "image_size": 8, "lr": 0.05},
    "augment": {"transforms": []},
    "loader": {"workers": 0},
    "device": {"kind": "cpu"},
}


def write_project(rows=18):
    """Into the working directory."""
    for part, count, table in (("train", rows, "train"), ("test", 4, "sample_submission")):
        ids = [f"{part}{number:02}" for number in range(count)]
        for number, name in enumerate(ids):
            draw(f"comp/{part}_images/{name}.bmp", number + 100 * (part == "test"))
        labels = [CLASSES[number % 3] for number in range(count)]
        pd.DataFrame({"id": ids, "label": labels}).to_csv(f"comp/{table}.csv", index=False)


def draw(path, seed):
    """Every picture has one file size. One that replaces another also keeps its time, as after `cp -p`."""
    pixels = np.random.default_rng(seed).integers(0, 140, (10, 10, 3), dtype=np.uint8)
    pixels[..., seed % 3] += 100
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    before = path.stat() if path.exists() else None
    cv2.imwrite(str(path), pixels)
    if before:
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def edit_table(name, change):
    change(pd.read_csv(f"comp/{name}.csv")).to_csv(f"comp/{name}.csv", index=False)


def mend_label(row):
    def change(table):
        table.loc[row, "label"] = CLASSES[CLASSES.index(table.label[row]) - 1]
        return table

    edit_table("train", change)


def drop_row(row):
    edit_table("train", lambda table: table.drop(index=row))


def add_row(part, seed):
    draw(f"comp/{part}_images/{part}{seed}.bmp", seed)
    row = pd.DataFrame({"id": [f"{part}{seed}"], "label": [CLASSES[seed % 3]]})
    edit_table("train" if part == "train" else "sample_submission", lambda table: pd.concat([table, row]))


def zero_the_end(path):
    data = Path(path).read_bytes()
    Path(path).write_bytes(data[:-40].ljust(len(data), b"\0"))


def cut_short(path):
    Path(path).write_bytes(Path(path).read_bytes()[:-6])


def read(path):
    return pd.read_csv(path, index_col=0)


def true_log_loss(oof):
    """By today's labels."""
    values, labels = read(oof), read("comp/train.csv").label
    return -np.mean([np.log(values.loc[name, labels[name]]) for name in values.index])
