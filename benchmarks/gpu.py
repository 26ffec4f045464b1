"""Training on a GPU with 4 CPUs, as Kaggle gives, beside a tuned notebook and beside the step alone."""

import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
import timm
import torch
from torch.utils.data import DataLoader

from benchmarks import children, notebook
from benchmarks.harness import Bench, Result, Skip
from benchmarks.photos import cassava, packed, photo_files
from benchmarks.train_state import state_for
from foldwise.config import Config
from foldwise.data.augment import Pipeline
from foldwise.data.loader import Loader
from foldwise.data.loader.resident import ResidentLoader, ResidentShards
from foldwise.data.shards import ShardSet
from foldwise.device import hardware
from foldwise.device.native import NativeDevice
from foldwise.device.plan import choose, environment

CPUS = 4
PATHS = ("stream", "graphs", "shards")
_UNTIMED = 4
"""Steps at the start of an epoch, while a loader fills its queue."""
_ROOMY_BYTES = 24 << 30
"""A smaller GPU takes half of each batch."""


class Model(NamedTuple):
    name: str
    size: int
    batch: int
    steps: int


MODELS = [
    Model("resnext50_32x4d", 512, 32, 40),
    Model("efficientnet_b4", 384, 32, 40),
    Model("resnet18", 224, 64, 200),
]


def measure(bench: Bench) -> list[Result]:
    if not (hardware.gpus() or bench.quick):
        raise Skip("needs a GPU")
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:CPUS])
    results = []
    for model in [Model("test_resnet", 32, 4, 4)] if bench.quick else MODELS:
        config = config_for(model)
        shards = packed(replace(bench, scratch=bench.scratch / model.name), config=config)
        call = partial(_rates, config, shards, photo_files(bench), model.steps, compiles=not bench.quick)
        (rates,) = children.run([call], environment(choose(config.device))).values
        results += compared(f"{model.name} at {model.size} px on a GPU with {CPUS} CPUs", rates)
    return results


def config_for(model: Model) -> Config:
    is_small = hardware.gpus() and torch.cuda.get_device_properties(0).total_memory < _ROOMY_BYTES
    return cassava(
        f"model={{name: {model.name}, pretrained: false}}",
        f"train={{image_size: {model.size}, batch_size: {model.batch // 2 if is_small else model.batch}}}",
        f"device={{kind: {'cuda' if hardware.gpus() else 'cpu'}, cores: 1}}",
    )


def compared(what: str, rates: dict[str, float]) -> list[Result]:
    def row(what: str, ours: str, beside: str, peer: str, unit: str, target: float | None) -> Result:
        value = rates[ours] / rates[peer] * (100 if unit == "%" else 1)
        detail = f"{rates[ours]:,.0f} and {rates[peer]:,.0f} images a second"
        return Result(what, beside, value, unit, target, detail=detail)

    return [
        row(what, "fed", "a tuned notebook", "notebook", "x", 1.5),
        row("the same", "fed", "the compiled step on a batch already on the GPU", "step", "%", 95),
        row("the same, eager and with device.cuda=[]", "plain", "a tuned notebook", "notebook", "x", None),
    ]


def _rates(
    config: Config, shards: ShardSet, files: list[Path], steps: int, *, compiles: bool
) -> dict[str, float]:
    with Contenders(config, shards, files, steps) as field:
        fed, step = field.foldwise(PATHS, compiles=compiles)
        plain, _ = field.foldwise((), compiles=False)
        contenders = {"notebook": field.notebook(), "plain": plain, "fed": fed, "step": step}
        _warm_up, *rounds = [{name: rate() for name, rate in contenders.items()} for _ in range(4)]
    return {name: statistics.median(found[name] for found in rounds) for name in contenders}


class Contenders(ExitStack):
    """Each is a function that trains for one epoch, and returns its images a second."""

    def __init__(self, config: Config, shards: ShardSet, files: list[Path], steps: int) -> None:
        super().__init__()
        self._config, self._shards, self._files, self._steps = config, shards, files, steps + _UNTIMED
        self._batch, self._plan = config.train.batch_size, choose(config.device)
        self._device = NativeDevice(self._plan)
        self._rows = np.arange(self._steps * self._batch) % len(shards)

    def foldwise(self, paths: tuple[str, ...], *, compiles: bool) -> tuple[Callable[[], float], ...]:
        """From the shards, and then the same step on one batch that stays on the GPU."""
        config, shards, epochs = self._config, self._shards, itertools.count()
        device = NativeDevice(replace(self._plan, cuda=paths if self._plan.kind == "cuda" else ()))
        device.begin(None, device.precision, compiles=compiles)
        state, pipeline = state_for(config, shards, device), Pipeline(config.augment, config.recipe.input)
        stays = ResidentShards.suits(shards, pipeline, device)
        kind = ResidentLoader if stays else Loader
        loader = self.enter_context(
            kind(shards, pipeline, self._batch, config.loader, effects_on_device=True)
        )
        if stays:
            resident = ResidentShards(shards, device)
            loader.resident = lambda: resident
        inputs = state._inputs(next(loader.train(self._rows, (0,))), seed=0, rate=0.1, updates=0)

        def fed() -> float:
            batches = enumerate(loader.train(self._rows, (next(epochs),)))
            return self._rate(batches, lambda it: state.train_step(it[1], it[0], rate=0.1, updates=it[0]))

        return fed, lambda: self._rate([inputs] * self._steps, state._steps[True])

    def notebook(self) -> Callable[[], float]:
        """Mixed precision, channels last, fused AdamW, pinned memory and a worker a CPU."""
        config, target, precision = self._config, self._device.target, self._device.precision
        rows = self._rows[: (_UNTIMED + 40) * self._batch]
        files, labels = [self._files[row] for row in rows], (rows % 5).tolist()
        cv2.setNumThreads(0)
        photos = notebook.Photos(files, notebook.training_transforms(config), labels)
        pins = target.type == "cuda"
        loader = DataLoader(
            photos, self._batch, True, num_workers=CPUS, pin_memory=pins, persistent_workers=True
        )
        model = timm.create_model(config.model.name, num_classes=5).to(
            target, memory_format=torch.channels_last
        )
        optimizer = torch.optim.AdamW(model.parameters(), config.train.lr / 10, fused=True)
        scaler = torch.GradScaler(target.type, enabled=precision == "fp16")

        def step(batch: list[torch.Tensor]) -> None:
            images, labels = (part.to(target, non_blocking=True) for part in batch)
            with self._device.forward_pass():
                logits = model(images.contiguous(memory_format=torch.channels_last))
                loss = torch.nn.functional.cross_entropy(logits, labels, label_smoothing=0.1)
            scaler.scale(loss).backward()
            scaler.step(optimizer)
            scaler.update()
            optimizer.zero_grad()

        return lambda: self._rate(loader, step)

    def _rate(self, batches: Iterable[Any], step: Callable[[Any], object]) -> float:
        for done, batch in enumerate(batches, 1):
            step(batch)
            if done == _UNTIMED:
                self._device.wait()
                started = time.perf_counter()
        self._device.wait()
        return (done - _UNTIMED) * self._batch / (time.perf_counter() - started)
