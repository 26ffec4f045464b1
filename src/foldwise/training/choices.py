"""What `auto` means for a run on a CPU or a GPU: chosen once, said aloud, and kept until the run ends."""

import gc
import math
import time
import traceback

import numpy as np

from foldwise.artifacts.runs import DeviceChoices, Fit
from foldwise.core import console
from foldwise.core.errors import InputError, brief
from foldwise.data.augment import Pipeline
from foldwise.data.batch import Batch, steps_per_epoch
from foldwise.device.native import NativeDevice
from foldwise.device.shortcuts import takes_shortcuts
from foldwise.runtime.context import WorkerContext
from foldwise.runtime.job import Job
from foldwise.training import schedule
from foldwise.training.fold_data import FoldData
from foldwise.training.state import TrainState

_FEWEST_STEPS = 1000
"""A shorter run is not even timed."""
_MODEST_GAIN = {"cpu": 0.05, "cuda": 0.2}
_COMPILE_SECONDS, _SECONDS_A_TENSOR = 30.0, {"cpu": 2.0, "cuda": 1.0}
"""What compiling may save of a step, and costs for each image size. They only decide whether to try it."""
_LEAST_GAIN = 1.03
_SHORTEST_IN_BF16, _LEAST_GAIN_OF_BF16 = 300.0, 1.2
"""A CPU gives up the digits of fp32 only in a run of so many seconds, and only for a clear gain."""
_TRIAL_STEPS, _TRIAL_SECONDS = 8, 3.0


def settle_choices(context: WorkerContext, job: Job, fit: Fit, data: FoldData) -> DeviceChoices | None:
    """Set the device up for this fit. None on a TPU, whose `auto` is always the same."""
    device = context.device
    device.reset_counters()
    if not isinstance(device, NativeDevice):
        return None
    plan, earlier = device.plan, device.peers.broadcast(_earlier(job, fit, device))
    trials = _Trials(context, device, job, data)
    precision = device.usable_precision(earlier.precision if earlier else None)
    if precision != device.usable_precision(None):
        _say_once(context, job, "precision", f"Going on in {precision}, as earlier in this run.")
    shortcuts = takes_shortcuts(plan, job.recipe) and (not earlier or earlier.shortcuts)
    eager = DeviceChoices(kind=plan.kind, precision=precision, compiles=False, shortcuts=shortcuts)
    if plan.precision == "auto" and not earlier and device.is_cpu_with_bf16:
        eager = trials.quicker_precision(eager)

    compiles, reason = plan.compile is True, "device.compile is true"
    if plan.compile == "auto":
        compiles, reason = (
            (earlier.compiles, "as earlier in this run") if earlier else trials.compiling(eager)
        )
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
    return trials.begin(_compiled(eager) if compiles else eager)


def _compiled(eager: DeviceChoices) -> DeviceChoices:
    return eager.model_copy(update={"compiles": True, "shortcuts": False})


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


class _Trials:
    """A long run times its step in more than one way. A trial's graphs are those that training then uses."""

    def __init__(self, context: WorkerContext, device: NativeDevice, job: Job, data: FoldData) -> None:
        self._context, self._device, self._job, self._data = context, device, job, data
        recipe = job.recipe
        fits = -(-len(job.sources) // job.loaders) if device.cores == 1 else len(job.sources)
        steps_an_epoch = fits * steps_per_epoch(len(data.train), recipe.train.batch_size)
        inputs = [schedule.input_at(recipe, epoch) for epoch in range(recipe.train.epochs)]
        self._steps, self._sizes = steps_an_epoch * len(inputs), len({spec.shape for spec in inputs})
        self._full_steps = steps_an_epoch * sum(spec.nbytes for spec in inputs) / recipe.input.nbytes
        self._times: dict[DeviceChoices, tuple[float, int]] = {}

    def begin(self, choices: DeviceChoices) -> DeviceChoices:
        self._device.begin(
            self._job.run.path, choices.precision, compiles=choices.compiles, shortcuts=choices.shortcuts
        )
        return choices

    def quicker_precision(self, in_fp32: DeviceChoices) -> DeviceChoices:
        if self._steps < _FEWEST_STEPS or self._device.cores > 1:
            return in_fp32
        exact, _ = self._time(in_fp32)
        if self._forecast(exact) < _SHORTEST_IN_BF16:
            return in_fp32
        in_bf16 = in_fp32.model_copy(update={"precision": "bf16"})
        try:
            rounded, _ = self._time(in_bf16)
        except Exception:  # The same step has just run in fp32.
            traceback.print_exc()
            return in_fp32
        chosen = in_bf16 if exact > _LEAST_GAIN_OF_BF16 * rounded else in_fp32
        times = f"a step takes {1000 * rounded:,.0f} ms in bf16 and {1000 * exact:,.0f} ms in fp32"
        _say_once(self._context, self._job, "precision", f"Training in {chosen.precision}: {times}.")
        return chosen

    def compiling(self, choices: DeviceChoices) -> tuple[bool, str]:
        """Whether it is worth it, and why."""
        if self._steps < _FEWEST_STEPS:
            return False, f"{self._steps:,} steps are too few to win the time back"
        if self._device.cores > 1:
            return False, "BatchNorm over several processes would cut it into many graphs"
        eager, tensors = self._time(choices)
        cost = (_COMPILE_SECONDS + _SECONDS_A_TENSOR[choices.kind] * tensors) * self._sizes
        price, gain, total = console.duration(cost), _MODEST_GAIN[choices.kind], self._forecast(eager)
        if total * gain < cost:
            length = console.duration(total)
            return False, f"it takes about {price}, which a gain of {gain:.0%} on {length} would not win back"
        if lack := self._device.lacks_for_compiling():
            return False, f"this machine lacks {lack}"
        console.say(f"Seeing whether a compiled step is quicker, which takes about {price}.")
        try:
            compiled, _ = self._time(_compiled(choices))
        except Exception as error:  # The same step has just run eagerly.
            traceback.print_exc()
            return False, f"torch failed to compile it ({brief(error)})"
        return (
            eager > _LEAST_GAIN * compiled,
            f"it takes {1000 * compiled:,.0f} ms compiled and {1000 * eager:,.0f} ms eager",
        )

    def _forecast(self, step_seconds: float) -> float:
        """Of this command's steps. The one that goes on after a time limit compiles anew."""
        deadline = self._job.deadline or math.inf
        return max(min(step_seconds * self._full_steps, deadline - time.time()), 0)

    def _time(self, choices: DeviceChoices) -> tuple[float, int]:
        if choices not in self._times:
            self.begin(choices)
            self._times[choices] = _timed(self._context, self._job, self._data)
        return self._times[choices]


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
