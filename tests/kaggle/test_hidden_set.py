import shutil

import pandas as pd
import pytest
from miniatures_masks import miniature
from workbench import work_here

import foldwise
from foldwise import InputError
from foldwise.config import load_config
from foldwise.data.readers import ImageFiles
from foldwise.data.tables import load_test
from foldwise.kaggle.offline.rehearsal import write_hidden_set
from foldwise.session import Session


def test_a_long_form_sample_with_one_image_and_a_test_table_grows(competition, tmp_path):
    root = shutil.copytree(competition, tmp_path / "root", ignore=shutil.ignore_patterns("*.csv"))
    rows = [(f"train{n:04}_{label}", (n + len(label)) % 2) for n in range(45) for label in ("any", "spot")]
    pd.DataFrame(rows, columns=["ID", "Label"]).to_csv(root / "train.csv", index=False)
    (root / "sample_submission.csv").write_text("ID,Label\ntest0000_any,0.5\ntest0000_spot,0.5\n")
    (root / "test.csv").write_text("ID,age\ntest0000,61\n")
    config = load_config({"task": {"root": str(root), "id": "ID", "target": "Label", "kind": "multilabel"}})
    visible = Session(config).competition

    write_hidden_set(config.task, str(root), visible, 60, tmp_path / "hidden")

    hidden = load_test(config.task, str(tmp_path / "hidden"), visible.task)
    assert len(hidden.ids) == 60 and not set(hidden.ids) & set(visible.ids)
    assert len(pd.read_csv(tmp_path / "hidden/sample_submission.csv")) == 120
    assert set(hidden.columns.age) == {"61"}
    files = ImageFiles(hidden.folders, config.task.images)
    assert len({files.read(row, 40).tobytes() for row in range(60)}) == 46


def emptied(name, folder, header, images):
    """A miniature whose sample has no rows. `images` are gone too."""
    config = miniature(name, folder)
    (folder / "competition/sample_submission.csv").write_text(f"{header}\n")
    if images:
        shutil.rmtree(folder / "competition" / images)
    return config


@pytest.mark.parametrize(
    ("name", "header", "images", "rows"),
    [
        ("uw-madison", "id,class,predicted", "test", 60),
        ("severstal", "ImageId,ClassId,EncodedPixels", None, 80),
        ("severstal", "ImageId,ClassId,EncodedPixels", "test_images", 80),
        ("hubmap", "id,predicted", "test", 20),
    ],
)
def test_a_sample_with_no_rows_gets_them_from_the_images_at_hand(name, header, images, rows, tmp_path):
    session = Session(emptied(name, tmp_path, header, images))
    task, visible = session.config.task, session.competition
    write_hidden_set(task, session.root, visible, 20, tmp_path / "hidden")

    sample = pd.read_csv(tmp_path / "hidden/sample_submission.csv")
    assert (",".join(sample), len(sample)) == (header, rows)
    assert {path.name for path in (tmp_path / "hidden").iterdir()} == {
        "sample_submission.csv",
        task.test_images,
    }
    hidden = load_test(task, str(tmp_path / "hidden"), visible.task)
    assert not set(hidden.ids) & set(visible.ids)
    assert (ImageFiles(hidden.folders, task.images).sizes > 0).tolist() == [True] * 20


def test_an_empty_test_table_gets_the_training_tables_values_or_a_refusal(competition, tmp_path):
    root = shutil.copytree(competition, tmp_path / "root", ignore=shutil.ignore_patterns("test*", "s*.csv"))
    pd.read_csv(root / "train.csv").assign(age=range(45)).to_csv(root / "train.csv", index=False)
    (root / "sample_submission.csv").write_text("image_id,label\n")
    (root / "test.csv").write_text("image_id,age\n")
    config = load_config({"task": {"root": str(root), "target": "label"}})
    visible = Session(config).competition

    write_hidden_set(config.task, str(root), visible, 3, tmp_path / "hidden")
    hidden = load_test(config.task, str(tmp_path / "hidden"), visible.task)
    files = ImageFiles(hidden.folders, config.task.images)
    for row, age in enumerate(hidden.columns.age):
        own = ImageFiles(visible.folders, config.task.images).read(int(age), 40)
        assert files.read(row, 40).tobytes() == own.tobytes()
    assert sorted(hidden.columns.age) == ["0", "1", "2"]

    (root / "test.csv").write_text("image_id,site\n")
    with pytest.raises(InputError, match="does not show what they would be"):
        write_hidden_set(config.task, str(root), visible, 3, tmp_path / "other")


@pytest.mark.slow
def test_a_competition_that_shows_no_test_row_is_rehearsed(tmp_path, monkeypatch):
    work_here(monkeypatch)
    monkeypatch.setattr("foldwise.kaggle.bundle.wheels_for", lambda *_: {})
    config = emptied("uw-madison", tmp_path, "id,class,predicted", "test")
    result = foldwise.rehearse(config, "train.folds=[0]", "kaggle.rehearsal_images=14")
    assert (result["predicted"], result["unreadable"], len(pd.read_csv(result["submission"]))) == (14, [], 42)
