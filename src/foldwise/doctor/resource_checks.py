"""Whether the memory, the disk, the time and the loader are enough for the run."""

import math
import shutil
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from foldwise.config.images import LoaderConfig
from foldwise.config.recipe import Recipe
from foldwise.config.training import DeviceConfig
from foldwise.core import console, host
from foldwise.core.files import free_bytes
from foldwise.data.augment.masks import by_tile
from foldwise.data.batch import steps_per_epoch
from foldwise.data.competition import Competition
from foldwise.data.folds import FoldTable
from foldwise.data.loader.loader import worker_count
from foldwise.device.plan import DevicePlan
from foldwise.doctor.results import FeedSpeed, Finding, Steps, Survey
from foldwise.inference.tta import Views
from foldwise.runtime.job import limit_seconds

_TIGHT = 0.85
_WORKER_BYTES = 50_000_000
"""An interpreter with numpy and OpenCV, until a worker has been measured."""
_STATE_COPIES = 4
"""The weights, their average or gradients, and two moments."""
_STATES_ON_DISK = 3


@dataclass(frozen=True)
class Workload:
    """How the whole run is spread over this machine."""

    recipe: Recipe
    loader: LoaderConfig
    views: Views
    device: DeviceConfig
    plan: DevicePlan
    folds: FoldTable
    checkpoints: Path
    shards: Path
    """Like `checkpoints`, the folder that they go to."""

    @property
    def fits(self) -> int:
        train = self.recipe.train
        fits = (len(set(train.folds or range(self.folds.count))) + train.refit) * len(set(train.seeds))
        return fits + -fits % self.plan.cores * (self.device.fill_cores and self.plan.mode == "folds")

    @property
    def at_once(self) -> int:
        """Models in training at the same time."""
        return min(self.fits, self.plan.cores) if self.plan.mode == "folds" else 1

    @property
    def processes(self) -> int:
        return self.at_once if self.plan.mode == "folds" or self.plan.is_xla else self.plan.cores

    @property
    def workers(self) -> int:
        return worker_count(self.loader, self.recipe.train.batch_size, self.processes) * self.processes

    def appetite(self, steps: Steps) -> float:
        """The images a second that the device can take."""
        return self.at_once * self.recipe.train.batch_size / steps.step_seconds


def check_memory(
    work: Workload,
    survey: Survey,
    shard_bytes: int,
    feed: FeedSpeed | None = None,
    steps: Steps | None = None,
) -> Finding:
    """What has not been measured is forecast, so this can tell whether a trial is safe."""
    train = work.recipe.train
    training = work.processes * (survey.process_bytes + _STATE_COPIES * survey.weight_bytes)
    if work.plan.kind in ("cpu", "xla-cpu"):
        training += work.at_once * train.batch_size * survey.activation_bytes
    batch = train.batch_size * work.recipe.input.nbytes
    parts = {
        "training": work.processes * steps.peak_bytes if steps else training,
        "loader workers": work.workers * (feed.worker_bytes if feed else _WORKER_BYTES),
        "batches": work.at_once * (work.loader.prefetch + 1) * batch,
    }
    needed, memory = sum(parts.values()), host.memory_bytes()
    message = (
        f"The run needs about {console.size(needed)} of the host's {console.size(memory)}: {_list(parts)}."
    )
    if needed > _TIGHT * memory:
        remedy = {
            "training": "Lower train.batch_size (and raise train.accumulate) or train.image_size.",
            "loader workers": "Lower loader.workers.",
            "batches": "Lower loader.prefetch, train.batch_size or train.image_size.",
        }[max(parts, key=parts.__getitem__)]
        return Finding("memory", "fail" if needed > memory else "warn", message, remedy)
    if needed + shard_bytes > memory:
        return Finding(
            "memory",
            "warn",
            f"{message} {console.size(shard_bytes)} of shards will not stay cached beside that, "
            "so every epoch reads the disk.",
            "Set shards.storage=jpeg, or lower shards.size.",
        )
    return Finding("memory", "ok", message)


def check_disk(work: Workload, survey: Survey, unpacked_bytes: int) -> list[Finding]:
    """One finding for each disk that the run writes to."""
    copies = work.fits + work.at_once * _STATES_ON_DISK * _STATE_COPIES
    needs = {"checkpoints": (work.checkpoints, copies * survey.weight_bytes)}
    if unpacked_bytes:
        needs["shards"] = (work.shards, unpacked_bytes)
    disks: dict[int, list[str]] = defaultdict(list)
    for name, (path, _) in needs.items():
        disks[_disk_of(path)].append(name)
    return [_judge_disk(needs[names[0]][0], {n: needs[n][1] for n in names}) for names in disks.values()]


