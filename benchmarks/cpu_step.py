"""What shortcuts, compiling and bf16 gain for a training step on this CPU."""

import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from benchmarks import children
from benchmarks.harness import Bench, Result, race, ratio
from benchmarks.photos import cassava, loader_for, packed
from benchmarks.train_state import state_for
from foldwise.config import Config
from foldwise.data.shards import ShardSet
from foldwise.device.native import NativeDevice
from foldwise.device.plan import choose, environment

_EAGER = "the eager step in fp32"


class _Way(NamedTuple):
    precision: str = "fp32"
    compiles: bool = False
    shortcuts: bool = False


def measure(bench: Bench) -> list[Result]:
    ways = {_EAGER: _Way(), "with shortcuts": _Way(shortcuts=True)}
    if torch.cpu._is_avx512_bf16_supported():
        ways["in bf16"] = _Way("bf16")
    else:
        print("bf16 is left out: this CPU has no instructions for it.")
    if bench.quick:
        return _compared(bench, "test_resnet", 16, ways)
    return [
        *_compared(bench, "resnet18", 128, ways | {"compiled": _Way(compiles=True)}),
        *_compared(bench, "convnext_tiny", 128, ways),
    ]


def _compared(bench: Bench, name: str, size: int, ways: dict[str, _Way]) -> list[Result]:
    settings = f"model={{name: {name}, pretrained: false}}", f"train.image_size={size}"
    config = cassava(*settings, "device.kind=cpu", "loader.workers=0")
    call = partial(_rates, config, packed(bench, config=config), ways)
    (rates,) = children.run([call], environment(choose(config.device))).values
    what = f"a step of {name} at {size} px on the CPU"
    return [
        ratio(f"{what}, {way}", rates, way, _EAGER, unit="images a second") for way in ways if way != _EAGER
    ]


def _rates(config: Config, shards: ShardSet, ways: dict[str, _Way]) -> dict[str, float]:
    with loader_for(shards, config, effects_on_device=False) as loader:
        batch = next(loader.train(np.arange(len(shards)), (0,)))

        def stepper(precision: str, compiles: bool, shortcuts: bool) -> Callable[[], int]:
            device = NativeDevice(replace(choose(config.device), precision=precision))
            device.begin(None, precision, compiles=compiles, shortcuts=shortcuts)
            state = state_for(config, shards, device)
            return lambda: state.train_step(batch, 0, rate=0.1, updates=0) or len(batch.rows)

        return race({name: stepper(*way) for name, way in ways.items()}, 9, time.perf_counter)
