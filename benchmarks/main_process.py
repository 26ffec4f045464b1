"""The main process's own time for a step. One process serves all eight cores, so this is their ceiling.

It uses real torch_xla on eight devices: the TPU's if there is one, or else the CPU's. The network is
traced but never run, so the cores' arithmetic is in none of these figures.
"""

import multiprocessing
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from benchmarks import children
from benchmarks.harness import Bench, Result, Skip
from benchmarks.photos import cassava, loader_for, packed
from benchmarks.train_state import state_for
from foldwise.config import Config
from foldwise.core.errors import InputError
from foldwise.data.shards import ShardSet
from foldwise.device import hardware, open_device
from foldwise.device.base import Device
from foldwise.device.plan import DevicePlan, choose, environment
from foldwise.runtime.heartbeat import Heartbeat
from foldwise.training.state import TrainState

_MODELS = {"EfficientNet-B4": "tf_efficientnet_b4", "ResNeXt50": "resnext50_32x4d"}
_BATCH = 128
_REPEATS = 25


def measure(bench: Bench) -> list[Result]:
    shards, results = packed(bench), []
    kind = "tpu" if hardware.tpu_chips() else "xla-cpu"
    for name, model in ({"test_resnet": "test_resnet"} if bench.quick else _MODELS).items():
        sizes = f"train={{batch_size: {_BATCH}, image_size: {32 if bench.quick else 512}}}"
        config = cassava(f"model={{name: {model}, pretrained: false}}", f"device.kind={kind}", sizes)
        try:
            plan = choose(config.device)
        except InputError as error:
            raise Skip(error.problem.rstrip(".")) from error
        (parts,) = children.run([partial(_milliseconds, config, shards, plan)], environment(plan)).values
        tracing = parts.pop("tracing")
        total = sum(parts.values())
        traced = total - parts["replay"] + tracing
        what = f"main process, {name} at batch {_BATCH}"
        listed = ", ".join(f"{part} {value:.1f}" for part, value in parts.items())
        results += [
            Result(what, "", total, "ms a step", detail=f"{listed}; {_ceiling(total)}"),
            Result(
                "the same, traced every step",
                "",
                traced,
                "ms a step",
                detail=f"tracing {tracing:.0f}; {_ceiling(traced)}",
            ),
        ]
    return results


def _ceiling(milliseconds: float) -> str:
    return f"at most {1000 * _BATCH / milliseconds:,.0f} images a second"


def _milliseconds(config: Config, shards: ShardSet, plan: DevicePlan) -> dict[str, float]:
    device = open_device(plan)
    device.plan = replace(plan, kind="tpu")  # So that CPU devices trace the graph that a TPU would run.
    state = state_for(config, shards, device)
    with loader_for(shards, config) as feed:
        batches = feed.train(np.arange((_REPEATS + 2) * _BATCH) % len(shards), (0,))
        feeding = _median(partial(next, batches), clock=time.thread_time)  # Waiting for workers is not work.
        batch = next(batches)
    hand_over = partial(state._inputs, batch, seed=0, rate=1.0, updates=0)
    return {
        "hand-over": _median(hand_over, device.wait),
        "replay": _replay(device, len(state._state())),
        "feed": feeding,
        "logging": _logging(),
        "tracing": _tracing(state, hand_over(), device),
    }


def _tracing(state: TrainState, inputs: dict[str, torch.Tensor], device: Device) -> float:
    """What a lazy step does before the cores start: run the Python, then walk the graph for its hash."""
    from torch_xla import _XLAC

    def trace() -> None:
        state._step(inputs, update=True)
        _XLAC._get_graph_hash(state._state())
        _XLAC._clear_pending_irs(str(device.target))

    return _median(trace, repeats=3)


def _replay(device: Device, tensors: int) -> float:
    """Replaying costs by the tensor, so a graph that adds 1 to as many tensors stands in for the real one."""
    state = [device.put(np.zeros(2, np.float32)) for _ in range(tensors)]

    def step(inputs: dict[str, torch.Tensor]) -> None:
        for tensor in state:
            tensor.add_(inputs["one"])

    replay = device.compile(step, lambda: state, pure=True)
    return _median(partial(replay, {"one": device.put(np.ones(2, np.float32))}), device.wait)


def _logging() -> float:
    """The loop's two heartbeats, which also drive the parent's progress bar."""
    parent, child = multiprocessing.Pipe()
    with parent, child:
        heartbeat = Heartbeat(child.send)
        return 2 * _median(partial(heartbeat.beat, "training", done=1, total=100, title="fold 0, epoch 1/10"))


def _median(
    work: Callable[[], object],
    settle: Callable[[], None] = lambda: None,
    clock: Callable[[], float] = time.perf_counter,
    repeats: int = _REPEATS,
) -> float:
    """Milliseconds for a call of `work`, leaving out the first call and `settle` after each."""
    taken = []
    for _ in range(repeats + 1):
        start = clock()
        work()
        taken.append(clock() - start)
        settle()
    return 1000 * statistics.median(taken[1:])
