"""What is plugged in and installed, found without starting any runtime in this process."""

import functools
import os
import subprocess
import sys
from importlib import metadata
from pathlib import Path

_PCI_DEVICES = Path("/sys/bus/pci/devices")
_GOOGLE = "0x1ae0"
_TPU_MODELS = {"0x0027", "0x0056", "0x005e", "0x0062", "0x0063", "0x006f", "0x0076"}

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


def tpu_chips() -> int:
    def read(path: Path) -> str:
        return path.read_text().strip() if path.is_file() else ""

    slots = _PCI_DEVICES.glob("*")
    return sum(read(slot / "vendor") == _GOOGLE and read(slot / "device") in _TPU_MODELS for slot in slots)


@functools.cache
def gpus() -> int:
    """GPUs that torch can use. Another interpreter asks, so that a notebook's kernel holds none of them."""
    if not any(Path("/dev", node).exists() for node in ("nvidiactl", "dxg", "kfd")):
        return 0
    script = "import torch; print(torch.cuda.device_count() if torch.cuda.is_available() else 0)"
    answer = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    return int(answer.stdout.split()[-1]) if answer.returncode == 0 else 0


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


def stale_variables() -> dict[str, str]:
    """Environment variables that would harm a run, with the reason. Children start without them."""
    found = {name: reason for name, reason in _STALE.items() if name in os.environ}
    if os.environ.get("TPU_PROCESS_ADDRESSES") == "local":
        found["TPU_PROCESS_ADDRESSES"] = "with it, one core of eight starts"
    elif "TPU_PROCESS_ADDRESSES" in os.environ:  # A pod's launcher set these two together, on purpose.
        found.pop("CLOUD_TPU_TASK_ID", None)
    return found
