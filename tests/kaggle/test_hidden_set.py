import shutil

import pandas as pd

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
