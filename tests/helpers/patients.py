"""Made-up competitions whose labels depend on what the members see and on the table's columns."""

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

COLUMNS = ["size", "site", "patient"]
SITES = {"arm": -1.0, "back": 1.0, "head": 0.0, "": 0.5}


def patients_table(part, rows, random):
    """A patient's rows lie far apart. `size` says something only against the patient's other rows."""
    patient = random.integers(rows // 5, size=rows)
    own, site = random.normal(size=rows), random.choice(list(SITES), rows)
    size = np.round(50 + 3 * random.normal(size=rows)[patient] + own, 2)
    table = pd.DataFrame(
        {
            "image_id": [f"{part}{row:04}" for row in range(rows)],
            "patient": [f"{part}_p{number}" for number in patient],
            "size": np.where(random.random(rows) < 0.05, np.nan, size),
            "site": site,
            "noise": random.normal(size=rows).round(2),
        }
    )
    return table, 1.5 * own + np.array([SITES[name] for name in site])


def _labels_and_guesses(kind, true, seen):
    """From (rows, 3) scores: the label columns, and a member's prediction columns."""
    names = ["a", "b", "c"]
    if kind == "multiclass":
        return {"target": np.array(names)[true.argmax(1)]}, dict(zip(names, softmax(seen, 1).T, strict=True))
    if kind == "soft":
        return (dict(zip(names, softmax(each, 1).T, strict=True)) for each in (true, seen))
    if kind == "multilabel":
        return {"a": 1 * (true[:, 0] > 0), "b": 1 * (true[:, 1] > 0)}, {
            "a": expit(seen[:, 0]),
            "b": expit(seen[:, 1]),
        }
    if kind == "multihead":
        amount = np.where(np.arange(len(true)) % 4, true[:, 1], np.nan)
        return {"a": 1 * (true[:, 0] > 0), "b": amount}, {"a": expit(seen[:, 0]), "b": seen[:, 1]}
    true, seen = true[:, 0], seen[:, 0]
    return {
        "binary": ({"target": 1 * (true > 0.5)}, {"target": expit(seen - 0.5)}),
        "regression": ({"target": 1000 + 20 * true}, {"target": 1000 + 20 * seen}),
        "ordinal": ({"target": np.digitize(true, [-2, 0, 2])}, {"target": 1.5 + seen / 2}),
        "uncertain": ({"target": 200 * true}, {"target": 200 * seen, "target_sigma": 300 + 0 * seen}),
    }[kind]


def write_patients(work, kind="binary", metric="auc", rows=500, members=2, effect=1.0, sight=1.0, seed=0):
    """Tables and member files, with no images. Returns the config. solution.csv has the test labels.

    The columns shape the label by `effect`, and the members see the rest of it by `sight`.
    """
    random, root = np.random.default_rng(seed), work / "root"
    root.mkdir(parents=True)
    listed = [{"oof": str(work / f"m{k}.csv"), "test": str(work / f"m{k}_test.csv")} for k in range(members)]
    for part, count, file in (("train", rows, "oof"), ("test", 200, "test")):
        table, told = patients_table(part, count, random)
        pictured = 1.5 * random.normal(size=(count, 3))
        true = pictured + effect * told[:, None] * [1, -1, 0]
        for entry in listed:
            labels, guesses = _labels_and_guesses(
                kind, true, sight * pictured + random.normal(size=true.shape)
            )
            table[["image_id"]].assign(**guesses).to_csv(entry[file], index=False)
        table.assign(**labels).to_csv(
            root / ("train.csv" if part == "train" else "solution.csv"), index=False
        )
    table.to_csv(root / "test.csv", index=False)
    heads = {"a": {"kind": "binary", "metric": "auc"}, "b": {"kind": "regression", "metric": "rmse"}}
    label = (
        {"heads": heads} if kind == "multihead" else {"target": list(labels), "kind": kind, "metric": metric}
    )
    return {
        "name": "blend",
        "task": {
            "root": str(root),
            "train": "train.csv",
            "test": "test.csv",
            "id": "image_id",
            "group": "patient",
        }
        | label,
        "folds": {"count": 3},
        "ensemble": {"members": listed, "columns": COLUMNS},
        "paths": {"data": str(work / "data"), "submissions": str(work / "submissions")},
    }


def edit_table(path, change):
    change(pd.read_csv(path, dtype=str, keep_default_na=False)).to_csv(path, index=False)
