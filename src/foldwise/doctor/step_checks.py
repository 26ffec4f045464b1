"""What the watched steps say: fallbacks, transfers and recompiles, each with its place."""

import math
from collections import defaultdict

from foldwise.core.errors import some
from foldwise.doctor.results import Finding, Place, Steps

_MOST_PLACES = 3
_CURES = {
    "nonzero": "Multiply by the mask, or use torch.where, instead of indexing with it.",
    "masked_select": "Multiply by the mask, or use torch.where, instead of selecting with it.",
    "unique": "Work it out beforehand from the labels, or compare with a fixed range of values.",
    "median": "Sort and take the middle, or use the mean.",
    "bincount": "Sum a one-hot encoding instead.",
    "grid_sampler": "Move the geometry to augment.transforms.",
    "bicubic": 'Interpolate with mode="bilinear".',
    "adaptive": "Pool to a size that divides the input's, such as 1.",
    "dirichlet": "Draw from Beta with numpy, or use train.mixup.",
}
_ANY_CURE = "Write it with other operations, or choose a model, loss or optimizer that does without it."


def check_steps(steps: Steps) -> list[Finding]:
    if not steps.is_compiled:
        return [check_loss(steps)]
    return [check_loss(steps), *check_fallbacks(steps), check_transfers(steps), check_recompiles(steps)]


def check_loss(steps: Steps) -> Finding:
    count = len(steps.warm_up + steps.steady)
    if not math.isfinite(steps.loss):
        return Finding(
            "step",
            "fail",
            f"The loss is {steps.loss} within {count} steps.",
            "Check a plug-in's arithmetic, lower train.lr, or use device.precision=fp32.",
        )
    aside = "" if steps.is_compiled else " For the checks of a TPU's step, use device.kind=xla-cpu."
    return Finding("step", "ok", f"{count} training steps ran, with a mean loss of {steps.loss:.3f}.{aside}")


def check_fallbacks(steps: Steps) -> list[Finding]:
    places: dict[str, dict[Place, None]] = defaultdict(dict)
    for trace in (*steps.warm_up, *steps.steady, steps.validation):
        for operation, place in trace.fallbacks:
            places[operation][place] = None
    findings = [
        Finding(
            "fallbacks",
            "warn",
            f"{operation} falls back to the CPU while every core waits. "
            f"It comes from {some(found, _MOST_PLACES)}.",
            next((cure for word, cure in _CURES.items() if word in operation), _ANY_CURE),
        )
        for operation, found in places.items()
    ]
    return findings or [Finding("fallbacks", "ok", "Every operation of the step runs on the device.")]


def check_transfers(steps: Steps) -> Finding:
    # A read in the very first step alone, to set something up, costs nothing later.
    later = [*steps.warm_up[1:], *steps.steady]
    if not (places := dict.fromkeys(place for trace in later for place in trace.transfers)):
        return Finding("transfers", "ok", "The step asks for no value on the host.")
    count = sum(trace.transfers.total() for trace in later)
    return Finding(
        "transfers",
        "warn",
        f"{len(later)} steps made {count} transfers to the host, and waited for each. "
        f"They come from {some(places, _MOST_PLACES)}.",
        "Keep values as tensors: no .item(), .cpu(), print or `if` on one inside the step. "
        "torch.where replaces the `if`.",
    )


def check_recompiles(steps: Steps) -> Finding:
    early, late = (sum(trace.compiles for trace in traces) for traces in (steps.warm_up, steps.steady))
    if not late:
        times = "once" if early == 1 else f"{early} times"
        return Finding("recompiles", "ok", f"The step compiled {times} at the start, and not again.")
    change, remedy = _what_changed(steps)
    message = f"The step recompiled {late} times in {len(steps.steady)} steps after its warm-up: {change}."
    return Finding("recompiles", "warn", message, remedy)


def _what_changed(steps: Steps) -> tuple[str, str]:
    traces, start = steps.warm_up + steps.steady, len(steps.warm_up)
    stride = start // 2  # With accumulation, a step is like the one of the update before.
    number = next(n for n in range(start, len(traces)) if traces[n].compiles)
    pairs = list(zip(traces[number - stride].calls, traces[number].calls, strict=False))
    for old, new in pairs:
        if old.place != new.place:
            return (
                f"one step called {old.place} where the next called {new.place}",
                "Take the same path in every step. Compute both branches, and choose with torch.where.",
            )
        if old.shapes != new.shapes:
            return (
                f"the shape from {new.place} changed from {some(old.shapes)} to {some(new.shapes)}",
                "Keep every shape fixed: pad to the largest, and multiply by a mask instead of slicing.",
            )
    as_tensor = "Keep a number that changes in a tensor, such as a buffer."
    for old, new in pairs:
        if old.constants != new.constants:
            change = f"the arguments of {new.place} changed from ({old.constants}) to ({new.constants})"
            return change, f"{as_tensor} Build a mask from it instead of slicing."
    return "no shape changed, so a Python number that changes is part of the graph", as_tensor
