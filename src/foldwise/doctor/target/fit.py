"""From a config to the compiler's answer, in words."""

import math
from pathlib import Path
from typing import Any

from foldwise.config.input import sides, size_text
from foldwise.config.recipe import Recipe
from foldwise.config.training import DeviceConfig, TrainConfig
from foldwise.core import console
from foldwise.data.competition import Competition
from foldwise.device.plan import check_batch, choose
from foldwise.doctor.results import Finding
from foldwise.doctor.target.compiler import GIB, Estimate, Tpu, estimate
from foldwise.runtime.pool import WorkerPool

_TIGHT = 0.9
"""Above this share of a chip, the batches in flight and the validation step may not find room."""
_IN_PIECES = Finding(
    "target-graph",
    "warn",
    "The step goes through the host, which cuts it into several graphs. The estimate is of the last one.",
    "Run the doctor with device.kind=xla-cpu, a small batch and no target: it names the place.",
)


def check_target(
    recipe: Recipe, device: DeviceConfig, competition: Competition, tpu: Tpu, cache: Path
) -> tuple[list[Finding], dict[str, Any]]:
    chips = 1 if device.mode == "folds" else tpu.chips
    check_batch(recipe.train.batch_size, chips)
    plan = choose(device.model_copy(update={"kind": "xla-cpu", "cores": chips, "mode": "data"}))
    console.say("Tracing the training step.")
    with WorkerPool(plan, device, cache / "doctor.log") as pool:
        hlo, donated, is_whole = pool.call("foldwise.doctor.target.export:export_step", recipe, competition)
    answer, cached = estimate(hlo, donated, tpu, chips, cache / "tpu-estimates")
    findings = [
        judge_memory(recipe.train, answer, tpu, chips),
        *([describe_work(answer)] if answer.fits else []),
    ]
    if not is_whole:
        findings.append(_IN_PIECES)
    about = {"name": tpu.name, "chips": chips, "memory_limit_bytes": tpu.memory_bytes, "cached": cached}
    return findings, about | answer.model_dump()


def judge_memory(train: TrainConfig, answer: Estimate, tpu: Tpu, chips: int) -> Finding:
    share = answer.memory_bytes / tpu.memory_bytes
    size = size_text(*sides(train.image_size))
    step = f"a batch of {train.batch_size} at {size} ({train.batch_size // chips} a chip)"
    used = f"an estimated {_gibibytes(answer.memory_bytes)} of a chip's {_gibibytes(tpu.memory_bytes)}"
    if not answer.fits:
        message = f"On a {tpu.name}, {step} does not fit: it needs {used}."
        return Finding("target-memory", "fail", message, _smaller(train, share, chips))
    if share > _TIGHT:
        message = f"On a {tpu.name}, {step} barely fits: {used}, without the batches in flight."
        return Finding("target-memory", "warn", message, _smaller(train, share, chips))
    return Finding("target-memory", "ok", f"On a {tpu.name}, {step} fits: {used}.")


def describe_work(answer: Estimate) -> Finding:
    between = ", ".join(f"{count} {name}" for name, count in sorted((answer.collectives or {}).items()))
    message = (
        f"A step is an estimated {answer.flops:.3g} FLOPs a chip. Collectives: "
        f"{between or 'none'}. It took {console.duration(answer.compile_seconds)} to compile here."
    )
    return Finding("target-work", "ok", message)


def _smaller(train: TrainConfig, share: float, chips: int) -> str:
    others = "lower train.image_size or take a smaller model"
    each = train.batch_size // chips
    if each == 1:
        return f"The batch cannot be smaller: {others}."
    # A step that is refused has already been squeezed, so its need falls more slowly than its batch.
    parts = 2 ** max(math.ceil(math.log2(share / _TIGHT)), 1)
    batch = max(each // parts, 1) * chips
    accumulate = round(train.accumulate * train.batch_size / batch)
    return f"Try train.batch_size={batch} train.accumulate={accumulate}, or {others}."


def _gibibytes(count: int) -> str:
    return f"{count / GIB:.2f} GiB" if count > GIB / 10 else f"{count / 2**20:.1f} MiB"
