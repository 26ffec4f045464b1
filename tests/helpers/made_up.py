"""Made-up tasks, labels and members of any skill, for the scoring and report tests."""

import numpy as np
import pandas as pd

from foldwise.artifacts.models import models_of, sealed
from foldwise.artifacts.predictions import Predictions
from foldwise.artifacts.runs import Epoch, Fit, FitResult, RunRecord
from foldwise.artifacts.task import Task
from foldwise.config import load_config
from foldwise.inference.average import average_fits
from foldwise.session import Session

OUTPUTS = {
    "binary": ("target",),
    "multiclass": ("cat", "dog", "eel", "fox"),
    "multilabel": ("rust", "scab", "mildew"),
    "regression": ("target",),
}


def task_of(kind, metric, encoding=None, outputs=None, **args):
    outputs = outputs or OUTPUTS[kind]
    return Task(
        id="image_id",
        kind=kind,
        outputs=outputs,
        targets=("target",) if kind == "multiclass" or encoding else outputs,
        encoding=encoding or ("columns" if kind == "multilabel" else "column"),
        metric={"name": metric, "args": args},
    )


def labels_of(kind, rows=300, seed=0):
    random = np.random.default_rng(seed)
    if kind == "multiclass":
        return np.eye(4, dtype=np.float32)[random.choice(4, rows, p=[0.4, 0.3, 0.2, 0.1])]
    if kind == "regression":
        return random.integers(1, 6, (rows, 1)).astype(np.float32)
    return (random.random((rows, len(OUTPUTS[kind]))) < 0.3).astype(np.float32)


def guesses(kind, labels, skill=1.5, seed=1):
    """Predictions with independent errors. A skill of 0 is pure noise."""
    noise = np.random.default_rng(seed).normal(size=labels.shape)
    if kind == "regression":
        return labels + noise / skill
    odds = np.exp(skill * (labels - 0.5) + noise)
    return odds / (odds.sum(axis=1, keepdims=True) if kind == "multiclass" else 1 + odds)


def ids_of(part, rows):
    return np.array([f"{part}{number:04}" for number in range(rows)], object)


def write_tables(work, kind, metric, rows=300, members=(2.0, 2.0, 0.01)):
    """A competition with no images, and a member of each skill in shuffled files. Returns its config."""
    root, outputs = work / "root", list(OUTPUTS[kind])
    root.mkdir()
    labels = {"train": labels_of(kind, rows), "test": labels_of(kind, 60, seed=9)}
    for part, name in (("train", "train.csv"), ("test", "solution.csv")):
        table = pd.DataFrame(labels[part].astype(int), columns=outputs)
        table = table.idxmax(axis=1).to_frame("target") if kind == "multiclass" else table
        table.insert(0, "image_id", ids_of(part, len(table)))
        table.assign(**{"patient": np.arange(rows) // 3} if part == "train" else {}).to_csv(
            root / name, index=False
        )
    targets = list(table.columns[1:])
    table.assign(**table[targets].iloc[0]).iloc[::-1].to_csv(root / "sample_submission.csv", index=False)
    listed = []
    for number, skill in enumerate(members):
        listed.append({"oof": str(work / f"m{number}.csv"), "test": str(work / f"m{number}_test.csv")})
        for part, path in zip(labels, listed[-1].values(), strict=True):
            frame = pd.DataFrame(
                guesses(kind, labels[part], skill, seed=number + 1), columns=outputs
            ).add_prefix("pred_")
            frame.insert(0, "image_id", ids_of(part, len(frame)))
            frame.sample(frac=1, random_state=number).to_csv(path, index=False)
    return {
        "name": "blend",
        "task": {
            "root": str(root),
            "train": "train.csv",
            "sample_submission": "sample_submission.csv",
            "id": "image_id",
            "target": targets,
            "group": "patient",
            "kind": kind,
            "metric": metric,
        },
        "ensemble": {"members": listed},
        "paths": {"data": str(work / "data"), "submissions": str(work / "submissions")},
    }


def write_run(source, name, skill=2.0, folds=None, epoch_choice="last", predicted=True, overrides=()):
    """What training and predicting would leave, without either. Returns the labels and the predictions."""
    config = load_config(source, [f"name={name}", "predict.tta=none", *overrides])
    session = Session(config)
    competition, table, run, today = session.competition, session.folds, session.run, session.lineage.today
    task, train = competition.task, competition.train
    RunRecord(key=name, recipe={}, config=config.model_dump(mode="json"), task=task).save(run.record)
    fits = [Fit(fold=fold, seed=0) for fold in (range(table.count) if folds is None else folds)]
    values = guesses(task.kind, competition.labels[train], skill, seed=50 + len(name))
    oof = Predictions(competition.ids[train], values, table.folds)
    seconds = {"data_seconds": 10, "compile_seconds": 20, "step_seconds": 60, "valid_seconds": 10}
    history = [
        Epoch(epoch=n, loss=1 / n, score=1 - 0.5 / n, lr=0.1, images=700, **seconds) for n in (1, 2, 3)
    ]
    shared = {"score": None, "epoch_choice": epoch_choice}
    for fit in fits:
        oof.take(oof.ids[table.folds == fit.fold]).save(run.fit(fit).oof, task)
        result = FitResult(
            fit=fit, history=history, device="cpu", cores=1, compiles=None, fallbacks=None, **shared
        )
        run.fit(fit).checkpoint.write_text(f"{name} {fit} {skill}")
        sealed(run.fit(fit), today.origin(fit), result).save(run.fit(fit).result)
    if predicted:
        models = today.on_todays_data(run, models_of(run), own=True)
        test = Predictions(competition.ids[competition.test], values[: len(competition.test)])
        for _, rows, file, is_held_out in (*models.oof(config.predict), *models.test(config.predict)):
            (oof if is_held_out else test).take(competition.ids[rows]).save(file.path, task)
            file.seal()
        average_fits(models, config.predict, session.metric)
    return competition.labels[train], values
