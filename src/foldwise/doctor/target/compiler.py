"""Ask the TPU compiler about a graph, and keep its answers."""

import hashlib
import json
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from foldwise.core import console, host
from foldwise.core.errors import FoldwiseError, InputError, suggest
from foldwise.core.files import locked
from foldwise.core.records import Record, key_of
from foldwise.doctor.target import environment

GIB = 2**30


class Tpu(NamedTuple):
    name: str
    chips: int
    topology: str
    accelerator: str
    memory_bytes: int
    """What the compiler lets a step use of one chip."""


_TPUS = (
    Tpu("v5e-1", 1, "v5e:2x2", "v5litepod-4", int(15.75 * GIB)),
    Tpu("v5e-4", 4, "v5e:2x2", "v5litepod-4", int(15.75 * GIB)),
    Tpu("v5e-8", 8, "v5e:2x4", "v5litepod-8", int(15.75 * GIB)),
)


class Estimate(Record):
    """For one chip and one step. A step that does not fit has only `memory_bytes`."""

    fits: bool
    memory_bytes: int
    temporary_bytes: int | None = None
    flops: float | None = None
    collectives: dict[str, int] | None = None
    compile_seconds: float


def tpu_named(name: str) -> Tpu:
    known = {tpu.name: tpu for tpu in _TPUS}
    if name.lower() not in known:
        raise InputError(f'--target: "{name}" is not one of {", ".join(known)}.', suggest(name, known))
    return known[name.lower()]


def estimate(hlo: bytes, donated: list[int], tpu: Tpu, chips: int, cache: Path) -> tuple[Estimate, bool]:
    """The answer for `chips` of `tpu`'s chips, and whether it came from `cache`."""
    request = {"topology": tpu.topology, "chips": chips, "donated": donated}
    flags = os.environ.get("LIBTPU_INIT_ARGS", "")
    path = cache / f"{key_of(hashlib.sha256(hlo).hexdigest(), request, environment.PINS, flags)}.json"
    if known := Estimate.find(path):
        return known, True
    environment.build()
    with locked(environment.home()):  # libtpu allows one process at a time.
        if known := Estimate.find(path):
            return known, True
        console.say(f"Compiling the step for a TPU {tpu.name}. A large model takes many minutes, once.")
        started = time.monotonic()
        answer = Estimate(**_compile(hlo, request, tpu), compile_seconds=time.monotonic() - started)
        answer.save(path)
    return answer, False


def _compile(hlo: bytes, request: dict[str, Any], tpu: Tpu) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name, Path(name, "log").open("wb") as log:
        Path(name, "step.hlo").write_bytes(hlo)
        Path(name, "request.json").write_text(json.dumps(request))
        script = Path(__file__).with_name("compile_step.py")
        command = [*host.without_network(), str(environment.python()), "-I", str(script), name]
        with subprocess.Popen(
            command, env=_variables(tpu), stdin=subprocess.PIPE, stdout=log, stderr=log
        ) as compiler:
            code = compiler.wait()
        if code:
            raise _failure(code, Path(name, "log").read_text(errors="replace"))
        return json.loads(Path(name, "answer.json").read_text())


def _variables(tpu: Tpu) -> dict[str, str]:
    theirs = ("XLA_", "TPU_", "JAX_", "PJRT_", "CLOUD_TPU_")
    return {name: value for name, value in os.environ.items() if not name.startswith(theirs)} | {
        "TPU_SKIP_MDS_QUERY": "1",  # Otherwise libtpu asks a cloud metadata address which TPU this is.
        "TPU_ACCELERATOR_TYPE": tpu.accelerator,
        "TPU_WORKER_HOSTNAMES": "localhost",
        "TPU_LOG_DIR": "disabled",
        "JAX_PLATFORMS": "cpu",
    }


def _failure(code: int, log: str) -> FoldwiseError:
    if code == -signal.SIGKILL:
        return FoldwiseError(
            "The TPU compiler was killed (SIGKILL), as happens when the host is out of memory.",
            "Close other programs, or use a machine with more memory.",
        )
    last = "\n".join(line[:300] for line in log.strip().splitlines()[-6:])
    return FoldwiseError(
        f"{last}\nThe TPU compiler failed on this step.",
        f"If the lines above name an operation, replace it. Otherwise delete {environment.home()} and retry.",
    )
