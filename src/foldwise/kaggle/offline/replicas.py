"""A copy of every model on each GPU. The rows of a chunk are split between them."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from foldwise.config.training import DeviceConfig
from foldwise.core import top_k
from foldwise.core.top_k import Values
from foldwise.data.loader import Loader
from foldwise.device.native import NativeDevice
from foldwise.device.plan import DevicePlan, choose
from foldwise.inference.files import DecodedFiles
from foldwise.inference.pacing import Effort
from foldwise.inference.predict import EvalStep, predict

BATCH = 32


@dataclass
class _Replica:
    thread: ThreadPoolExecutor
    """Its own, because the current GPU and autocast belong to a thread."""
    models: dict[str, list[EvalStep]]
    loaders: dict[str, Loader] = field(default_factory=dict)


class Replicas(ExitStack):
    def __init__(self, checkpoints: Mapping[str, Sequence[Path]]) -> None:
        """`checkpoints` are by member."""
        super().__init__()
        self.plan = all_cores()
        self._replicas = [self._load(checkpoints, core) for core in range(self.plan.cores)]
        first = next(iter(self._replicas[0].models.values()))[0]
        self.label = f"{self.plan.label}, {first.device.precision}"
        self.specs = {name: models[0].spec.input for name, models in self._replicas[0].models.items()}
        self._share = min(spec.rows_at_once(BATCH) for spec in self.specs.values())
        self.chunk = self._share * self.plan.cores

    def read_from(self, files: DecodedFiles) -> None:
        for replica in self._replicas:
            replica.loaders = {name: files.loader(spec, BATCH) for name, spec in self.specs.items()}

    def predict(self, name: str, effort: Effort, rows: range, columns: pd.DataFrame, kept: int = 0) -> Values:
        """One member's predictions for at most `chunk` rows."""
        shares = np.split(np.array(rows), range(self._share, len(rows), self._share))
        jobs = [
            each.thread.submit(
                predict,
                each.models[name][: effort.models],
                each.loaders[name],
                share,
                effort.views,
                columns,
                kept=kept,
            )
            for each, share in zip(self._replicas, shares, strict=False)
        ]
        wait(jobs)  # Even after one has failed, the others still read this chunk.
        return top_k.stacked([job.result() for job in jobs])

    def peak_memory(self) -> int | None:
        """On the fullest GPU."""
        if self.plan.kind != "cuda":
            return None
        return max(map(torch.cuda.max_memory_reserved, range(self.plan.cores)))

    def _load(self, checkpoints: Mapping[str, Sequence[Path]], core: int) -> _Replica:
        def load() -> dict[str, list[EvalStep]]:
            device = NativeDevice(replace(self.plan, cores=1), gpu=core)
            return {
                name: [EvalStep.load(path, device) for path in paths] for name, paths in checkpoints.items()
            }

        thread = self.enter_context(ThreadPoolExecutor(1))
        return _Replica(thread, thread.submit(load).result())


def all_cores() -> DevicePlan:
    """The rerun has no TPU, and XLA must not start in a notebook's own process."""
    plan = choose(DeviceConfig(kind="cuda" if torch.cuda.is_available() else "cpu", cores=1))
    return replace(plan, cores=max(1, torch.cuda.device_count()))
