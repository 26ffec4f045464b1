"""Which device a run gets, and why. What was asked for and is not there is an error, never a fall back."""

import os
from dataclasses import dataclass, replace

from foldwise.config.training import DeviceConfig
from foldwise.core import console, host
from foldwise.core.errors import InputError
from foldwise.device import hardware

_NAMES = {"tpu": "TPU", "cuda": "CUDA", "cpu": "CPU", "xla-cpu": "XLA on CPU"}


@dataclass(frozen=True)
class DevicePlan:
    kind: str
    cores: int
    precision: str
    reason: str
    mode: str = "data"
    replay: bool = True
    exact: bool = True
    """False where the runtime may find more cores than this machine shows, as on a TPU pod."""
    torch_tpu: bool = False
    """Whether TorchTPU drives the TPU, with a process a chip, in place of torch_xla."""
    compile: str | bool = "auto"
    cuda: tuple[str, ...] = ()

    @property
    def is_xla(self) -> bool:
        return self.kind in ("tpu", "xla-cpu") and not self.torch_tpu

    @property
    def label(self) -> str:
        name = "TPU through TorchTPU" if self.torch_tpu else _NAMES[self.kind]
        return f"{name}, {self.cores} core{'s' * (self.cores > 1)}"

    @property
    def sharing(self) -> int:
        """How many cores share one batch."""
        return self.cores if self.mode == "data" else 1

    def one_core(self) -> "DevicePlan":
        # A chip of a TPU v2 or v3 holds two cores.
        return replace(self, cores=1, mode="data", exact=self.kind != "tpu")

    def alone(self) -> "DevicePlan":
        """As much of the device as a single process can drive."""
        return replace(self, mode="data") if self.is_xla else self.one_core()


def launched_ranks() -> int:
    """How many processes torchrun started, or 1 without it."""
    return int(os.environ.get("WORLD_SIZE", 1)) if "RANK" in os.environ else 1


def is_follower() -> bool:
    """Whether torchrun started this process, and another one does the talking and the writing."""
    return launched_ranks() > 1 and os.environ["RANK"] != "0"


def choose(config: DeviceConfig) -> DevicePlan:
    kind, reason = _detect() if config.kind == "auto" else (config.kind, f"device.kind is {config.kind}")
    torch_tpu = kind == "tpu" and hardware.uses_torch_tpu()
    cores = _cores(config, kind, spmd=kind == "tpu" and not torch_tpu and config.mode == "data")
    plan = DevicePlan(kind, cores, config.precision, reason, config.mode, config.replay, torch_tpu=torch_tpu)
    if plan.is_xla:
        _require_xla(kind)
    if config.precision == "fp16" and kind != "cuda":
        raise InputError(
            f"device.precision: fp16 needs CUDA, and the device is {kind}.", "Use bf16, fp32 or auto."
        )
    if launched_ranks() > 1 and (kind not in ("cuda", "cpu") or config.mode == "folds"):
        raise InputError(
            "torchrun drives only GPUs and CPUs, with device.mode=data.",
            "Run the command without torchrun: it uses every core by itself.",
        )
    plan = replace(plan, compile=config.compile, cuda=config.cuda if kind == "cuda" else ())
    return replace(plan, exact=kind != "tpu" or config.cores != "auto")


def announce(plan: DevicePlan, precision: str, cores: int) -> None:
    """`precision` and `cores` are what the device turned out to have."""
    how = f"{plan.label}, one fold a core" if plan.mode == "folds" else replace(plan, cores=cores).label
    console.say(f"Device: {how}, {precision} ({plan.reason}).")
    for name, reason in hardware.stale_variables().items() if plan.is_xla else ():
        console.say(f"Ignoring {name}: {reason}.")


def check_batch(batch_size: int, cores: int) -> None:
    if batch_size % cores:
        below = batch_size // cores * cores
        nearest = " or ".join(str(size) for size in (below, below + cores) if size)
        raise InputError(
            f"train.batch_size: {batch_size} rows cannot be shared equally among {cores} cores.",
            f"Use {nearest}.",
        )


