import pytest

from foldwise.device.plan import choose
from foldwise.runtime.pool import WorkerPool


@pytest.fixture(scope="module")
def pool(tmp_path_factory, worker_device):
    """One worker for a module's tests, on the device that its folder's conftest names."""
    log = tmp_path_factory.mktemp("pool") / "train.log"
    with WorkerPool(choose(worker_device), worker_device, log) as pool:
        yield pool
