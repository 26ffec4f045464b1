"""Run a notebook's code as the rerun would: with no network, no model cache and no Kaggle key."""

import os
import site
import subprocess
import sys
from pathlib import Path

from foldwise.core import console, host
from foldwise.kaggle.mounts import ROOT_VARIABLE

_NOT_ON_KAGGLE = ("torch_xla", "kaggle", "kagglesdk", "iterstrat", "gdcm", "pylibjpeg", "openjpeg", "gcsfs")
_CACHES = ("HOME", "TMPDIR", "XDG_CACHE_HOME", "HF_HOME", "HF_HUB_CACHE", "TORCH_HOME")

# For machines that allow no network namespace, Python's own sockets are closed as well.
_PRELUDE = f"""
import socket, sys
sys.modules.update(dict.fromkeys({_NOT_ON_KAGGLE}))
def _offline(event, args):
    if event == "socket.getaddrinfo" or (event == "socket.connect" and args[0].family != socket.AF_UNIX):
        raise OSError("the rerun has no network")
sys.addaudithook(_offline)
"""


def run_offline(script: str, kaggle_root: Path, python: str = sys.executable) -> int:
    """Show the script's output and return its exit code."""
    scratch, working = kaggle_root / "scratch", kaggle_root / "working"
    for folder in (scratch, working):
        folder.mkdir(exist_ok=True)
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("KAGGLE_", "PYTHON"))}
    environment |= dict.fromkeys(_CACHES, str(scratch)) | {
        ROOT_VARIABLE: str(kaggle_root),
        "KAGGLE_KERNEL_RUN_TYPE": "Batch",
        "HF_HUB_OFFLINE": "1",
        "NO_ALBUMENTATIONS_UPDATE": "1",
        "PYTHONUSERBASE": site.getuserbase(),
    }
    command = [*host.without_network(), python, "-c", _PRELUDE + script]
    with subprocess.Popen(
        command, cwd=working, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as child:
        try:
            for line in child.stdout or ():
                console.say(f"  {line.rstrip()}")
        except BaseException:
            child.kill()
            raise
    return child.returncode
