import importlib.util

import pytest

from foldwise.config.training import DeviceConfig


@pytest.fixture(scope="module", autouse=True)
def real_xla():
    if importlib.util.find_spec("torch_xla") is None:
        pytest.skip("torch_xla exists only for Linux on x86-64")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=0")
        yield


@pytest.fixture(scope="module")
def worker_device(real_xla):
    return DeviceConfig(kind="xla-cpu", cores=8, precision="fp32")
