import os
from pathlib import Path

import pytest

from foldwise.config.training import DeviceConfig
from foldwise.device import hardware

CPU_CHIPS = Path(__file__).parents[2] / "helpers" / "cpu_chips"


@pytest.fixture(scope="module", autouse=True)
def two_chips():
    """Children get TorchTPU's real device on XLA's CPU plugin. This process keeps eager torch."""
    if not (hardware.uses_torch_tpu() and "cpu-chip" in os.environ.get("TPU_LIBRARY_PATH", "")):
        pytest.skip("needs TorchTPU and XLA's CPU plugin: .ci/test-stacks runs it")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(hardware, "tpu_chips", lambda: 2)
        patch.syspath_prepend(CPU_CHIPS)
        patch.setenv("PYTHONPATH", str(CPU_CHIPS), prepend=os.pathsep)
        patch.setenv("CPU_CHIPS", "2")
        patch.setenv("XLA_FLAGS", "--xla_backend_optimization_level=0")
        yield


@pytest.fixture(scope="module")
def worker_device(two_chips):
    return DeviceConfig(kind="tpu", cores=1, precision="fp32")