def projected_seconds(work: Workload, competition: Competition, feed: FeedSpeed, steps: Steps) -> float:
    """Training, validation after each epoch, and the predictions with TTA. Packing is left out."""
    recipe, split = work.recipe, work.folds.split(0)
    train, valid, test = (
        steps_per_epoch(len(by_tile(rows, competition.labels.masks, recipe.input)), recipe.train.batch_size)
        for rows in (split.train, split.valid, competition.test)
    )
    loading = work.at_once * recipe.train.batch_size / feed.images_per_second
    epoch = train * max(steps.step_seconds, loading) + valid * steps.predict_seconds
    predicting = (valid + test) * len(work.views.names) * steps.predict_seconds
    rounds = math.ceil(work.fits / work.at_once)
    return steps.compile_seconds + rounds * (recipe.train.epochs * epoch + predicting)


def check_time(work: Workload, seconds: float) -> Finding:
    epochs = work.recipe.train.epochs
    message = f"{work.fits} models of {epochs} epochs would take about {console.duration(seconds)}"
    if (limit := limit_seconds(work.recipe.train.hours, work.plan)) is None:
        return Finding("time", "ok", f"{message}. No time limit is set (train.hours).")
    message = f"{message}, and the limit is {console.duration(limit)}."
    if seconds <= _TIGHT * limit:
        return Finding("time", "ok", message)
    return Finding(
        "time",
        "warn",
        message,
        "Lower train.epochs or train.image_size, or train one fold with FOLD=0. Otherwise the run stops "
        "before the limit with everything saved, and the same command goes on from there.",
    )


def _judge_disk(path: Path, parts: dict[str, int]) -> Finding:
    needed, free = sum(parts.values()), free_bytes(path)
    room = f"{console.size(free)} free in {path}"
    message = f"The run writes about {console.size(needed)}, with {room}: {_list(parts)}."
    if needed <= _TIGHT * free:
        return Finding("disk", "ok", message)
    remedy = "Free some space, or point paths.data or shards.folder at a larger disk."
    return Finding("disk", "fail" if needed > free else "warn", message, remedy)


def _disk_of(path: Path) -> int:
    absolute = path.absolute()
    return next(each for each in (absolute, *absolute.parents) if each.exists()).stat().st_dev


def _list(parts: dict[str, int]) -> str:
    return ", ".join(f"{name} {console.size(size)}" for name, size in parts.items())


_ENOUGH = 0.8
"""Of the cores' appetite. Both rates come from a few seconds, so a small gap may be noise."""
_COSTLY_SHARE = 0.5


def check_feed(feed: FeedSpeed, appetite: float | None, storage: str) -> Finding:
    """`appetite` is the images a second that the cores can take, where it could be measured."""
    supply = (
        f"The loader gives {feed.images_per_second:,.0f} images/s with {feed.workers} "
        f"worker{'s' * (feed.workers != 1)} ({feed.images_per_core_second:,.0f} a CPU core-second)"
    )
    if appetite is None:
        return Finding("feed", "ok", f"{supply}. No step was timed to compare it with.")
    message = f"{supply}, and the device takes {appetite:,.0f}"
    if (share := feed.images_per_second / appetite) >= _ENOUGH:
        return Finding("feed", "ok", f"{message}.")
    ways = {
        f"Raise loader.workers: there are {host.usable_cpus()} CPUs.": feed.workers < host.usable_cpus() - 1,
        f"Remove or thin out {', '.join(feed.host_transforms)} in augment.transforms.": feed.host_transforms,
        "Set shards.storage=raw, if there is room.": storage != "raw",
        "Install a C compiler: with AVX2, cropping and rotating are then quicker.": not shutil.which("cc"),
        "A lower train.image_size or shards.size makes each image cheaper.": True,
    }
    remedy = " ".join(way for way, applies in ways.items() if applies)
    return Finding("feed", "warn", f"{message}: it would wait {1 - share:.0%} of the time.", remedy)


def check_transforms(feed: FeedSpeed) -> Finding:
    if not (costs := feed.host_transforms):
        return Finding("transforms", "ok", "Every transform is on the fast path.")
    dearest = sorted(costs, key=costs.__getitem__, reverse=True)
    share = min(sum(costs.values()) * feed.images_per_core_second, 1.0)
    each = ", ".join(f"{name} {1000 * costs[name]:.2f} ms" for name in dearest)
    message = f"Off the fast path, an image costs: {each}. That is {share:.0%} of the loader's work."
    if share < _COSTLY_SHARE:
        return Finding("transforms", "ok", message)
    return Finding(
        "transforms",
        "warn",
        message,
        f"If the feed falls behind, lower the p of {dearest[0]}, move it after the crop, or remove it.",
    )
