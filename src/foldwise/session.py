"""The stages in order: data, folds, shards, train, predict, blend, bundle. Each builds what it needs."""

import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from foldwise.artifacts.blends import BlendRecord
from foldwise.artifacts.paths import Paths
from foldwise.artifacts.runs import Fit, FitResult, PredictionRecord, RunFolder, RunRecord
from foldwise.blending.blend import Blender, read_members
from foldwise.blending.members import Truth, is_predicted
from foldwise.config import Config, load_config
from foldwise.core import console, host
from foldwise.core.errors import InputError, OutOfTime, some
from foldwise.core.records import key_of
from foldwise.data.competition import Competition
from foldwise.data.folds import FoldTable
from foldwise.data.folds.store import FoldStore
from foldwise.data.folds.table import check_fold
from foldwise.data.shards import ShardSet
from foldwise.data.shards.store import ShardStore
from foldwise.data.tables import load_competition
from foldwise.device.plan import DevicePlan, announce, check_batch, choose, launched_ranks
from foldwise.inference.average import average_fits
from foldwise.inference.tta import Views
from foldwise.kaggle import mounts
from foldwise.kaggle.bundle import build_bundle, rerun_settings
from foldwise.kaggle.download import DataSource
from foldwise.kaggle.package import Package
from foldwise.metrics.metric import Metric
from foldwise.runtime.job import Job, deadline
from foldwise.runtime.pool import WorkerPool, Workers
from foldwise.targets import metric_for
from foldwise.training import lineage
from foldwise.training.claim import claim_run
from foldwise.training.schedule import wanted_fits, with_extra_seeds
from foldwise.training.split import in_parts


