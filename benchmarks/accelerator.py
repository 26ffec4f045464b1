"""Training on real photos, beside the same step on a batch that is already on the GPU or TPU."""

import itertools
import time
from functools import partial

import numpy as np

from benchmarks import children
from benchmarks.harness import Bench, Result, Skip, race
from benchmarks.photos import cassava, loader_for, packed
from benchmarks.train_state import state_for
from foldwise.config import Config
from foldwise.data.loader.ahead import handed_over
from foldwise.data.shards import ShardSet
from foldwise.device import open_device
from foldwise.device.plan import DevicePlan, choose, environment

_ROWS_A_CORE = 16


def measure(bench: Bench) -> list[Result]:
    plan = choose(cassava().device).alone()
    if plan.kind == "cpu" and not bench.quick:
        raise Skip("needs a GPU or a TPU")
    tiny = ["model.name=test_resnet", "train.image_size=32"] if bench.quick else []
    config = cassava("model.pretrained=false", f"train.batch_size={_ROWS_A_CORE * plan.cores}", *tiny)
    call = partial(_rates, config, packed(bench), plan, steps=2 if bench.quick else 50)
    (rates,) = children.run([call], environment(plan)).values
    what = f"{config.model.name} at {config.train.image_size} px on real photos ({plan.label})"
    detail = f"{rates['fed']:,.0f} and {rates['resident']:,.0f} images a second"
    share = 100 * rates["fed"] / rates["resident"]
    return [Result(what, "the same step on a batch already on the device", share, "%", 90, detail=detail)]


def _rates(config: Config, shards: ShardSet, plan: DevicePlan, steps: int) -> dict[str, float]:
    device = open_device(plan)
    state = state_for(config, shards, device)
    rows, epochs = np.arange(steps * config.train.batch_size) % len(shards), itertools.count()
    with loader_for(shards, config) as feed:
        inputs = state._inputs(next(feed.train(rows, (0,))), seed=0, rate=0.1, updates=0)

        def fed() -> int:
            batches = handed_over(feed.train(rows, (next(epochs),)), device.put_rows_in_thread)
            for step, batch in enumerate(batches):
                state.train_step(batch, step, rate=0.1, updates=step)
            device.wait()
            return len(rows)

        def resident() -> int:
            for _ in range(steps):
                state._steps[True](inputs)
            device.wait()
            return len(rows)

        return race({"fed": fed, "resident": resident}, 3, time.perf_counter)
