"""What `auto` means for a run on a CPU or a GPU: chosen once, said aloud, and kept until the run ends."""

import gc
import time
import traceback
from collections.abc import Callable
from functools import partial

import numpy as np

from foldwise.artifacts.runs import DeviceChoices, Fit
from foldwise.core import console
from foldwise.core.errors import InputError, brief
from foldwise.data.augment import Pipeline
from foldwise.data.batch import Batch, steps_per_epoch
from foldwise.device.native import NativeDevice
from foldwise.runtime.context import WorkerContext
from foldwise.runtime.job import Job
from foldwise.training import schedule
from foldwise.training.fold_data import FoldData
from foldwise.training.state import TrainState

_FEWEST_STEPS = 1000
"""A shorter run is not even timed."""
_HOPED_SHARE = {"cpu": 0.1, "cuda": 0.25}
_COMPILE_SECONDS, _SECONDS_A_TENSOR = 20.0, 1.0
"""What compiling may save of a step, and costs for each image size. They only decide whether to try it."""
_LEAST_GAIN = 1.03
_TRIAL_STEPS, _TRIAL_SECONDS = 8, 3.0


def settle_choices(context: WorkerContext, job: Job, fit: Fit, data: FoldData) -> DeviceChoices | None:
    """Set the device up for this fit. None on a TPU, whose `auto` is always the same."""
    device = context.device
    device.reset_counters()
    if not isinstance(device, NativeDevice):
        return None
    plan, earlier = device.plan, device.peers.broadcast(_earlier(job, fit, device))
    precision = device.usable_precision(earlier.precision if earlier else None)
    if precision != device.usable_precision(None):
        _say_once(context, job, "precision", f"Going on in {precision}, as earlier in this run.")
    begin = partial(device.begin, job.run.path, precision)
    compiles, reason = plan.compile is True, "device.compile is true"
    if plan.compile == "auto" and earlier:
        compiles, reason = earlier.compiles, "as earlier in this run"
    elif plan.compile == "auto":
        compiles, reason = _is_worth_compiling(context, device, job, data, begin)
    if compiles and (lack := device.lacks_for_compiling()):
        if plan.compile is True:
            raise InputError(
                f"device.compile is true, and this machine lacks {lack}. The run's log says more.",
                "Install it, or use device.compile=auto.",
            )
        compiles, reason = False, f"this machine lacks {lack}"
    if plan.compile:
        verdict = "Compiling" if compiles else "Not compiling"
        _say_once(context, job, verdict, f"{verdict} the step: {reason}.")
    begin(compiles=compiles)
    return DeviceChoices(kind=plan.kind, precision=precision, compiles=compiles)


def _say_once(context: WorkerContext, job: Job, topic: str, line: str) -> None:
    if (topic := f"{job.run.path} {topic}") not in context.warned:
        context.warned.add(topic)
        console.say(line)


def _earlier(job: Job, fit: Fit, device: NativeDevice) -> DeviceChoices | None:
    """This fit's own before another's. Work that records none was done eagerly."""
    kind, own = device.plan.kind, job.run.fit(fit)
    paths = [own.choices, *sorted(job.run.path.glob(f"*/{own.choices.name}"))]
    if recorded := [found for path in paths if (found := DeviceChoices.find(path))]:
        return next((found for found in recorded if found.kind == kind), None)
    if job.run.results() or any(job.run.path.glob("*/resume/*.pt")):
        return DeviceChoices(kind=kind, precision=device.usable_precision(None), compiles=False)
    return None


def _is_worth_compiling(
    context: WorkerContext, device: NativeDevice, job: Job, data: FoldData, begin: Callable[..., None]
) -> tuple[bool, str]:
    """A long run times the step both ways. The graphs of that trial are those that training then uses."""
    recipe = job.recipe
    fits = -(-len(job.sources) // job.loaders) if device.cores == 1 else len(job.sources)
    steps_an_epoch = fits * steps_per_epoch(len(data.train), recipe.train.batch_size)
    if (steps := steps_an_epoch * recipe.train.epochs) < _FEWEST_STEPS:
        return False, f"{steps:,} steps are too few to win the time back"
    if device.cores > 1:
        return False, "BatchNorm over several processes would cut it into many graphs"
    begin(compiles=False)
    eager, tensors = _timed(context, job, data)
    inputs = [schedule.input_at(recipe, epoch) for epoch in range(recipe.train.epochs)]
    total = eager * steps_an_epoch * sum(spec.nbytes for spec in inputs) / recipe.input.nbytes
    cost = (_COMPILE_SECONDS + _SECONDS_A_TENSOR * tensors) * len({spec.shape for spec in inputs})
    if total * _HOPED_SHARE[device.plan.kind] < cost:
        price, length = console.duration(cost), console.duration(total)
        return False, f"it takes about {price}, which {length} of steps would not win back"
    if lack := device.lacks_for_compiling():
        return False, f"this machine lacks {lack}"
    console.say(f"Seeing whether a compiled step is quicker, which takes about {console.duration(cost)}.")
    begin(compiles=True)
    try:
        compiled, _ = _timed(context, job, data)
    except Exception as error:  # The same step has just run eagerly.
        traceback.print_exc()
        return False, f"torch failed to compile it ({brief(error)})"
    return (
        eager > _LEAST_GAIN * compiled,
        f"it takes {1000 * compiled:,.0f} ms compiled and {1000 * eager:,.0f} ms eager",
    )


def _timed(context: WorkerContext, job: Job, data: FoldData) -> tuple[float, int]:
    """The seconds of the quickest of a few steps on black images, and how many tensors they train."""
    context.heartbeat.beat("timing a step", slow=True)
    state = TrainState(job.recipe.train, data, context.device, seed=0)
    spec, size = job.recipe.input, job.recipe.train.batch_size
    columns = Pipeline(job.recipe.augment, spec).effect_columns * context.device.is_accelerator
    effects = np.zeros((size, columns), np.float32) if columns else None
    batch = Batch(spec.blank(size), np.resize(data.train, size), np.ones(size, bool), effects)
    times: list[float] = []
    while len(times) < _TRIAL_STEPS and (len(times) < 4 or sum(times[1:]) < _TRIAL_SECONDS):
        started = time.perf_counter()
        state.train_step(batch, 0, rate=0.0, updates=0)
        context.device.wait()
        times.append(time.perf_counter() - started)
    tensors = len(list(state.network.parameters()))
    del state
    gc.collect()  # It is part of a cycle, and would keep the device's memory.
    return min(times), tensors
