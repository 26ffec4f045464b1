"""`make demo`: the whole pipeline on scikit-learn's handwritten digits, with nothing to download."""

import sys
from pathlib import Path

import cv2
import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import foldwise
from foldwise.config import load_config
from foldwise.core import console
from foldwise.core.files import explained_disk_errors, locked, write_text

_SOLUTION = "solution.csv"


def demo(*overrides: str) -> int:
    config = load_config("demo", overrides)
    root = Path(str(config.task.root))
    with locked(root), explained_disk_errors(root):
        if not (root / _SOLUTION).is_file():
            write_digits(root)
    result = foldwise.run(config)
    if "stopped" in result:
        return 1
    solution = pd.read_csv(root / _SOLUTION, index_col="image_id")["label"]
    submitted = pd.read_csv(result["submission"], index_col="image_id")["label"]
    true = (submitted == solution).mean()
    console.say(f"\nAccuracy: {result['score']:.4f} in cross-validation, {true:.4f} on the true test labels.")
    return 0


def write_digits(root: Path) -> None:
    """Lay the digits out as Kaggle would. The pipeline never reads the solution."""
    digits = load_digits()
    table = pd.DataFrame(
        {"image_id": [f"{n:04}.png" for n in range(len(digits.target))], "label": digits.target}
    )
    train, test = train_test_split(table, test_size=0.2, stratify=table["label"], random_state=0)
    for folder, part in (("train_images", train), ("test_images", test)):
        (root / folder).mkdir(exist_ok=True)
        for row, name in part["image_id"].items():
            pixels = cv2.resize(
                (digits.images[row] * 255 / 16).astype(np.uint8), (32, 32), interpolation=cv2.INTER_CUBIC
            )
            (root / folder / name).write_bytes(cv2.imencode(".png", pixels)[1].tobytes())
    tables = {"train.csv": train, "sample_submission.csv": test.assign(label=0), _SOLUTION: test}
    for name, part in tables.items():
        write_text(root / name, part.sort_index().to_csv(index=False))
    console.say(f"Wrote {len(train):,} training and {len(test):,} test digits to {root}.")


if __name__ == "__main__":
    try:
        sys.exit(demo(*sys.argv[1:]))
    except foldwise.FoldwiseError as error:
        print(error, file=sys.stderr)
        sys.exit(error.exit_code)
