"""The main process's own time for a step. One process serves all eight cores, so this is their ceiling.

It uses real torch_xla on eight devices: the TPU's if there is one, or else the CPU's. The network is
traced but never run, so the cores' arithmetic is in none of these figures.
"""

import itertools
import multiprocessing
import time
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from benchmarks import children, released
from benchmarks.harness import Bench, Result, Skip
from benchmarks.photos import cassava, loader_for, packed
from benchmarks.released import COMMIT, REPEATS, milliseconds
from benchmarks.train_state import state_for
from foldwise.config import Config
from foldwise.core.errors import InputError
from foldwise.data.loader.ahead import handed_over
from foldwise.data.shards import ShardSet
from foldwise.device import hardware, open_device
from foldwise.device.base import Step
from foldwise.device.plan import DevicePlan, choose, environment
from foldwise.runtime.heartbeat import Heartbeat
from foldwise.training.state import TrainState

_MODELS = {"EfficientNet-B4": "tf_efficientnet_b4", "ResNeXt50": "resnext50_32x4d"}
_TARGETS = {"EfficientNet-B4": 0.25}
_BATCH = 128

Times = dict[str, np.ndarray]
"""Milliseconds of wall time, and of the measuring thread's CPU time."""


def measure(bench: Bench) -> list[Result]:
    shards, results = packed(bench), []
    source = None if bench.quick else released.unpack(bench.scratch / COMMIT)
    kind = "tpu" if hardware.tpu_chips() else "xla-cpu"
    for name, model in ({"test_resnet": "test_resnet"} if bench.quick else _MODELS).items():
        sizes = f"train={{batch_size: {_BATCH}, image_size: {32 if bench.quick else 512}}}"
        overrides = f"model={{name: {model}, pretrained: false}}", f"device.kind={kind}", sizes
        config = cassava(*overrides)
        try:
            plan = choose(config.device)
        except InputError as error:
            raise Skip(error.problem.rstrip(".")) from error
        ((parts, others),) = children.run([partial(_times, config, shards, plan)], environment(plan)).values
        before = released.parts(source, bench, overrides) if source else parts
        results += _results(name, parts, others, before)
    return results


def _results(name: str, parts: Times, others: Times, before: Times) -> list[Result]:
    (wall, cpu), (old_wall, old_cpu) = np.sum([*parts.values()], 0), np.sum([*before.values()], 0)
    pace = (others["pace"] + parts["feed"] + parts["logging"])[0]
    traced = (wall - parts["replay"] + others["tracing"])[0]
    copy = "the copy takes {:.1f} ms, and {:.1f} of CPU, on a thread of its own".format(*others["copy"])
    return [
        Result(
            f"the main thread's wall time for a step, {name} at batch {_BATCH}",
            COMMIT,
            wall / old_wall,
            at_most=_TARGETS.get(name),
            detail=f"{_listed(parts, 0)} and {_listed(before, 0)}",
        ),
        Result("its CPU time", COMMIT, cpu / old_cpu, detail=f"{_listed(parts, 1)} and {_listed(before, 1)}"),
        Result(
            "a step with its wait for the batch's copy",
            COMMIT,
            pace / old_wall,
            detail=f"{pace:.1f} and {old_wall:.1f} ms, {_ceiling(pace)}; {copy}",
        ),
        Result("a step that is traced", "", traced, "ms", detail=_ceiling(traced)),
        Result(
            "unstacking the network to validate it, and stacking it again",
            "",
            others["unstacking"][0],
            "ms an epoch",
            detail=f"{others['unstacking'][1]:.0f} ms of CPU",
        ),
    ]


def _listed(parts: Times, clock: int) -> str:
    each = ", ".join(f"{part} {value[clock]:.1f}" for part, value in parts.items())
    return f"{sum(value[clock] for value in parts.values()):.1f} ms ({each})"


def _ceiling(step: float) -> str:
    return f"at most {1000 * _BATCH / step:,.0f} images a second"


def _times(config: Config, shards: ShardSet, plan: DevicePlan) -> tuple[Times, Times]:
    """The parts of the main thread's step, and what else the process spends."""
    device: Any = open_device(plan)
    device.plan = replace(plan, kind="tpu")  # So that CPU devices trace the graph that a TPU would run.
    state = state_for(config, shards, device)
    with loader_for(shards, config) as feed:
        batches = feed.train(np.arange((REPEATS + 2) * _BATCH) % len(shards), (0,))
        feeding = milliseconds(partial(next, batches), clock=time.thread_time)  # Waiting is not work.
        batch = next(batches)
    replay, put = _stand_in(state, device), device.put_rows_in_thread
    ahead: Any = handed_over(itertools.repeat(batch), put)
    ready = [next(ahead)]

    def hand_over() -> dict[str, torch.Tensor]:
        return state._inputs(ready[0], seed=0, rate=1.0, updates=0)

    def take_next() -> None:
        device.wait()
        ready[0] = next(ahead)

    def whole_step() -> None:
        ready[0] = next(ahead)
        hand_over()
        replay()

    # Each runs beside the copy of the next batch, as in training.
    parts = {"hand-over": milliseconds(hand_over, take_next), "replay": milliseconds(replay, take_next)}
    others = {"pace": milliseconds(whole_step)}
    ahead.close()
    others["copy"] = milliseconds(partial(put, batch.images), device.wait)
    others["unstacking"] = _unstacking(state, device)
    others["tracing"] = _tracing(state, hand_over(), device)
    return parts | {"feed": feeding, "logging": _logging()}, others


def _stand_in(state: TrainState, device: Any) -> Any:
    """Replaying costs by the buffer, so a graph that adds 1 to as many buffers stands in for the real one."""
    stacks = device._stacks.over(state._state())
    count = len(state._state()) - sum(len(stack.members) for stack in stacks)
    loose = [device.put(np.zeros(2, np.float32)) for _ in range(count)]
    device._stacks.keep_loose(loose)
    tensors = loose + [device.put(np.zeros(size // 2 + 1, np.float32)) for size in range(2 * len(stacks))]

    def step(inputs: dict[str, torch.Tensor]) -> None:
        for tensor in tensors:
            tensor.add_(inputs["one"])

    replay: Step = device.compile(step, lambda: tensors, pure=True)
    return partial(replay, {"one": device.put(np.ones(1, np.float32))})


def _unstacking(state: TrainState, device: Any) -> np.ndarray:
    stacks = device._stacks.over(state._state())

    def there_and_back() -> None:
        device.release(state.eval_step._state())
        device._stacks.fill(stacks)

    taken = milliseconds(there_and_back, device.wait, repeats=3)
    device.release(state._state())
    return taken


def _tracing(state: TrainState, inputs: dict[str, torch.Tensor], device: Any) -> np.ndarray:
    """What a lazy step does before the cores start: run the Python, then walk the graph for its hash."""
    from torch_xla import _XLAC

    def trace() -> None:
        state._step(inputs, update=True)
        _XLAC._get_graph_hash(state._state())
        _XLAC._clear_pending_irs(str(device.target))

    return milliseconds(trace, repeats=3)


def _logging() -> np.ndarray:
    """The loop's two heartbeats, which also drive the parent's progress bar."""
    parent, child = multiprocessing.Pipe()
    with parent, child:
        beat = partial(Heartbeat(child.send).beat, "training", done=1, total=100, title="fold 0, epoch 1/10")
        return 2 * milliseconds(beat)
