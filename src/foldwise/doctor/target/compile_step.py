"""Compile one graph for a TPU that is not there. This script runs in the compiler's own environment.

It takes a folder that holds request.json and step.hlo, and writes answer.json there. It uses jax's
private interfaces, which is why that environment's versions are pinned.
"""

import json
import os
import re
import sys
import threading
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from jax._src import compiler
from jax._src.interpreters import mlir
from jax._src.lib import _jax
from jax._src.lib.mlir import ir
from jax.experimental import topologies

_COLLECTIVE = re.compile(
    r" (all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute)(?:-start)?\("
)
_TOO_LARGE = re.compile(r"Used ([\d.]+)([KMGT]) of [\d.]+G hbm")
_ONE_TOO_LARGE = re.compile(r"Allocation \(size=(\d+)\) would exceed memory")


def answer(hlo: bytes, topology: str, chips: int, donated: list[int]) -> dict[str, Any]:
    devices = topologies.get_topology_desc(topology, "tpu").devices[:chips]
    options = compiler.get_compile_options(1, chips, device_assignment=np.array([[d.id for d in devices]]))
    options.executable_build_options.use_spmd_partitioning = chips > 1
    try:
        step = devices[0].client.compile(_module(hlo, donated), _jax.DeviceList(tuple(devices)), options, [])
    except _jax.XlaRuntimeError as error:
        if used := _TOO_LARGE.search(str(error)):
            return {"fits": False, "memory_bytes": int(float(used[1]) * 1024 ** " KMGT".index(used[2]))}
        if size := _ONE_TOO_LARGE.search(str(error)):
            return {"fits": False, "memory_bytes": int(size[1])}
        raise
    memory = step.get_compiled_memory_stats()
    held = memory.argument_size_in_bytes + memory.output_size_in_bytes - memory.alias_size_in_bytes
    return {
        "fits": True,
        "memory_bytes": held + memory.temp_size_in_bytes + memory.generated_code_size_in_bytes,
        "temporary_bytes": memory.temp_size_in_bytes,
        "flops": step.cost_analysis()["flops"],
        "collectives": Counter(_COLLECTIVE.findall(step.hlo_modules()[0].to_string())),
    }


def _module(hlo: bytes, donated: list[int]) -> bytes:
    """The graph as MLIR. Without the donors, the weights and the optimizer's state would count twice."""
    with mlir.make_ir_context():
        module = ir.Module.parse(_jax.mlir.xla_computation_to_mlir_module(_jax.XlaComputation(hlo)))
        main = ir.SymbolTable(module.operation)["main"]
        given = main.arg_attrs if "arg_attrs" in main.attributes else [()] * len(main.arguments)
        attributes = [{each.name: each.attr for each in argument} for argument in given]
        for slot in donated:
            attributes[slot]["jax.buffer_donor"] = ir.BoolAttr.get(True)
        main.arg_attrs = ir.ArrayAttr.get([ir.DictAttr.get(each) for each in attributes])
        return mlir.module_to_bytecode(module)


def _end_with_parent() -> None:
    os.read(0, 1)  # The parent never writes: this returns when its end of the pipe closes.
    os._exit(1)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    folder = Path(sys.argv[1])
    request = json.loads((folder / "request.json").read_text())
    (folder / "answer.json").write_text(json.dumps(answer((folder / "step.hlo").read_bytes(), **request)))
