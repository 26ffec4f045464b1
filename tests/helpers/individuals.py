"""Humpback Whale Identification in miniature. An individual is a faint grid of colours.

Each photo has a strong tint of its own, which an embedding must learn to ignore.
"""

import numpy as np
import pandas as pd
from pictures import encoded, write_files

NEW = "new_whale"


def write_individuals(root, known=12, photos=6, singles=4, new=8):
    """Returns the true answers. The test set shows each named individual once, and `new` more strangers."""
    random, names = np.random.default_rng(0), [f"w_{n:07x}" for n in range(known + singles)]
    looks = {name: random.integers(88, 168, (4, 4, 3)) for name in names}
    shown = {"train": names[:known] * photos + names[known:] + [NEW] * new, "test": names + [NEW] * new}
    for part, labels in shown.items():
        files = {}
        for number, name in enumerate(labels):
            grid = looks.get(name, random.integers(88, 168, (4, 4, 3)))
            pixels = grid.repeat(8, 0).repeat(8, 1) + random.integers(-80, 80, 3)
            files[f"{part[1]}{number:08x}.jpg"] = encoded(pixels.astype(np.uint8), "JPEG")
        write_files(root / part, files)
        table = pd.DataFrame({"Image": list(files), "Id": labels})
        if part == "train":
            table.to_csv(root / "train.csv", index=False)
    table.assign(Id=f"{NEW} w_23a388d w_9b5109b w_9c506f6 w_0369a5c").to_csv(
        root / "sample_submission.csv", index=False
    )
    return table


def grid_of_colours(num_classes):
    from torch import nn

    last = [nn.Linear(48, num_classes)] if num_classes else []
    return nn.Sequential(nn.AdaptiveAvgPool2d(4), nn.Flatten(), nn.Linear(48, 48), *last)
