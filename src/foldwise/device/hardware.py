"""What is plugged in and installed, found without starting any runtime in this process."""

import functools
import json
import os
import socket
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path

from foldwise.core.errors import InputError

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_GOOGLE = "0x1ae0"
_TPU_MODELS = {
    "0x0027": "v2 or v3",
    "0x0056": "0x0056",
    "0x005e": "v4",
    "0x0062": "v5p",
    "0x0063": "v5e",
    "0x006f": "v6e",
    "0x0076": "v7",
}

_STALE = {
    "XRT_TPU_CONFIG": "it belongs to the XRT runtime, which is gone",
    "XLA_USE_BF16": "it is deprecated, and rounds the weights and the optimizer's state to bf16",
    "XLA_DOWNCAST_BF16": "it is deprecated, and rounds the weights and the optimizer's state to bf16",
    "XLA_USE_FP16": "it is deprecated; device.precision replaces it",
    "XLA_USE_SPMD": "foldwise turns SPMD on by itself",
    "XLA_USE_EAGER_DEBUG_MODE": "it compiles every operation on its own",
    "TPU_NUM_DEVICES": "it hides cores",
    "CLOUD_TPU_TASK_ID": "with it, one core of eight starts",
}


def tpu_models() -> list[str]:
    """One for each chip."""

    def read(path: Path) -> str:
        return path.read_text().strip() if path.is_file() else ""

    found = (read(slot / "device") for slot in _PCI_DEVICES.glob("*") if read(slot / "vendor") == _GOOGLE)
    return [_TPU_MODELS[device] for device in found if device in _TPU_MODELS]


def tpu_chips() -> int:
    return len(tpu_models())


@functools.cache
def gpu_models() -> list[str]:
    """Of the GPUs that torch can use. Another interpreter asks, so that a notebook's kernel holds none."""
    if not any(Path("/dev", node).exists() for node in ("nvidiactl", "dxg", "kfd")):
        return []
    script = (
        "import json; from torch import cuda; count = cuda.device_count() if cuda.is_available() else 0; "
        "print(json.dumps([cuda.get_device_name(n) for n in range(count)]))"
    )
    answer = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    return json.loads(answer.stdout.splitlines()[-1]) if answer.returncode == 0 else []


def gpus() -> int:
    return len(gpu_models())


def is_out_of_memory(error: Exception) -> bool:
    signs = ("out of memory", "RESOURCE_EXHAUSTED", "can't allocate memory")
    return isinstance(error, MemoryError) or any(sign.lower() in str(error).lower() for sign in signs)


def version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def xla_mismatch() -> str | None:
    """Why this torch_xla cannot run with this torch, or None if it can or is absent."""
    torch, xla = version("torch"), version("torch_xla")
    if torch and xla and torch.split(".")[:2] != xla.split(".")[:2]:
        return f"torch_xla {xla} was built for another torch than {torch}"
    return None


def has_torch_xla() -> bool:
    return bool(version("torch_xla")) and not xla_mismatch()


def uses_torch_tpu() -> bool:
    """Whether a TPU would be driven by TorchTPU. No torch fits both it and torch_xla."""
    return bool(version("torch_tpu")) and not has_torch_xla()


def torch_tpu_launch_variables(ranks: int, environment: dict[str, str]) -> dict[str, str]:
    """What TorchTPU's ranks must agree on. Another interpreter asks, since that takes importing torch."""
    script = (
        f"import json, os, torch; torch.tpu.distributed.set_tpu_launch_env(nproc_per_node={ranks}); "
        "print(json.dumps({k: v for k, v in os.environ.items() if k.startswith('TORCH_TPU_')}))"
    )
    answer = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=False
    )
    if answer.returncode:
        cause = answer.stderr.strip().rpartition("\n")[2]
        raise InputError(
            f"TorchTPU cannot start {ranks} chips together ({cause}).",
            "A v5e or a v6e runs on 1, 4 or 8: set device.cores to one of those, or use device.mode=folds.",
        )
    with socket.create_server(("localhost", 0)) as free:  # TorchTPU also wants what torchrun would set.
        master = {"MASTER_ADDR": "localhost", "MASTER_PORT": str(free.getsockname()[1])}
    return json.loads(answer.stdout.splitlines()[-1]) | master | {"LOCAL_WORLD_SIZE": str(ranks)}


@contextmanager
def explained_libpython() -> Iterator[None]:
    """torch_xla links to Python's shared library, which some Pythons lack and others keep out of sight."""
    try:
        yield
    except ImportError as error:
        if "libpython" not in str(error):
            raise
        series = sysconfig.get_python_version()
        remedy = (
            f"Install it (on Debian or Ubuntu, `apt install libpython{series}`), "
            "or use a Python that was built with --enable-shared."
        )
        if library := next(Path(sys.base_prefix, "lib").glob(f"libpython{series}.so.*"), None):
            remedy = f"Run `export LD_LIBRARY_PATH={library.parent}:$LD_LIBRARY_PATH`, and try again."
        raise InputError(f"torch_xla cannot load Python's shared library ({error}).", remedy) from error


def stale_variables() -> dict[str, str]:
    """Environment variables that would harm a run, with the reason. Children start without them."""
    found = {name: reason for name, reason in _STALE.items() if name in os.environ}
    if os.environ.get("TPU_PROCESS_ADDRESSES") == "local":
        found["TPU_PROCESS_ADDRESSES"] = "with it, one core of eight starts"
    elif "TPU_PROCESS_ADDRESSES" in os.environ:  # A pod's launcher set these two together, on purpose.
        found.pop("CLOUD_TPU_TASK_ID", None)
    return found
