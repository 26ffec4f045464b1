"""The shipped configs whose inputs and labels are both unusual, and the hooks that ship beside them."""

import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from miniatures_inputs import miniature
from miniatures_mixed import VOTES, WRITERS, write_scans
from small_runs import SMALL, rerun
from workbench import work_here

import foldwise
from foldwise.config.loading import load_config, shipped_configs
from foldwise.data.readers import ImageFiles
from foldwise.data.tables import load_test
from foldwise.kaggle.offline.rehearsal import write_hidden_set
from foldwise.session import Session

ROOT = Path("root")
FEWER = {
    "bengali": ["task.images.shape=[14, 24]"],
    "rsna-lumbar": ["task.images.items=2"],
    "osic": ["task.images.items=2"],
}


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    work_here(monkeypatch)
    monkeypatch.setattr("foldwise.kaggle.bundle.wheels_for", lambda *_: {})


def write(name):
    return WRITERS[name](ROOT, pixels=14 * 24) if name == "bengali" else WRITERS[name](ROOT)


def hooks(name):
    return runpy.run_path(str(shipped_configs()["base"].with_name(name)))


@pytest.mark.parametrize("name", WRITERS)
def test_a_miniature_gives_a_submission_of_the_samples_shape_and_its_bundle_the_same(name, monkeypatch):
    wanted = write(name)
    options = [*SMALL, *FEWER.get(name, ())]
    written = pd.read_csv(foldwise.run(name, *options)["submission"])
    assert list(written) == list(wanted) and written.iloc[:, 0].astype(str).equals(wanted.iloc[:, 0])
    answers = written.iloc[:, 1:].to_numpy()
    assert np.isfinite(answers).all()
    if name in ("hms", "rsna-lumbar"):
        assert answers.sum(axis=1) == pytest.approx(1, abs=1e-5)
    if name == "bengali":
        for said, known in zip(answers.reshape(-1, 3).T, [{0, 5}, {15, 22, 159}, {0, 4, 8}], strict=True):
            assert set(said) <= known
    pd.testing.assert_frame_equal(rerun(name, options, monkeypatch), written, atol=1e-4)


@pytest.mark.parametrize("name", WRITERS)
def test_a_rehearsal_has_whole_rows_under_new_ids(name):
    write(name)
    session = Session(load_config(name, [*SMALL, *FEWER.get(name, ())]))
    config, task = session.config.task, session.competition.task
    write_hidden_set(config, "root", session.competition, 4, Path("hidden"))
    hidden = load_test(config, "hidden", task)
    assert len(hidden.ids) == (4 * 6 if name == "osic" else 4)
    assert set(hidden.ids).isdisjoint(session.competition.ids)
    if name == "rsna-lumbar":
        assert (hidden.columns[["t1", "t2", "axial"]] != "").all(axis=None)
    assert (ImageFiles(hidden.folders, config.image_options).sizes > 0).all()


def test_an_eeg_gets_its_middle_window_and_all_its_votes():
    WRITERS["hms"](ROOT)
    hms = hooks("hms.py")
    row = hms["recordings"](pd.read_csv(ROOT / "train.csv"), "train").set_index("eeg_id").loc[4_000_000_005]
    assert row[VOTES].tolist() == [9, 3, 3, 6, 0, 0]
    path = ROOT / "train_spectrograms/904.parquet"
    expected = pd.read_parquet(path).set_index("time").loc[26 : 26 + 600]
    np.testing.assert_array_equal(hms["spectrogram"](row.astype(str), [path]), np.log1p(expected))


def test_a_study_gets_a_series_of_each_kind_that_it_has():
    WRITERS["rsna-lumbar"](ROOT)
    with_series = hooks("rsna_lumbar.py")["with_series"]
    studies = with_series(pd.read_csv(ROOT / "train.csv"), "train", lambda name: pd.read_csv(ROOT / name))
    assert studies.loc[1:2, ["t1", "t2", "axial"]].fillna("").to_numpy().tolist() == [
        ["2448190010", "", "2448190011"],
        ["2448190021", "2448190020", "2448190022"],
    ]


def test_a_visit_knows_only_the_first_one_and_every_week_is_answered():
    asked, osic = WRITERS["osic"](ROOT), hooks("osic.py")
    table = pd.read_csv(ROOT / "train.csv")[::-1]
    train, test = osic["visits"](table, "train"), osic["visits"](pd.read_csv(ROOT / "test.csv"), "test")
    assert len(train) == len(table) - 6 and train.visit.is_unique
    assert set(train) - set(test) == {"change"} and (train.change == -10 * train.weeks_since).all()
    assert (train.first_percent == 70).all()

    said = test.assign(change=-10.0 * test.weeks_since, change_sigma=100 + test.weeks_since)[::-1]
    answers = osic["every_week"](said, asked).set_index("Patient_Week")
    assert len(answers) == len(asked)
    assert answers.loc[f"ID{101:023}_29"].tolist() == pytest.approx([2300 - 10 * 30, 100 + 30])


def test_the_wells_of_a_lone_experiment_are_split(tmp_path):
    config = miniature("recursion", tmp_path)
    wells = pd.read_csv(path := tmp_path / "competition/train.csv")
    wells[wells.experiment == "HEPG2-01"].assign(sirna=[500, 501, 500]).to_csv(path, index=False)
    assert len(pd.read_csv(foldwise.run(config)["submission"])) == 3


@pytest.mark.slow
def test_osic_learns_from_its_real_table(shared):
    """The scans are noise. Saying that nothing changes, with the best single sigma, gets -6.90."""
    ROOT.mkdir()
    for part in ("train", "test", "sample_submission"):
        (table := pd.read_csv(shared / f"layouts/osic/{part}.csv")).to_csv(ROOT / f"{part}.csv", index=False)
        write_scans(ROOT / part, table.Patient.unique() if "Patient" in table else [])
    small = "model={name: test_resnet, pretrained: false}", "train.image_size=16", "task.images.items=2"
    assert (
        foldwise.run("osic", "task.root=root", "device.kind=cpu", "loader.workers=0", *small)["score"] > -6.85
    )
