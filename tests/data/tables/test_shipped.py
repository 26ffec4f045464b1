"""The six shipped competitions, on their real tables."""

import numpy as np
import pandas as pd
import pytest
from sessions import prepare
from tabletop import config_for, lay_out

from foldwise.artifacts.predictions import Predictions
from foldwise.config import load_config
from foldwise.data.submission import write_submission
from foldwise.session import Session

TASKS = {
    "cassava": ("multiclass", 5, 21_397),
    "melanoma": ("binary", 1, 33_126),
    "ranzcr": ("multilabel", 11, 30_083),
    "plant2020": ("multiclass", 4, 1_821),
    "plant2021": ("multilabel", 6, 18_632),
    "rsna": ("multilabel", 6, 10_000),
}


@pytest.mark.parametrize("name", TASKS)
def test_folds_and_a_submission_that_matches_the_sample(shared, tmp_path, name):
    root, sample = shared / name, shared / name / "sample_submission.csv"
    overrides = [f"task.root={root}", f"paths.data={tmp_path}"]
    if name == "rsna":  # The test data has no sample for it.
        sample = tmp_path / "sample.csv"
        pd.read_csv(root / "train_long.csv", nrows=60).assign(Label=0.5).to_csv(sample, index=False)
        overrides += [f"task.sample_submission={sample}"]
    config = load_config(name, overrides)
    competition, table = prepare(config)
    task = competition.task
    assert (task.kind, len(task.outputs), len(table.folds)) == TASKS[name]

    values = np.random.default_rng(0).dirichlet(np.ones(12), len(competition.test))[:, : len(task.outputs)]
    predictions = Predictions(competition.ids[competition.test], values)
    write_submission(config.task, str(root), task, predictions, None, tmp_path / "answers.csv")
    written, wanted = pd.read_csv(tmp_path / "answers.csv"), pd.read_csv(sample)
    assert list(written) == list(wanted) and written.iloc[:, 0].equals(wanted.iloc[:, 0])
    assert written.notna().all().all()

    inferred = Session(config_for(root)).competition.task
    assert inferred.model_dump(exclude={"metric"}) == task.model_dump(exclude={"metric"})


def test_melanoma_needs_no_list_of_duplicates(tmp_path, capsys):
    rows = " / ".join(f"ISIC_{n},IP_{n // 2},{n % 2}" for n in range(20))
    files = {
        "train.csv": f"image_name,patient_id,target / {rows}",
        "test.csv": "image_name,patient_id / ISIC_99,IP_99",
        "sample_submission.csv": "image_name,target / ISIC_99,0",
    }
    root = lay_out(tmp_path / "raw", files)
    _, table = prepare(load_config("melanoma", [f"task.root={root}", f"paths.data={tmp_path}"]))
    assert np.bincount(table.folds).tolist() == [4] * 5
    assert "No list of duplicates is used" in capsys.readouterr().out
