"""In a worker: what the self-test asks of the device itself."""

import os
import signal
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from foldwise.core.errors import FoldwiseError
from foldwise.runtime.context import WorkerContext

_PRODUCTS = 8
_REPEATS = 5


def roll_call(context: WorkerContext) -> list[int]:
    """Give core k the number k, and return the double that each gives back."""
    device = context.device
    context.heartbeat.beat("calling the cores", slow=True)
    own = device.peers.share(np.arange(device.cores, dtype=np.float32)[:, None])
    double = device.compile(lambda inputs: inputs["numbers"] * 2, list, pure=True)
    answers = double({"numbers": device.put_rows(own)})
    assert answers is not None
    return np.concatenate(device.peers.gather(device.get_rows(answers))).ravel().astype(int).tolist()


def raw_rates(context: WorkerContext) -> tuple[float, float]:
    """FLOPs a second in matrix products, and bytes a second from the host, over all cores."""
    device, ranks = context.device, context.device.peers.count
    context.heartbeat.beat("measuring the rates", slow=True)
    side = 256 if device.plan.kind in ("cpu", "xla-cpu") else 4096
    rows = np.ones((side * device.cores // ranks, side), np.float32)

    def multiply(inputs: dict[str, Tensor]) -> Tensor:
        product = inputs["rows"]
        with device.forward_pass():
            for _ in range(_PRODUCTS):
                product = product @ inputs["means"]
        return product.float().mean(1)

    step = device.compile(multiply, list, pure=True)
    inputs = {"rows": device.put_rows(rows), "means": device.put(np.full((side, side), 1 / side, np.float32))}
    if (ones := step(inputs)) is None or not np.allclose(device.get_rows(ones), 1, atol=0.05):
        raise FoldwiseError("A matrix product came out wrong.")

    def seconds_each(work: Callable[[], object]) -> float:
        device.wait()
        started = time.perf_counter()
        results = [work() for _ in range(_REPEATS)]
        device.wait()
        return (time.perf_counter() - started) / len(results)

    flops = 2 * _PRODUCTS * rows.size * side / seconds_each(lambda: step(inputs))
    return ranks * flops, ranks * rows.nbytes / seconds_each(lambda: device.put_rows(rows.copy()))


def die_at_step(context: WorkerContext, count: int) -> None:
    """Have this process killed, with no chance to save, as its `count`-th training step from now begins."""
    beat = context.heartbeat.beat

    def counting(phase: str, **details: Any) -> None:
        nonlocal count
        if not (count := count - (phase == "training")):
            os.kill(os.getpid(), signal.SIGKILL)
        beat(phase, **details)

    context.heartbeat.beat = counting  # type: ignore[method-assign]
