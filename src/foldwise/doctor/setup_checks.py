"""Checks of the machine and its packages. They start no runtime."""

import os

from foldwise.config.training import DeviceConfig
from foldwise.core import host
from foldwise.device import hardware
from foldwise.device.plan import DevicePlan
from foldwise.doctor.results import Finding

_DEBUGGING = (
    *("PT_XLA_DEBUG", "PT_XLA_DEBUG_LEVEL", "XLA_IR_DEBUG", "XLA_HLO_DEBUG", "XLA_SAVE_TENSORS_FILE"),
    *("XLA_METRICS_FILE", "XLA_SYNC_WAIT", "CUDA_LAUNCH_BLOCKING"),
)


def check_versions(device: DeviceConfig) -> Finding:
    torch, xla = hardware.version("torch"), hardware.version("torch_xla")
    if hardware.uses_torch_tpu() and device.kind != "xla-cpu":
        return Finding(
            "versions", "ok", f"torch {torch} is installed, with TorchTPU {hardware.version('torch_tpu')}."
        )
    if mismatch := hardware.xla_mismatch():
        needed = device.kind in ("tpu", "xla-cpu") or (device.kind == "auto" and hardware.tpu_chips())
        series = ".".join(str(xla).split(".")[:2])
        return Finding(
            "versions",
            "fail" if needed else "warn",
            f"{mismatch}, so nothing can run on XLA.",
            f"In a notebook, restart and do not reinstall torch. Elsewhere, install torch=={series}.*",
        )
    beside = f"and torch_xla {xla} match" if xla else "is installed, without torch_xla"
    return Finding("versions", "ok", f"torch {torch} {beside}.")


def check_environment() -> list[Finding]:
    stale = [
        Finding(
            "environment",
            "warn",
            f"{name} is set: {reason}.",
            f"Unset {name}. foldwise trains without it, but your own code would still see it.",
        )
        for name, reason in hardware.stale_variables().items()
    ]
    debugging = [
        Finding("environment", "warn", f"{name} is set: it slows every step.", f"Unset {name}.")
        for name in _DEBUGGING
        if os.environ.get(name, "0") not in ("", "0")
    ]
    return stale + debugging or [Finding("environment", "ok", "No stale or debugging variable is set.")]


def check_cores(plan: DevicePlan, fits: int) -> Finding:
    """`plan` holds the cores that really started."""
    chips, gpus = hardware.tpu_chips(), hardware.gpus()
    present = {"tpu": chips, "cuda": gpus}.get(plan.kind, 0)
    if plan.kind == "cpu" and (chips or gpus):
        message = f"The run would use the CPU, and this machine has a {'TPU' if chips else 'GPU'}."
        return Finding("cores", "warn", message, "Set device.kind=auto.")
    if plan.kind == "cpu" and host.on_kaggle():
        message = "The run would use the CPU: this notebook has no accelerator."
        return Finding("cores", "warn", message, "Pick one in the notebook's settings.")
    if plan.cores < present:
        message = f"The run would use {plan.cores} of the {present} cores that were found."
        return Finding("cores", "warn", message, "Set device.cores=auto.")
    if plan.mode == "folds" and fits % plan.cores:
        return Finding(
            "cores",
            "warn",
            f"With one fold a core, {fits} models leave {-fits % plan.cores} of {plan.cores} cores idle.",
            "Set device.fill_cores=true to train extra seeds on them, or device.mode=data.",
        )
    return Finding("cores", "ok", f"{plan.label}, as expected ({plan.reason}).")
