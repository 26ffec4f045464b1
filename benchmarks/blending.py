"""Time `foldwise ensemble` on real melanoma models, beside a plain greedy blend built on scikit-learn.

    python benchmarks/blending.py FOLDER

FOLDER holds the competition's tables, and predictions/oof_NAME.csv with predictions/submission_NAME.csv.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

ROUNDS = 30
NOISE_MEMBERS = 40
COLUMNS = ["sex", "age_approx", "anatom_site_general_challenge", "patient_id"]
Files = list[tuple[Path, Path]]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, nargs="?", default=Path("../shared/data/melanoma"))
    root = parser.parse_args().folder.resolve()
    real = [
        (oof, oof.with_name(oof.name.replace("oof", "submission", 1)))
        for oof in sorted(root.glob("predictions/oof_*.csv"))
    ]
    if not real:
        print(f"Skipped: there is no {root}/predictions/oof_*.csv.")
        return
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        ours = blend(root, work, "greedy", real)
        blend(root, work, "rank", real, method="rank")
        blend(root, work, "mean", real, method="mean")
        blend(root, work, "noise", noisy := noise(root, work))
        blend(root, work, "stacked", real, columns=COLUMNS)
        blend(root, work, "stacked noise", noisy, stack=True)
        blend(root, work, "columns alone", noisy[:1], columns=COLUMNS)
        started = time.process_time()
        nested, in_sample = plain_greedy(real, pd.read_csv(ours["oof"], index_col=0)["fold"])
        seconds = time.process_time() - started
    print(
        f"{'plain':15}{nested:.4f} nested, {in_sample:.4f} in sample, {seconds:.1f} CPU-s, the search alone"
    )
    print(f"The whole command takes {ours['cpu'] / seconds:.2f} of the plain search's CPU time.")


def blend(root: Path, work: Path, name: str, files: Files, **options: Any) -> dict[str, Any]:
    """The whole command in a new process, with nothing cached: imports, folds, search and submission."""
    config = {
        "extends": "melanoma",
        "task": {"root": str(root)},
        "ensemble": options | {"members": [{"oof": str(oof), "test": str(test)} for oof, test in files]},
        "paths": {"data": str(work / name), "submissions": str(work / name)},
    }
    (path := work / f"{name}.yaml").write_text(json.dumps(config))
    started, before = time.perf_counter(), _child_seconds()
    command = [sys.executable, "-m", "foldwise", "ensemble", str(path), "--json"]
    result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    wall, result["cpu"] = time.perf_counter() - started, _child_seconds() - before
    print(
        f"{name:15}{result['score']:.4f} nested, {result['in_sample_score']:.4f} in sample, "
        f"{result['cpu']:.1f} CPU-s, {wall:.1f} s, {len(files)} members",
        flush=True,
    )
    for trial in result["stacking"]["trials"] if result["stacking"] else ():
        gain = "{:+.4f} ({:+.4f} to {:+.4f})".format(trial["gain"], *trial["interval"])
        chosen = ", chosen" * (trial["name"] == result["stacker"])
        print(f"  {trial['name']:13}{trial['score']:.4f} nested, gain {gain}{chosen}", flush=True)
    return result


def noise(root: Path, work: Path) -> Files:
    random = np.random.default_rng(0)
    files = [(work / f"noise{k}.csv", work / f"noise{k}_test.csv") for k in range(NOISE_MEMBERS)]
    for part, table in enumerate(("train.csv", "sample_submission.csv")):
        ids = pd.read_csv(root / table, usecols=["image_name"])
        for pair in files:
            ids.assign(pred=random.random(len(ids))).to_csv(pair[part], index=False)
    return files


def plain_greedy(files: Files, folds: pd.Series) -> tuple[float, float]:
    """Hill climbing over ranks as notebooks write it, nested on the same folds."""
    frames = [pd.read_csv(oof, index_col="image_name").loc[folds.index] for oof, _ in files]
    labels, ranks = frames[0]["target"].to_numpy(), np.array([f["pred"].rank(pct=True) for f in frames])

    def search(rows: np.ndarray) -> np.ndarray:
        picks, met = np.zeros(len(ranks)), []
        truth, members = labels[rows], ranks[:, rows]
        for _ in range(ROUNDS):
            total = picks @ members
            scores = [roc_auc_score(truth, total + member) for member in members]
            picks[np.argmax(scores)] += 1
            met.append((max(scores), picks / picks.sum()))
        return max(met, key=lambda entry: entry[0])[1]

    nested = np.empty(len(labels))
    for held in (folds.to_numpy() == fold for fold in folds.unique()):
        nested[held] = search(~held) @ ranks[:, held]
    return roc_auc_score(labels, nested), roc_auc_score(labels, search(np.ones(len(labels), bool)) @ ranks)


def _child_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


if __name__ == "__main__":
    main()
