"""What the disks of a Kaggle notebook really hold. Its /tmp claims terabytes, and filling it is fatal."""

import os
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from foldwise.core import host

OUTPUT = Path("/kaggle/working")
SHARED_MEMORY = Path("/dev/shm")
_OUTPUT_BYTES = 20 * 10**9
_SCRATCH_BYTES = 54 << 30
"""Users report that the notebook is killed at 58 GiB and up. The rest is for what cannot be counted."""
_SHARE_OF_MEMORY = 0.5


def room(path: Path) -> int:
    """How much more may be written under `path`, whatever the system says."""
    path = path.resolve()
    if path.is_relative_to(OUTPUT):
        return max(0, _OUTPUT_BYTES - _used([OUTPUT]))
    if path.is_relative_to(SHARED_MEMORY):
        return max(0, _memory_for_files() - _used([SHARED_MEMORY]))
    # Whatever else is writable shares the one quota.
    return max(0, _SCRATCH_BYTES - _used([_temporary(), OUTPUT.with_name("temp"), Path.home() / ".cache"]))


def largest_scratch() -> Path:
    """/dev/shm on the TPU's host, and /tmp on the others. By capacity, so that the next command agrees."""
    shared = shutil.disk_usage(SHARED_MEMORY).total if SHARED_MEMORY.is_dir() else 0
    return SHARED_MEMORY if min(shared, _memory_for_files()) > _SCRATCH_BYTES else _temporary()


def _temporary() -> Path:
    return Path(tempfile.gettempdir())


def _memory_for_files() -> int:
    return int(_SHARE_OF_MEMORY * host.memory_bytes())


def _used(folders: Iterable[Path]) -> int:
    sizes = {}
    for top in folders:
        for folder, _, names in os.walk(top):
            for name in names:
                with suppress(OSError):  # Another process may delete it meanwhile.
                    status = Path(folder, name).lstat()
                    sizes[status.st_dev, status.st_ino] = status.st_size
    return sum(sizes.values())
