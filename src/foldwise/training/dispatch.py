"""In the parent: one run's work, shared out among the workers. A batch that does not fit is split."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from foldwise.artifacts.runs import Fit, FitResult
from foldwise.core import console, host
from foldwise.core.errors import OutOfTime, some
from foldwise.device.plan import DevicePlan, announce
from foldwise.inference.stored import Request, RunModels
from foldwise.inference.tta import Views
from foldwise.runtime.job import Job
from foldwise.runtime.pool import WorkerPool
from foldwise.training.split import in_parts

Calls = Sequence[tuple[Any, ...]]


@dataclass(frozen=True)
class Dispatcher:
    plan: DevicePlan
    pool: WorkerPool

    def preflight(self, arguments: tuple[Any, ...]) -> int:
        """Returns how many cores turned out to share a batch."""
        precision, cores = self._map("foldwise.training.preflight:preflight", [arguments])[0]
        announce(self.plan, precision, cores)
        return cores

    def train(self, job: Job, fits: list[Fit], cores: int) -> list[FitResult]:
        if not (probe := job.recipe.model.probe):
            return self._in_parts("foldwise.training.trainer:train_fit", job, [(fit,) for fit in fits], cores)
        if self._shares_embeddings(job):
            self.embed(replace(job, sources={}), job.folds.split(None).train, Views.of(probe.as_tta))
        calls = [(fits[team :: self.pool.teams],) for team in range(self.pool.teams)]
        shares = self._in_parts("foldwise.training.probe:fit_probes", job, calls)
        return [result for share in shares for result in share]

    def predict(
        self, job: Job, models: RunModels, requests: list[Request], pending: dict[Fit, list[Request]]
    ) -> None:
        """`pending` are those of `requests` that are outdated."""
        views = Views.of(requests[-1].file.options)
        console.say(f"Predicting on {self.plan.label}. Views: {some(views.names, 8)}.")
        if self._shares_embeddings(job):
            rows = np.unique(np.concatenate([request.rows for request in requests]))
            self.embed(job, rows, views, models.models[0].folder.checkpoint)
        self._in_parts("foldwise.inference.fits:predict_fit", job, list(pending.items()))

    def embed(self, job: Job, rows: np.ndarray, views: Views, probe: Path | None = None) -> np.ndarray:
        shares = [np.arange(team, len(rows), self.pool.teams) for team in range(self.pool.teams)]
        calls = [(rows[share], views, probe) for share in shares]
        parts = self._in_parts("foldwise.inference.embeddings:embed_rows", job, calls)
        return np.concatenate(parts, 1)[:, np.argsort(np.concatenate(shares))]

    def _shares_embeddings(self, job: Job) -> bool:
        """Whether several teams would each embed the same rows, unless those are cached first."""
        return bool(job.recipe.model.probe) and self.pool.teams > 1 and not job.recipe.train.init_from

    def _in_parts(self, target: str, job: Job, calls: Calls, training_cores: int | None = None) -> list[Any]:
        def work(part: Job) -> list[Any]:
            return self._map(target, [(part, *call) for call in calls])

        return in_parts(work, job, training_cores or self.plan.sharing, trains=bool(training_cores))

    def _map(self, target: str, calls: Calls) -> list[Any]:
        try:
            return self.pool.map(target, calls)
        except OutOfTime as stop:
            remedy = "Run the same command again to go on."
            if host.on_kaggle():
                remedy = "To go on, add this version's output to the notebook as an input, and run it again."
            raise OutOfTime(stop.problem, remedy) from None
