import importlib.util

import pytest


@pytest.fixture(scope="module", autouse=True)
def real_xla():
    if importlib.util.find_spec("torch_xla") is None:
        pytest.skip("torch_xla exists only for Linux on x86-64")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=0")
        yield