class Session(ExitStack):
    """The tables, folds, shards, workers and deadline of one command. Each is made on first use.

    Closing it ends the workers, so only what trains or predicts needs a `with`.
    """

    def __init__(self, config: Config, parent: "Session | None" = None) -> None:
        """With a `parent`, this is another run of the same command, on its workers and its clock."""
        super().__init__()
        self.config, self.paths = config, Paths(config.paths.data, config.paths.submissions)
        self.run = self.paths.run(config.name)
        self.source = DataSource(config.task, self.paths, config.kaggle.timeout_seconds)
        self._started: float = parent._started if parent else time.time()
        self._workers: Workers = parent._workers if parent else self.enter_context(Workers())

    @cached_property
    def root(self) -> str:
        return self.source.locate()

    @cached_property
    def competition(self) -> Competition:
        return load_competition(self.config.task, self.root, self.paths.cache, self.config.model.metadata)

    @cached_property
    def metric(self) -> Metric:
        return metric_for(self.competition.task)

    @cached_property
    def fold_store(self) -> FoldStore:
        config, runs = self.config, list(dict.fromkeys([self.run, *self.run.all_runs()]))
        return FoldStore(config.folds, config.task, self.root, self.shard_store, self.paths, runs)

    @cached_property
    def folds(self) -> FoldTable:
        if self.fold_store.is_new:
            self.fold_store.describe()
        return self.fold_store.table

    @cached_property
    def truth(self) -> Truth:
        ids, labels, rows = self.competition.ids, self.competition.labels, self.competition.train
        return Truth.of(ids[rows], labels[rows], self.folds.folds, self.folds.groups)

    @cached_property
    def shard_store(self) -> ShardStore:
        config, skip = self.config, self.config.task.on_missing == "skip"
        return ShardStore(self.competition, config.recipe.input, config.shards, self.paths, skip=skip)

    @cached_property
    def shards(self) -> ShardSet:
        return self.shard_store.ensure()

    def claim(self) -> RunRecord:
        """Take the run's folder for this config, or refuse if it holds another's work."""
        config, folds, task = self.config, self.folds, self.metric.task
        recipe = config.recipe_keys()
        record = RunRecord(
            key=key_of(recipe, self.competition.key, folds.key, lineage.parent_keys(self.run, config.train)),
            images=self.shard_store.format1_fingerprint() or "",
            recipe=recipe,
            config=config.model_dump(mode="json", exclude_unset=True),
            directory=str(Path.cwd()),
            task=task,
        )
        record = claim_run(self.run, record, config.train.resume_from, mounts.inputs())
        self.fold_store.copy_to(self.run)
        return record

    def train(self, fold: int | None) -> list[FitResult]:
        """Train one fold or all, but for the models that are finished."""
        self.claim()
        check_fold(fold, self.folds.count)
        device, fits = self.config.device, wanted_fits(self.config.train, self.folds.count, fold)
        results = {result.fit: result for result in self.run.results()}
        if device.fill_cores and device.mode == "folds":
            fits = with_extra_seeds(fits, list(results), lambda: choose(device).cores)
        # Under torchrun only the first machine has the results, so each rank must ask about every fit.
        if pending := [fit for fit in fits if fit not in results or launched_ranks() > 1]:
            results |= {result.fit: result for result in self._train(pending)}
        return [results[fit] for fit in fits]

    def predict(self, results: Sequence[FitResult]) -> PredictionRecord:
        """Predict the out-of-fold and test rows with these finished models, and average them."""
        options = self.config.predict
        key = key_of(RunRecord.load(self.run.record).key, options)
        if pending := [r.fit for r in results if not self.run.fit(r.fit).tta(key, "test").is_file()]:
            plan, views = choose(self.config.device), Views.of(options)
            if launched_ranks() > 1:  # The other ranks left when the training ended.
                plan = plan.one_core()
            pool = self.pool(plan, len(pending))
            job = self.job(plan, pool.processes)
            console.say(f"Predicting on {plan.label}. Views: {some(views.names, 8)}.")
            calls = [(fit, views, key) for fit in pending]
            work = partial(_map_job, pool, "foldwise.inference.fits:predict_fit", calls)
            in_parts(work, job, plan.cores if plan.mode == "data" else 1, trains=False)
        return average_fits(self.run, results, options, key, self.competition, self.metric)

    def blend(self, fold: int | None) -> BlendRecord:
        config, truth, files = self.config, self.truth, self.paths.blend(self.config.name)
        blender = Blender(config.ensemble, self.metric, files, self.competition, config.task, self.root)
        check_fold(fold, self.folds.count)
        members = read_members(config.ensemble, self.run, self.competition, partial(self._predict_run, fold))
        return blender.blend(truth, members, fold)

    def bundle(self) -> Package:
        config = self.config
        settings = rerun_settings(config.name, config.task, config.model.metadata, config.kaggle.rerun_hours)
        if not self.paths.blend(config.name).record.is_file():
            self.blend(None)
        return build_bundle(config.name, settings, self.paths)

    def job(self, plan: DevicePlan, loaders: int = 1) -> Job:
        """What a worker needs in order to train or predict. It packs the shards."""
        config, until = self.config, deadline(self.config.train.hours, plan, self._started)
        data = self.competition, self.folds, self.shards
        return Job(self.run, config.recipe, config.loader, *data, self.paths.cache, {}, until, loaders)

    def _train(self, fits: list[Fit]) -> list[FitResult]:
        config, competition, plan = self.config, self.competition, choose(self.config.device)
        pool = self.pool(plan, len(fits))
        sources = {f: lineage.sources_for(self.run, config.train, competition, self.folds, f) for f in fits}
        trial = config.recipe, competition, len(fits), self.paths.data
        precision, cores = _map(pool, "foldwise.training.preflight:preflight", [trial])[0]
        announce(plan, precision, cores)
        job = replace(self.job(plan, pool.processes), sources=sources)
        work = partial(_map_job, pool, "foldwise.training.trainer:train_fit", [(fit,) for fit in fits])
        return in_parts(work, job, cores, trains=True)

    def _predict_run(self, fold: int | None, run: RunFolder) -> None:
        """Another run predicts with what it has finished, by its own config, on this data and device."""
        if run == self.run:
            self.predict(self.train(fold))
        elif not is_predicted(run):
            if all(result.fit.fold is None for result in run.results()):
                raise InputError(f'The run "{run.name}" has no finished fold.', "Train it, or leave it out.")
            config, theirs = self.config, load_config(RunRecord.load(run.record).config)
            task = theirs.task.model_copy(update={"root": config.task.root})
            here = {"name": run.name, "task": task, "paths": config.paths, "device": config.device}
            other = Session(theirs.model_copy(update=here), parent=self)
            lineage.require_same_folds(run, other.competition, other.folds)
            other.predict(run.results())

    def pool(self, plan: DevicePlan, tasks: int) -> WorkerPool:
        if plan.mode == "data":
            check_batch(self.config.train.batch_size, plan.cores)
        return self._workers.pool(plan, self.config.device, self.run.log, tasks)


def _map_job(pool: WorkerPool, target: str, calls: Sequence[tuple[Any, ...]], job: Job) -> list[Any]:
    return _map(pool, target, [(job, *call) for call in calls])


def _map(pool: WorkerPool, target: str, calls: Sequence[tuple[Any, ...]]) -> list[Any]:
    try:
        return pool.map(target, calls)
    except OutOfTime as stop:
        remedy = "Run the same command again to go on."
        if host.on_kaggle():
            remedy = "To go on, add this version's output to the notebook as an input, and run it again."
        raise OutOfTime(stop.problem, remedy) from None