def environment(plan: DevicePlan, *, core: int | None = None, sharing: int = 1) -> dict[str, str]:
    """A child's environment. `core` confines it to that core; `sharing` children divide the CPUs."""
    stale = hardware.stale_variables()
    variables = {name: value for name, value in os.environ.items() if name not in stale}
    variables["NO_ALBUMENTATIONS_UPDATE"] = "1"
    variables.setdefault("OMP_NUM_THREADS", str(max(1, host.usable_cpus() // sharing)))
    # By default a waiting thread spins for milliseconds, on the CPU that a loader worker needs.
    variables.setdefault("GOMP_SPINCOUNT", "3000")
    if plan.kind == "cpu":
        # Or glibc gives the largest activations back to the kernel, and faults them in again at every step.
        variables = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30)} | variables
    elif plan.kind == "xla-cpu":
        variables |= {"PJRT_DEVICE": "CPU", "CPU_NUM_DEVICES": str(plan.cores)}
    elif plan.kind == "tpu":
        variables["PJRT_DEVICE"] = "TPU"
        if core is not None or plan.cores == 1:
            variables |= _one_chip(core or 0)
        elif plan.torch_tpu:
            variables |= hardware.torch_tpu_launch_variables(plan.cores, variables)
    elif plan.kind == "cuda" and core is not None:
        visible = os.environ.get("CUDA_VISIBLE_DEVICES")
        variables["CUDA_VISIBLE_DEVICES"] = visible.split(",")[core] if visible else str(core)
    return variables


def _one_chip(chip: int) -> dict[str, str]:
    """Make one chip a TPU of its own, so that a process that dies takes no other with it."""
    port = 8476 + chip
    return {
        "TPU_VISIBLE_CHIPS": str(chip),
        "TPU_CHIPS_PER_PROCESS_BOUNDS": "1,1,1",
        "TPU_PROCESS_BOUNDS": "1,1,1",
        "TPU_PROCESS_PORT": str(port),
        "TPU_PROCESS_ADDRESSES": f"localhost:{port}",
        "CLOUD_TPU_TASK_ID": "0",
    }


def _detect() -> tuple[str, str]:
    if chips := hardware.tpu_chips():
        return "tpu", f"found {chips} TPU chip{'s' * (chips > 1)}"
    if count := hardware.gpus():
        return "cuda", f"found no TPU, and {count} GPU{'s' * (count > 1)}"
    return "cpu", "found no TPU and no GPU"


def _cores(config: DeviceConfig, kind: str, *, spmd: bool) -> int:
    """With `spmd`, one process takes either one chip or all of them."""
    if kind == "xla-cpu":
        return 8 if config.cores == "auto" else config.cores
    present = (
        hardware.tpu_chips() if kind == "tpu" else hardware.gpus() if kind == "cuda" else host.usable_cpus()
    )
    if not present:
        raise InputError(
            f"device.kind is {kind}, but this machine has no {'TPU' if kind == 'tpu' else 'usable GPU'}.",
            "On Kaggle, pick the accelerator in the notebook's settings. Elsewhere use device.kind=auto, "
            "or device.kind=xla-cpu to try the TPU's code path on the CPU.",
        )
    if launched_ranks() > 1:
        present = launched_ranks()
    elif kind == "cpu" and (config.kind == "auto" or (config.cores, config.mode) == ("auto", "data")):
        present = 1  # Several CPU processes are a choice, not what someone who asks for cores hopes for.
    if config.cores == "auto":
        return present
    if spmd and config.cores > present:
        return config.cores  # A pod, or two cores a chip: the runtime will tell.
    whole_only = launched_ranks() > 1 or (spmd and config.cores > 1)
    if config.cores > present or (whole_only and config.cores != present):
        raise InputError(
            f"device.cores is {config.cores}, but the device ({_NAMES[kind]}) has {present}.",
            "Use device.cores=auto, check that the accelerator is attached, "
            "or use device.kind=xla-cpu to try several cores on the CPU.",
        )
    return config.cores


def _require_xla(kind: str) -> None:
    extra = "tpu" if kind == "tpu" else "xla"
    install = f"On Linux x86-64, run `make setup` or `pip install '.[{extra}]'` in the checkout."
    if not hardware.version("torch_xla"):
        if kind == "tpu":
            install += " For TorchTPU in its place, on Python 3.12 or later: `pip install '.[torch-tpu]'`."
        raise InputError(f"The device is {kind}, but torch_xla is not installed.", install)
    if mismatch := hardware.xla_mismatch():
        raise InputError(f"{mismatch}.", f"In a notebook, restart and do not reinstall torch. {install}")
