"""When a run must stop, so that it ends with everything saved and is not cut."""

import time

import psutil

from foldwise.config import Config
from foldwise.core import host
from foldwise.device.plan import DevicePlan

_KAGGLE_HOURS = {"tpu": 9.0}
_KAGGLE_OTHER_HOURS = 12.0
_LONGEST_RESERVE = 15 * 60.0


def limit_seconds(config: Config, plan: DevicePlan) -> float | None:
    hours = config.train.hours
    if hours is None and host.on_kaggle():
        hours = _KAGGLE_HOURS.get(plan.kind, _KAGGLE_OTHER_HOURS)
    return hours and hours * 3600


def deadline(config: Config, plan: DevicePlan, started: float) -> float | None:
    """A tenth of the limit, and at most 15 minutes, is left for the last step and for saving.

    Kaggle's clock runs from the start of the notebook's container, and not from `started`.
    """
    if (limit := limit_seconds(config, plan)) is None:
        return None
    if config.train.hours is None and time.time() - (booted := psutil.Process(1).create_time()) < limit:
        started = booted
    return started + limit - min(limit / 10, _LONGEST_RESERVE)
