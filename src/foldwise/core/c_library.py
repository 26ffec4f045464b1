"""Builds one of foldwise's C files for this CPU. Each is only a quicker way to do what a library does."""

import ctypes
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

_FLAGS = ("-O2", "-march=native", "-Werror=implicit", "-shared", "-fPIC")


def build(source: Path, *flags: str) -> ctypes.CDLL | None:
    """Each process builds its own in under a second, so there is no cache to go stale."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            compiler, library = shlex.split(os.environ.get("CC", "cc")), f"{folder}/{source.stem}.so"
            command = [*compiler, *_FLAGS, *flags, str(source), "-o", library]
            subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=True)
            return ctypes.CDLL(library)
    except (OSError, subprocess.CalledProcessError):  # No compiler, or no AVX2.
        return None
