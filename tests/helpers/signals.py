"""Competitions whose label shows in one place only, where just one way of reading the input can see it."""

import numpy as np
import pandas as pd
from scans import write_png, write_slide

from foldwise.config import load_config

ROWS, TEST_ROWS = 48, 4
SMALL = {"name": "test_resnet", "pretrained": False, "args": {"channels": [8, 8, 8, 8], "stem_width": 8}}
VOLUME = "task.images={axes: [item, y, x], items: 6, channels: 1, dtype: float16, scale: [0, 2]}"


def edge(path, label, random):
    """The left edge of a wide photo."""
    pixels = random.integers(0, 100, (16, 64, 3), np.uint8)
    pixels[:, :10] += np.uint8(150 * label)
    write_png(path.with_suffix(".png"), pixels)


def sixth_channel(path, label, random):
    """In the low byte alone, which 8 bits would lose."""
    values = random.integers(1024, 1124, (6, 16, 16)).astype(np.uint16)
    values[5] += np.uint16(100 * label)
    np.save(path, values)


def one_slice(path, label, random):
    volume = random.random((6, 16, 16)).astype(np.float16) / 8
    volume[random.integers(6)] += label
    np.save(path, volume)


def order_of_slices(path, label, random):
    """Every volume has the same slices, so pooling them cannot tell."""
    volume = random.random((6, 16, 16)) / 2 + np.linspace(0, 1.5, 6)[:, None, None]
    np.save(path, volume[:: 1 - 2 * label])


def one_tile(path, label, random):
    """One of the three pieces of tissue among a slide's 64 tiles is another colour."""
    slide = np.full((8, 8, 32, 32, 3), 255, np.uint8)
    for piece, place in enumerate(random.choice(64, 3, replace=False)):
        colour = (0, 120, 0) if label and not piece else (120, 0, 60)
        slide[divmod(place, 8)] = random.integers(0, 100, (32, 32, 3)) + colour
    write_slide(
        path.with_suffix(".tiff"), slide.swapaxes(1, 2).reshape(256, 256, 3), factors=(1, 2), tile=(64, 64)
    )


def planted(write, folder, *overrides):
    """The config of a competition under `folder`, whose rows `write` makes."""
    root, random = folder / "competition", np.random.default_rng(0)
    for part, table, count in (("train", "train.csv", ROWS), ("test", "sample_submission.csv", TEST_ROWS)):
        (root / part).mkdir(parents=True, exist_ok=True)
        rows = pd.DataFrame(
            {"id": [f"{part}{row:02}" for row in range(count)], "label": np.arange(count) % 2}
        )
        for id_, label in rows.to_numpy():
            write(root / part / id_, label, random)
        rows.to_csv(root / table, index=False)
    settings = {
        "task": {"root": str(root), "metric": "auc"},
        "folds": {"count": 2},
        "model": SMALL,
        "train": {"epochs": 12, "batch_size": 8, "image_size": 16, "lr": 0.01},
        "augment": {"transforms": ["VerticalFlip"]},
        "loader": {"workers": 0},
        "device": {"kind": "cpu"},
        "paths": {"data": str(folder / "data"), "submissions": str(folder / "submissions")},
    }
    return load_config(settings, overrides)
