"""The checks that need a child, in an order in which each makes the next one safe."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from foldwise.config.training import DeviceConfig
from foldwise.core.errors import FoldwiseError
from foldwise.data.competition import Competition
from foldwise.device import hardware
from foldwise.device.plan import DevicePlan, check_batch, choose
from foldwise.doctor import resource_checks as resources
from foldwise.doctor.resource_checks import Workload, check_feed, check_transforms
from foldwise.doctor.results import FeedSpeed, Finding, Steps, Survey
from foldwise.doctor.sample import TrialImages
from foldwise.doctor.setup_checks import check_cores
from foldwise.doctor.step_checks import check_steps
from foldwise.runtime.pool import WorkerPool

_STAND_IN_BATCH = 2


class Examination(ExitStack):
    """`feed`, `steps` and `seconds` hold what could be measured on the way."""

    def __init__(self, work: Workload, competition: Competition, log: Path) -> None:
        super().__init__()
        self._work, self._competition, self._log = work, competition, log
        self._has_device = True
        self.feed: FeedSpeed | None = None
        self.steps: Steps | None = None
        self.seconds: float | None = None

    def findings(self, sample: TrialImages | None) -> Iterator[Finding]:
        yield self._start()
        survey: Survey = self._call("survey", self._work.recipe, self._competition)
        shard_bytes = sample.shard_bytes if sample else 0
        yield from resources.check_disk(self._work, survey, 0 if sample and sample.is_whole else shard_bytes)
        forecast = resources.check_memory(self._work, survey, shard_bytes)
        if forecast.level == "fail":
            yield replace(forecast, message=f"{forecast.message} No step was tried.")
            return
        if sample:
            yield from self._take_steps(sample)
            yield from self._time_feed(sample)
        yield resources.check_memory(self._work, survey, shard_bytes, self.feed, self.steps)
        if self.feed and self.steps:
            self.seconds = resources.projected_seconds(self._work, self._competition, self.feed, self.steps)
            yield resources.check_time(self._work, self.seconds)

    def _start(self) -> Finding:
        """Start the device or, failing that, the nearest thing to it that the CPU offers."""
        try:
            plan = choose(self._work.device)
            self._open_pool(plan)
            started = self._call("start_device")
            if plan.mode == "data":
                plan = replace(plan, cores=started)
                check_batch(self._work.recipe.train.batch_size, started)
        except FoldwiseError as error:
            failure = Finding.of("cores", error)
            self.close()
            self._has_device = False
            self._open_pool(stand_in := _stand_in(self._work.plan))
            aside = f"The step is tried in miniature ({stand_in.label}), and not timed."
            return replace(failure, message=f"{failure.message} {aside}")
        self._work = replace(self._work, plan=plan)
        return check_cores(plan, self._work.fits)

    def _take_steps(self, sample: TrialImages) -> list[Finding]:
        recipe = self._work.recipe
        if not self._has_device:
            recipe = recipe.changed(train={"batch_size": _STAND_IN_BATCH})
        try:
            steps = self._call("take_steps", recipe, self._competition, sample)
        except FoldwiseError as error:
            return [Finding.of("step", error)]
        self.steps = steps if self._has_device else None
        return check_steps(steps)

    def _time_feed(self, sample: TrialImages) -> list[Finding]:
        # One loader with every process's workers: they would share the same CPUs.
        work = self._work
        options = work.loader.model_copy(update={"workers": work.workers})
        try:
            feed = self._call("time_feed", work.recipe, options, sample, work.plan.kind != "cpu")
        except FoldwiseError as error:
            return [Finding.of("feed", error)]
        if not feed.workers:  # Each process would then be its own loader.
            feed = replace(feed, images_per_second=feed.images_per_second * self._work.processes)
        self.feed, appetite = feed, self._work.appetite(self.steps) if self.steps else None
        return [check_feed(feed, appetite, sample.shards.storage), check_transforms(feed)]

    def _open_pool(self, plan: DevicePlan) -> None:
        self._pool = self.enter_context(WorkerPool(plan, self._work.device, self._log))

    def _call(self, function: str, *arguments: Any) -> Any:
        return self._pool.call(f"foldwise.doctor.trial:{function}", *arguments)


def wanted_plan(device: DeviceConfig) -> DevicePlan:
    """The plan that the config hopes for, even on a machine that cannot give it."""
    kind, cores = device.kind, device.cores
    if kind == "auto":
        kind = "tpu" if hardware.tpu_chips() else "cuda" if hardware.gpus() else "cpu"
    usual = 8 if kind in ("tpu", "xla-cpu") else 1
    return DevicePlan(kind, usual if cores == "auto" else cores, "auto", "", device.mode)


def _stand_in(wanted: DevicePlan) -> DevicePlan:
    has_xla = hardware.version("torch_xla") and not hardware.xla_mismatch()
    return DevicePlan("xla-cpu" if wanted.is_xla and has_xla else "cpu", 1, "auto", "a stand-in")
