import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from toy import toy_config

from foldwise.kaggle import notebooks

COLAB = """
from types import SimpleNamespace

def _get(name):
    raise LookupError(name)

drive = SimpleNamespace(mount=lambda place: None)
userdata = SimpleNamespace(get=_get, SecretNotFoundError=LookupError)
"""


@pytest.mark.slow
def test_the_notebook_goes_on_from_drive_on_a_fresh_machine(toy_root, tmp_path):
    (tmp_path / "google").mkdir()
    (tmp_path / "google" / "colab.py").write_text(COLAB)
    local, drive = tmp_path / "content", tmp_path / "My Drive"
    quick = ["model.name=tiny:Faulty", "loader.workers=0"]
    places = {"SOURCE": "", "KEPT": str(drive), "LOCAL": str(local)}
    notebook = notebooks.render(
        "colab", CONFIG=toy_config(toy_root, local), OVERRIDES=quick, FOLD=0, **places
    )

    def run_all(**variables):
        variables |= {"PYTHONPATH": str(Path(__file__).parent / "helpers")}
        line = [sys.executable, "-c", notebooks.as_script(notebook)]
        return subprocess.run(line, cwd=tmp_path, env=os.environ | variables, capture_output=True, text=True)

    assert run_all(FAULT="SIGKILL@5").returncode == -9
    shutil.rmtree(local)
    again = run_all()
    assert again.returncode == 0, again.stderr
    assert "Resuming in fold 0 at epoch 2" in again.stdout
    assert (drive / "submissions" / "toy.csv").is_file()
