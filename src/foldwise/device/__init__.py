"""One small interface to an accelerator, with native torch and XLA behind it."""

from __future__ import annotations

from typing import TYPE_CHECKING

from foldwise.config.training import DeviceConfig
from foldwise.device.plan import DevicePlan, choose

if TYPE_CHECKING:
    from foldwise.device.base import Device


def open_device(wanted: DeviceConfig | DevicePlan) -> Device:
    """Start the runtime. For XLA, call this only in a child that was given the plan's environment."""
    plan = wanted if isinstance(wanted, DevicePlan) else choose(wanted).alone()
    if plan.is_xla:
        from foldwise.device.xla import XlaDevice

        return XlaDevice(plan)
    from foldwise.device.native import NativeDevice

    return NativeDevice(plan)
