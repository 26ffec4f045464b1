import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # Tests run side by side.
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared():
    """The real competition data, which is not part of the repository."""
    folder = Path(os.environ.get("FOLDWISE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"needs the real competition data in {folder}")
    return folder


@pytest.fixture(scope="session")
def toy_root(tmp_path_factory):
    """The toy competition. Tests that change its files write their own."""
    from toy import write_competition

    return write_competition(tmp_path_factory.mktemp("toy"))


@pytest.fixture
def on_kaggle(tmp_path, monkeypatch):
    """A notebook with an empty /tmp and home: what lies in this machine's would count against its quota."""
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("KAGGLE_KERNEL_RUN_TYPE", "Batch")
    monkeypatch.setenv("HOME", str(scratch))
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
