"""A tiny Kaggle-shaped competition that a tiny network learns in a few steps."""

import cv2
import numpy as np
import pandas as pd

CLASSES = ["blue", "green", "red"]


def write_competition(root, train=45, test=11, side=40):
    """Noisy pictures whose class is their tint. The test labels are in solution.csv."""
    random = np.random.default_rng(0)
    for split, count, table in (("train", train, "train.csv"), ("test", test, "solution.csv")):
        (root / f"{split}_images").mkdir(parents=True)
        rows = []
        for number in range(count):
            pixels = random.integers(0, 140, (side, side + 8, 3), dtype=np.uint8)
            pixels[..., number % 3] += 100
            cv2.imwrite(str(root / f"{split}_images" / f"{split}{number:04}.png"), pixels)
            rows.append({"image_id": f"{split}{number:04}.png", "label": CLASSES[number % 3]})
        pd.DataFrame(rows).to_csv(root / table, index=False)
    pd.DataFrame(rows).assign(label=CLASSES[0]).to_csv(root / "sample_submission.csv", index=False)
    return root


def toy_config(root, work):
    """A config for `write_competition`'s folder that writes only under `work`."""
    return {
        "name": "toy",
        "task": {
            "root": str(root),
            "train": "train.csv",
            "sample_submission": "sample_submission.csv",
            "train_images": "train_images",
            "test_images": "test_images",
            "id": "image_id",
            "target": "label",
            "kind": "multiclass",
            "metric": "accuracy",
        },
        "folds": {"count": 2},
        "model": {"name": "test_resnet", "pretrained": False},
        "train": {"epochs": 2, "batch_size": 8, "image_size": 32, "lr": 3e-3},
        "device": {"kind": "cpu"},
        "paths": {"data": str(work / "data"), "submissions": str(work / "submissions")},
    }
