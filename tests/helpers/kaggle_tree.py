"""A folder tree shaped like /kaggle, and ways to run a notebook on it."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from stand_in import SLUG, USER

from foldwise.kaggle.notebooks import as_script
from foldwise.kaggle.offline.rehearsal import run_offline

GPU_PYTHON = Path(__file__).parents[2] / ".venv-kaggle-gpu" / "bin" / "python"
needs_gpu_image = pytest.mark.skipif(not GPU_PYTHON.exists(), reason="run .ci/env kaggle-gpu first")

PLUGIN = """
from torch import nn

def tiny(num_classes, width=8):
    layers = nn.Conv2d(3, width, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten()
    return nn.Sequential(*layers, nn.Linear(width, num_classes))
"""


def read_tree(folder):
    return {
        p.relative_to(folder).as_posix(): p.read_bytes() for p in sorted(folder.rglob("*")) if p.is_file()
    }


def write_tree(folder, files):
    for name, data in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)


def mount(root, competition, datasets, *, old_layout=False):
    """`competition` and each dataset are files by name."""
    shutil.rmtree(root, ignore_errors=True)
    write_tree(root / "input" / ("" if old_layout else "competitions") / SLUG, competition)
    for slug, files in datasets.items():
        write_tree(root / "input" / ("" if old_layout else f"datasets/{USER}") / slug, files)
    for name in ("working", "scratch"):
        (root / name).mkdir()
    return root


@contextmanager
def read_only(folder):
    """Root may write anywhere, so the content is compared as well."""
    before, paths = read_tree(folder), [folder, *folder.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    try:
        yield
    finally:
        for path in paths:
            path.chmod(0o755)
    assert read_tree(folder) == before


def run_twice_in_one_kernel(text, root):
    """Returns what each pass printed."""
    notebook = nbformat.reads(text, as_version=4)
    count = len(notebook.cells)
    notebook.cells += [nbformat.from_dict(cell | {"id": f"{cell.id}-again"}) for cell in notebook.cells]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("KAGGLE_")}
    environment |= {
        "FOLDWISE_KAGGLE_ROOT": str(root),
        "KAGGLE_KERNEL_RUN_TYPE": "Batch",
        "TMPDIR": str(root / "scratch"),
        "HOME": str(root / "scratch"),
    }
    with read_only(root / "input"):
        NotebookClient(notebook, timeout=900, startup_timeout=300).execute(
            cwd=root / "working", env=environment
        )
    printed = ["".join(out.get("text", "") for out in cell.get("outputs", ())) for cell in notebook.cells]
    return "".join(printed[:count]), "".join(printed[count:])


def run_in_gpu_image(text, root):
    with read_only(root / "input"):
        assert run_offline(as_script(text), root, str(GPU_PYTHON)) == 0
