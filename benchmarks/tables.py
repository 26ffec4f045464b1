"""Reading a table the size of RSNA's and splitting it, and how even the folds of RANZCR come out."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.harness import Bench, Result
from foldwise.data.folds.assign import assign

SLICES, PATIENTS = 752_807, 18_938
SUBTYPES = {
    "epidural": 0.03,
    "intraparenchymal": 0.33,
    "intraventricular": 0.24,
    "subarachnoid": 0.33,
    "subdural": 0.44,
}
NOTEBOOK = """
import sys
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold

rows = pd.read_csv(f"{sys.argv[1]}/train.csv").drop_duplicates("ID")
rows[["image", "subtype"]] = rows["ID"].str.rsplit("_", n=1, expand=True)
wide = rows.pivot(index=["image", "PatientID"], columns="subtype", values="Label").reset_index()
wide["fold"] = -1
for fold, (_, valid) in enumerate(StratifiedGroupKFold(5).split(wide, wide["any"], wide["PatientID"])):
    wide.loc[valid, "fold"] = fold
wide[["image", "fold"]].to_csv(f"{sys.argv[1]}/folds.csv", index=False)
"""


class Cost(NamedTuple):
    seconds: float
    """Of CPU, start-up included."""
    gigabytes: float

    def __str__(self) -> str:
        return f"{self.seconds:.1f} CPU-s, {self.gigabytes:.2f} GB"


def measure(bench: Bench) -> list[Result]:
    results = _long_table(bench)
    if (ranzcr := bench.data / "ranzcr" / "train.csv").exists():
        results += _balance(pd.read_csv(ranzcr, nrows=3_000 if bench.quick else None))
    return results


def _long_table(bench: Bench) -> list[Result]:
    slices = 4_000 if bench.quick else SLICES
    quarter, whole = (_write_long_table(bench.scratch / f"rsna-{n}", n) for n in (slices // 4, slices))
    small, ours = _foldwise(quarter), _foldwise(whole)
    notebook = _cost("-c", NOTEBOOK, str(whole))
    what = f"read {6 * slices:,} rows in RSNA's form and make folds by patient"
    return [
        Result(what, "a minute", ours.seconds, "CPU-s", at_most=60),
        Result("the same, peak memory", "3 GB", ours.gigabytes, "GB", at_most=3),
        Result(
            "the same, speed",
            "a pandas pivot and StratifiedGroupKFold",
            notebook.seconds / ours.seconds,
            detail=f"{ours} against {notebook}",
        ),
        Result(
            "the same, time for 4 times the rows",
            "itself",
            ours.seconds / small.seconds,
            at_most=4.6,
            detail=f"{ours} against {small}",
        ),
    ]


def _write_long_table(root: Path, slices: int) -> Path:
    """Made-up rows with RSNA's shape. The patient, which RSNA keeps in each DICOM header, is a column."""
    random = np.random.default_rng(0)
    patients = random.integers(max(10, slices * PATIENTS // SLICES), size=slices)
    bleeds = (random.random(PATIENTS) < 0.4)[patients] & (random.random(slices) < 0.43)
    prone = random.random((PATIENTS, len(SUBTYPES))) < list(SUBTYPES.values())
    labels = prone[patients] & bleeds[:, None]
    labels = np.column_stack([labels, labels.any(axis=1)]).astype(int)
    ids = random.choice(16**9, slices, replace=False)
    root.mkdir()
    with (root / "train.csv").open("w") as file:
        file.write("ID,Label,PatientID\n")
        for image, patient, row in zip(ids.tolist(), patients.tolist(), labels.tolist(), strict=True):
            for name, label in zip((*SUBTYPES, "any"), row, strict=True):
                file.write(f"ID_{image:09x}_{name},{label},ID_{patient:08x}\n")
    return root


def _foldwise(root: Path) -> Cost:
    overrides = f"task.root={root}", "task.group=PatientID", f"paths.data={root}-data"
    return _cost("-m", "foldwise", "folds", "rsna", *overrides)


def _cost(*arguments: str) -> Cost:
    with subprocess.Popen([sys.executable, *arguments], stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise RuntimeError(f"python {' '.join(arguments)} failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(usage.ru_utime + usage.ru_stime, peak / 1e9)


def _balance(train: pd.DataFrame) -> list[Result]:
    from iterstrat.ml_stratifiers import MultilabelStratifiedKFold
    from sklearn.model_selection import GroupKFold, StratifiedGroupKFold

    labels = train.drop(columns=["StudyInstanceUID", "PatientID"]).to_numpy(bool)
    labels = labels[:, labels.any(axis=0)]
    patients = pd.factorize(train["PatientID"])[0]
    # StratifiedGroupKFold takes one class a row. Each row's rarest label is the usual stand-in.
    rarest = np.where(labels, labels.sum(axis=0), np.inf).argmin(axis=1)
    peers = {
        "GroupKFold": GroupKFold(5).split(labels, groups=patients),
        "StratifiedGroupKFold": StratifiedGroupKFold(5).split(labels, rarest, patients),
        "iterative-stratification": MultilabelStratifiedKFold(5, shuffle=True, random_state=0).split(
            labels, labels
        ),
    }

    def quality(folds: np.ndarray) -> tuple[float, int]:
        held = pd.DataFrame(labels).groupby(folds).sum()
        split = (pd.Series(folds).groupby(patients).nunique() > 1).sum()
        return 100 * (held / held.mean() - 1).abs().max(axis=None), split

    start = time.process_time()
    folds = assign(labels, patients, 5, seed=0)
    seconds, (ours, split) = time.process_time() - start, quality(folds)
    details = [f"{split} patients split, {seconds:.1f} CPU-s"]
    for name, splits in peers.items():
        for fold, (_, valid) in enumerate(splits):
            folds[valid] = fold
        details.append("{}: {:.1f}%, {:,} split".format(name, *quality(folds)))
    what = "RANZCR in 5 folds: the worst label's distance from its share"
    return [Result(what, "three libraries", ours, "%", detail="; ".join(details))]
