import os
import random
import signal
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # Tests run side by side.
# A background job ignores Ctrl-C, and so would every command that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=60,
    database=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
# Even derandomized, it draws constants from the modules that earlier tests happen to have imported.
providers._get_local_constants = providers.Constants


@pytest.fixture(autouse=True)
def _seeded():
    """No test's draws depend on those that ran before it."""
    random.seed(0)
    np.random.seed(0)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(0)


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
    monkeypatch.setattr("foldwise.core.notebook_disks.SHARED_MEMORY", tmp_path / "no-shm")


@pytest.fixture
def winograd_threads():
    """Two threads, since with more a small layer is left to torch. It gives the way to set another count."""
    import torch

    from foldwise.device import winograd

    if not winograd._library():
        pytest.skip("needs a C compiler with OpenMP, and AVX2")
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield torch.set_num_threads
    torch.set_num_threads(before)
