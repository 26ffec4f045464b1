"""The TPU compiler's own Python environment. Beside torch_xla, its libtpu would replace the TPU's own."""

import os
import platform
import shutil
import subprocess
import sys
import venv
from importlib.util import find_spec
from pathlib import Path

from foldwise.core import console
from foldwise.core.errors import FoldwiseError
from foldwise.core.files import locked, require_space, write_text

PINS = ("jax==0.7.1", "jaxlib==0.7.1", "libtpu==0.0.20")
# jax 0.7.1 sets no upper bound on what it needs.
_BOUNDS = ("numpy<2.4", "scipy<1.17", "ml_dtypes<0.6")
_SIZE = 1_200_000_000


def home() -> Path:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("FOLDWISE_TPU_COMPILER") or cache / "foldwise" / "tpu-compiler").absolute()


def python() -> Path:
    return home() / "venv" / "bin" / "python"


def is_built() -> bool:
    stamp = home() / "venv" / "pins.txt"
    return python().exists() and stamp.is_file() and tuple(stamp.read_text().split()) == PINS


def build() -> None:
    """Install the compiler, unless it is there."""
    if (sys.platform, platform.machine()) != ("linux", "x86_64"):
        raise FoldwiseError(
            "The TPU compiler runs only on Linux x86-64.", "Run this there, or in a Kaggle CPU notebook."
        )
    if is_built():
        return
    with locked(home()):
        if is_built():
            return
        console.say(f"Installing the TPU compiler ({', '.join(PINS)}) in {home()}. This is done once.")
        require_space(home(), _SIZE, "the TPU compiler")
        venv.create(home() / "venv", clear=True, symlinks=True)
        done = subprocess.run([*_installer(), *PINS, *_BOUNDS], capture_output=True, text=True, check=False)
        if done.returncode:
            last = "\n".join(done.stderr.strip().splitlines()[-3:])
            raise FoldwiseError(
                f"{last}\nThe TPU compiler could not be installed in {home()}.",
                "Check that pip can reach its package index, and run the same command again.",
            )
        write_text(home() / "venv" / "pins.txt", "\n".join(PINS))


def _installer() -> list[str]:
    if find_spec("pip"):
        return [sys.executable, "-m", "pip", "--python", str(python()), "install", "--quiet", "--no-compile"]
    if uv := shutil.which("uv"):
        return [uv, "pip", "install", "--quiet", "--python", str(python())]
    raise FoldwiseError("The TPU compiler needs pip or uv to install it.", "Run `python -m ensurepip`.")


if __name__ == "__main__":
    build()
