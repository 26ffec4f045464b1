"""What a child process keeps from one call to the next."""

import threading
from contextlib import ExitStack
from functools import cached_property, partial

from foldwise.core.records import key_of
from foldwise.data.augment import Pipeline
from foldwise.data.augment.masks import MaskedImages
from foldwise.data.loader import Loader
from foldwise.data.loader.resident import ResidentLoader, ResidentShards
from foldwise.data.shards import ShardSet
from foldwise.device import open_device
from foldwise.device.base import Device
from foldwise.device.plan import DevicePlan
from foldwise.runtime.heartbeat import Heartbeat
from foldwise.runtime.job import Job

_MOST_LOADERS = 3
"""An idle one still holds its processes and buffers."""


class WorkerContext(ExitStack):
    """The device starts once, and a loader once for each setting, so that later folds and runs reuse them."""

    def __init__(self, plan: DevicePlan, heartbeat: Heartbeat) -> None:
        super().__init__()
        self.plan, self.heartbeat = plan, heartbeat
        self.warned: set[str] = set()
        self._loaders: dict[str, Loader] = {}
        """By their settings, the one that was used longest ago first."""
        self._resident: tuple[str, ResidentShards] | None = None

    @cached_property
    def device(self) -> Device:
        self.heartbeat.beat("starting the device", slow=True)
        device = open_device(self.plan)
        if device.counters():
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

    def loader(self, job: Job) -> Loader:
        recipe, shards, peers = job.recipe, job.shards, self.device.peers
        settings = recipe.augment, repr(recipe.input), recipe.train.batch_size, job.loader, job.loaders
        masks = job.competition.labels.masks
        key = key_of(shards.folder, shards.index, *settings, masks is not None and job.competition.key)
        if not (loader := self._loaders.pop(key, None)):
            if len(self._loaders) == _MOST_LOADERS:
                self._loaders.pop(next(iter(self._loaders))).close()
            pipeline = Pipeline(recipe.augment, recipe.input)
            stays = job.parts == 1 and masks is None and ResidentShards.suits(shards, pipeline, self.device)
            loader = (ResidentLoader if stays else Loader)(
                shards if masks is None else MaskedImages(shards, masks),
                pipeline,
                recipe.train.batch_size,
                job.loader,
                effects_on_device=self.device.is_accelerator,
                share=(peers.rank, peers.count),
                loaders=job.loaders,
            )
            if isinstance(loader, ResidentLoader):
                loader.resident = partial(self._resident_shards, shards)
            self.enter_context(loader)
        self._loaders[key] = loader
        return loader

    def _resident_shards(self, shards: ShardSet) -> ResidentShards:
        """The device holds one set at a time, from the first training batch on."""
        if not self._resident or self._resident[0] != shards.key:
            self._resident = None
            self.heartbeat.beat("copying the shards to the device", slow=True)
            self._resident = shards.key, ResidentShards(shards, self.device)
        return self._resident[1]
