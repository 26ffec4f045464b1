"""What a child process keeps from one call to the next."""

import threading
from contextlib import ExitStack
from functools import cached_property

from foldwise.data.loader import Loader
from foldwise.device import open_device
from foldwise.device.base import Device
from foldwise.device.plan import DevicePlan
from foldwise.runtime.heartbeat import Heartbeat
from foldwise.runtime.job import Job


class WorkerContext(ExitStack):
    """The device and the loader start once, so later folds reuse the compiled step and the workers."""

    def __init__(self, plan: DevicePlan, heartbeat: Heartbeat) -> None:
        super().__init__()
        self.plan, self.heartbeat = plan, heartbeat
        self.warned: set[str] = set()
        self._feed: Loader | None = None

    @cached_property
    def device(self) -> Device:
        self.heartbeat.beat("starting the device", slow=True)
        device = open_device(self.plan)
        if self.plan.is_xla:
            self.report_compiles(device)
        return device

    def report_compiles(self, device: Device, every: float = 1.0) -> None:
        """Tell the watchdog of each compile as it starts: one can come at any step, and take many minutes."""
        closed = threading.Event()
        self.callback(closed.set)

        def watch() -> None:
            told = None
            while not closed.wait(every):
                if (number := device.compile_under_way()) and number != told:
                    self.heartbeat.beat("compiling", slow=True)
                told = number

        threading.Thread(target=watch, daemon=True).start()

    def feed(self, job: Job) -> Loader:
        if self._feed is None:
            peers = self.device.peers
            self.device.cache_compiles(job.config.paths.data / "cache" / "xla")
            feed = Loader(
                job.shards,
                job.config,
                effects_on_device=self.device.is_accelerator,
                share=(peers.rank, peers.count),
                feeds=job.feeds,
            )
            self._feed = self.enter_context(feed)
        return self._feed
