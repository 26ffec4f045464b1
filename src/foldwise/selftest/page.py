"""The Markdown page for a bug report. It names no person, host or secret."""

import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path

import foldwise
from foldwise.core import console, host
from foldwise.device import hardware
from foldwise.kaggle import credentials
from foldwise.selftest.checks import Check

_PACKAGES = (
    *("torch", "torchvision", "torch_xla", "torch_tpu", "libtpu", "timm"),
    *("numpy", "pandas", "albumentations", "opencv-python-headless", "opencv-python"),
)
_RUNTIME_VARIABLE = re.compile(r"(TPU|TORCH|LIBTPU|XLA|PJRT|CUDA|NCCL)_")
_SECRET_VARIABLE = re.compile(r"KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH|COOKIE|PROXY|USERNAME", re.IGNORECASE)
_SHORTEST_SECRET = 6


def render(checks: Sequence[Check]) -> str:
    rows = [f"| {c.check} | {c.level} | {c.seconds:.0f} s | {_cell(c)} |" for c in checks]
    failures = [f"## {c.check}\n\n{_block(c.message)}\n" for c in checks if c.level == "fail"]
    facts = [f"| {name} | {value} |" for name, value in _machine().items()]
    return "\n".join(
        [
            f"# foldwise self-test\n\n{tally(checks)}\n",
            "| check | result | time | what was seen |\n|---|---|---|---|",
            *rows,
            "",
            *failures,
            "## Machine\n\n| | |\n|---|---|",
            *facts,
            "",
        ]
    )


def tally(checks: Sequence[Check]) -> str:
    levels = [check.level for check in checks]
    return ", ".join(f"{levels.count(level)} {level}" for level in ("ok", "fail", "skip")) + "."


def without_secrets(text: str) -> str:
    """A library's error may quote anything that it found in the environment or in a key file."""
    secrets = [value for name, value in os.environ.items() if _SECRET_VARIABLE.search(name)]
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return re.sub(rf"{re.escape(str(Path.home()))}(?=/)", "~", credentials.redact(text))


def _machine() -> dict[str, object]:
    where = " (Kaggle)" if host.on_kaggle() else " (Colab)" if "COLAB_RELEASE_TAG" in os.environ else ""
    return {
        "system": f"{platform.system()} {platform.machine()}{where}",
        "CPUs and memory": f"{host.usable_cpus()}, {console.size(host.memory_bytes())}",
        "TPU chips": _counted(hardware.tpu_models()),
        "GPUs": _counted(hardware.gpu_models()),
        "variables that are set": ", ".join(sorted(filter(_RUNTIME_VARIABLE.match, os.environ))) or "none",
        "foldwise": foldwise.__version__,
        "Python": platform.python_version(),
        **{package: version for package in _PACKAGES if (version := hardware.version(package))},
    }


def _counted(models: Sequence[str]) -> str:
    return ", ".join(f"{models.count(model)} x {model}" for model in dict.fromkeys(models)) or "none"


def _cell(check: Check) -> str:
    return "See below." if check.level == "fail" else check.message


def _block(text: str) -> str:
    """Indented, which no text can break out of."""
    return "\n".join(f"    {line}" for line in text.splitlines())
