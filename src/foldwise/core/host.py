"""What this process may really use, which in a container is less than the machine has."""

import math
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")


def usable_cpus() -> int:
    """CPUs left after the affinity mask and the container's quota."""
    count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quota = _numbers("cpu.max") or _numbers("cpu/cpu.cfs_quota_us") + _numbers("cpu/cpu.cfs_period_us")
    if len(quota) == 2 and quota[0] > 0:
        count = min(count, math.ceil(quota[0] / quota[1]))
    return count


def memory_bytes() -> int:
    """Memory left after the container's limit."""
    total = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min([total, *_numbers("memory.max"), *_numbers("memory/memory.limit_in_bytes")])


def peak_memory_bytes() -> int:
    """The most that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def on_kaggle() -> bool:
    return "KAGGLE_KERNEL_RUN_TYPE" in os.environ


def without_network() -> tuple[str, ...]:
    """What to put before a command so that it has no network. Empty where the system does not allow that."""
    prefix = ("unshare", "--net", "--map-root-user")
    allowed = (
        shutil.which("unshare") and not subprocess.run([*prefix, "true"], capture_output=True).returncode
    )
    return prefix if allowed else ()


def _numbers(name: str) -> list[int]:
    try:
        return [int(word) for word in (_CGROUP / name).read_text().split()]
    except (OSError, ValueError):  # No such controller, or "max".
        return []
