"""The shipped configs for channels, containers, volumes and slides, each on a miniature of its layout."""

import numpy as np
import pandas as pd
import pytest
from miniatures_inputs import WRITERS, miniature
from workbench import work_here

import foldwise
from foldwise.data.readers import ImageFiles
from foldwise.data.tables.loading import load_test
from foldwise.kaggle.offline.rehearsal import write_hidden_set
from foldwise.session import Session

FEWER = {"panda": ["task.images.items=3"], "rsna-brain": ["task.images.items=1"]}


@pytest.mark.parametrize("name", WRITERS)
def test_a_miniature_gives_a_submission_and_its_loose_files_the_same_predictions(name, tmp_path, monkeypatch):
    work_here(monkeypatch)
    config = miniature(name, tmp_path, *FEWER.get(name, ()))
    root, run = tmp_path / "competition", tmp_path / "data/runs" / name
    written, sample = (
        pd.read_csv(foldwise.run(config)["submission"]),
        pd.read_csv(root / "sample_submission.csv"),
    )
    assert list(written) == list(sample) and written.iloc[:, 0].equals(sample.iloc[:, 0])
    assert written.iloc[:, 1].notna().all()

    loose = pd.read_csv(foldwise.predict(str(run), images=str(root / config.task.test_images))["path"])
    stored = pd.read_csv(run / "test.csv")
    np.testing.assert_allclose(
        np.sort(loose.iloc[:, 1:], axis=0), np.sort(stored.iloc[:, 1:], axis=0), atol=1e-4
    )


@pytest.mark.parametrize("name", WRITERS)
def test_a_rehearsal_lays_its_rows_out_as_the_competition_does(name, tmp_path):
    session = Session(miniature(name, tmp_path, *FEWER.get(name, ())))
    task, competition = session.config.task, session.competition
    write_hidden_set(task, session.root, competition, 5, tmp_path / "hidden")
    hidden = load_test(task, str(tmp_path / "hidden"), competition.task)
    found, visible = ImageFiles(hidden.folders, task.images), ImageFiles(competition.folders, task.images)
    assert len(found) == 5 and set(visible.digests[competition.test]) <= set(found.digests) <= set(
        visible.digests
    )
