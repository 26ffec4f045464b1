"""One small interface to an accelerator, with native torch, torch_xla and TorchTPU behind it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from foldwise.config.training import DeviceConfig
from foldwise.device.hardware import explained_libpython
from foldwise.device.plan import DevicePlan, choose

if TYPE_CHECKING:
    from foldwise.device.base import Device


def open_device(wanted: DeviceConfig | DevicePlan) -> Device:
    """Start the runtime. For XLA or a TPU, call this only in a child that has the plan's environment."""
    plan = wanted if isinstance(wanted, DevicePlan) else choose(wanted).alone()
    if plan.is_xla:
        with explained_libpython():
            from foldwise.device.xla import XlaDevice

        return XlaDevice(plan)
    if plan.torch_tpu:
        from foldwise.device.torch_tpu import TorchTpuDevice

        return TorchTpuDevice(plan)
    from foldwise.device.native import NativeDevice

    return NativeDevice(plan)
