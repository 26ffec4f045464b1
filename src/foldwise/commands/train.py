"""Train the folds that are not finished, building first whatever they need."""

import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from foldwise.artifacts.runs import Fit, FitResult, RunFolder, RunRecord
from foldwise.commands.folds import Prepared, prepare
from foldwise.commands.shards import ensure_shards
from foldwise.config import Config
from foldwise.core import console, host
from foldwise.core.errors import OutOfTime
from foldwise.data.competition import Competition
from foldwise.data.folds import FoldTable
from foldwise.data.folds.table import check_fold
from foldwise.device.hardware import stale_variables
from foldwise.device.plan import DevicePlan, check_batch, choose, launched_ranks
from foldwise.runtime import deadline as budget
from foldwise.runtime.job import Job
from foldwise.runtime.pool import WorkerPool
from foldwise.targets import metric_for
from foldwise.training.claim import claim_run
from foldwise.training.lineage import parent_keys, sources_for


@dataclass(frozen=True)
class Trained:
    competition: Competition
    folds: FoldTable
    record: RunRecord
    results: list[FitResult]
    started: float


def train(config: Config, fold: int | None = None) -> dict[str, Any]:
    run, results = RunFolder.of(config), ensure_trained(config, fold).results
    scored = [result for result in results if result.fit.fold is not None]
    metric = RunRecord.load(run.record).task.metric.name
    for result in scored:
        score = "undefined" if result.score is None else f"{result.score:.4f}"
        picked = " (the epoch was picked on these rows)" * (result.epoch_choice == "best")
        console.say(f"{result.fit}: {metric} {score}{picked}, in {run.fit(result.fit).path}")
    by_core = config.device.mode == "folds"
    return {
        "run": str(run.path),
        "cores": choose(config.device).cores if by_core else max(result.cores for result in results),
        "folds": [
            {
                **result.fit.model_dump(),
                **result.model_dump(include={"score", "compiles", "fallbacks"}),
                "oof": str(run.fit(result.fit).oof),
                "checkpoint": str(run.fit(result.fit).checkpoint),
            }
            for result in scored
        ],
    }


def ensure_trained(config: Config, fold: int | None, prepared: Prepared | None = None) -> Trained:
    started = time.time()
    competition, folds = prepared or prepare(config)
    metric_for(competition.task)
    record = claim_run(config, competition, folds, parent_keys(config))
    run, fits = RunFolder.of(config), _wanted_fits(config, folds, fold)
    results = {result.fit: result for result in run.results()}
    if config.device.fill_cores and config.device.mode == "folds":
        fits = _with_extra_seeds(config, fits, list(results))
    # Under torchrun only the first machine has the results, so each rank must ask about every fit.
    if pending := [fit for fit in fits if fit not in results or launched_ranks() > 1]:
        results |= {result.fit: result for result in _train(config, competition, folds, pending, started)}
    return Trained(competition, folds, record, [results[fit] for fit in fits], started)


def _train(
    config: Config, competition: Competition, folds: FoldTable, fits: list[Fit], started: float
) -> list[FitResult]:
    plan = choose(config.device)
    if plan.mode == "data":
        check_batch(config.train.batch_size, plan.cores)
    sources = {fit: sources_for(config, competition, folds, fit) for fit in fits}
    with (
        WorkerPool(plan, config.device, RunFolder.of(config).log, tasks=len(fits)) as pool,
        saying_how_to_go_on(),
    ):
        precision, cores = pool.call("foldwise.training.preflight:preflight", config, competition, len(fits))
        _announce(plan, precision, cores)
        shards = ensure_shards(config, competition)
        job = Job(
            config,
            competition,
            folds,
            shards,
            sources,
            budget.deadline(config, plan, started),
            pool.processes,
        )
        return pool.map("foldwise.training.trainer:train_fit", [(job, fit) for fit in fits])


@contextmanager
def saying_how_to_go_on() -> Iterator[None]:
    try:
        yield
    except OutOfTime as stop:
        remedy = "Run the same command again to go on."
        if host.on_kaggle():
            remedy = "To go on, add this version's output to the notebook as an input, and run it again."
        raise OutOfTime(stop.problem, remedy) from None


def _announce(plan: DevicePlan, precision: str, cores: int) -> None:
    how = f"{plan.label}, one fold a core" if plan.mode == "folds" else replace(plan, cores=cores).label
    console.say(f"Device: {how}, {precision} ({plan.reason}).")
    for name, reason in stale_variables().items() if plan.is_xla else ():
        console.say(f"Ignoring {name}: {reason}.")


def _wanted_fits(config: Config, folds: FoldTable, fold: int | None) -> list[Fit]:
    check_fold(fold, folds.count)
    chosen = [fold] if fold is not None else [*range(folds.count), *[None] * config.train.refit]
    return [Fit(fold=each, seed=seed) for seed in dict.fromkeys(config.train.seeds) for each in chosen]


def _with_extra_seeds(config: Config, fits: list[Fit], finished: list[Fit]) -> list[Fit]:
    """Add the extra seeds that are done and, while there is training to do, enough to fill its last round."""
    chosen = list(dict.fromkeys(fit.fold for fit in fits))
    wanted = fits + [fit for fit in finished if fit.fold in chosen and fit not in fits]
    if set(fits) <= set(finished):
        return wanted
    extras = (Fit(fold=f, seed=s) for s in itertools.count(max(config.train.seeds) + 1) for f in chosen)
    spare = -len(fits) % choose(config.device).cores
    return list(dict.fromkeys([*wanted, *itertools.islice(extras, spare)]))
