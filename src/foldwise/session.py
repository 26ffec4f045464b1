"""The stages in order: data, folds, shards, train, predict, blend, bundle. Each builds what it needs."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from foldwise.artifacts.blends import BlendRecord
from foldwise.artifacts.origin import Rows
from foldwise.artifacts.paths import Paths
from foldwise.artifacts.runs import Fit, FitResult, PredictionRecord, RunFolder, RunRecord
from foldwise.blending.blend import Accept, Blender, read_members
from foldwise.blending.freshness import (
    Parts,
    column_parts,
    image_parts,
    member_parts,
    require_fresh,
    table_parts,
)
from foldwise.blending.members import Truth
from foldwise.blending.stacking.columns import stack_columns
from foldwise.config import Config
from foldwise.core import console
from foldwise.core.errors import InputError, OutOfTime
from foldwise.core.records import key_of
from foldwise.data.batch import Crop
from foldwise.data.competition import Competition
from foldwise.data.folds import FoldTable
from foldwise.data.folds.store import FoldStore
from foldwise.data.folds.table import check_fold
from foldwise.data.rows import rows_of
from foldwise.data.shards import ShardSet
from foldwise.data.shards.store import ShardStore
from foldwise.data.tables import load_competition
from foldwise.device.plan import DevicePlan, check_batch, choose, launched_ranks
from foldwise.inference.average import average_fits, say_score, score_of
from foldwise.inference.stored import Request, RunModels, StoredOof, outdated
from foldwise.inference.tta import Views
from foldwise.kaggle import libraries, mounts
from foldwise.kaggle.bundle import build_bundle, rerun_settings
from foldwise.kaggle.download import DataSource
from foldwise.kaggle.package import Package
from foldwise.metrics.metric import Metric
from foldwise.runtime.job import Job, deadline
from foldwise.runtime.pool import WorkerPool, Workers
from foldwise.saved.beside import OtherRuns, has_same_rows
from foldwise.targets import metric_for, target_for
from foldwise.training.claim import Claim, open_models
from foldwise.training.dispatch import Dispatcher
from foldwise.training.earlier_output import earlier_copies
from foldwise.training.lineage import Lineage
from foldwise.training.provenance import Provenance
from foldwise.training.schedule import wanted_fits, with_extra_seeds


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
        self.stop_at: float | None = parent.stop_at if parent else None
        """When its workers save and stop, as a `time.time()`, in place of train.hours."""
        self._workers: Workers = parent._workers if parent else self.enter_context(Workers())
        self._twin = parent if parent and has_same_rows(parent.config, config) else None
        self._others = OtherRuns(self, partial(Session, parent=self))
        self.is_other = False
        """Whether the run is only read, for another config's sake."""

    @cached_property
    def root(self) -> str:
        return self.source.locate()

    @cached_property
    def competition(self) -> Competition:
        if self._twin:
            return self._twin.competition
        return load_competition(self.config.task, self.root, self.paths.cache, self.config.model.metadata)

    @cached_property
    def metric(self) -> Metric:
        return metric_for(self.competition.task)

    @cached_property
    def fold_store(self) -> FoldStore:
        config, run = self.config, self.run
        copies = earlier_copies(config.train.resume_from or mounts.inputs(), run.name)
        runs = list(dict.fromkeys([run, *copies, *run.all_runs()]))
        return FoldStore(config.folds, config.task, self.root, self.shard_store, self.paths, runs)

    @cached_property
    def folds(self) -> FoldTable:
        if self.fold_store.is_new:
            self.fold_store.describe()
        return self.fold_store.table

    @cached_property
    def truth(self) -> Truth:
        ids, rows = self.competition.ids, self.competition.train
        labels = target_for(self.competition.task).held_out(self.competition.labels, rows, self.folds.folds)
        return Truth.of(
            ids[rows], labels, self.folds.folds, self.folds.groups, self.competition.answers_of(rows)
        )

    @cached_property
    def shard_store(self) -> ShardStore:
        config, skip = self.config, self.config.task.on_missing == "skip"
        return ShardStore(self.competition, config.recipe.input, config.shards, self.paths, skip=skip)

    @cached_property
    def shards(self) -> ShardSet:
        return self.shard_store.ensure()

    @cached_property
    def rows(self) -> Rows:
        """Every row by its content. The first time, that reads all the images."""
        if self._twin:
            return self._twin.rows
        columns = self.config.model.metadata, self.config.train.label_columns
        return rows_of(self.competition, self.shard_store.digests(), *columns)

    @cached_property
    def lineage(self) -> Lineage:
        config = self.config
        recipe = config.recipe_settings(), config.recipe, len(config.task.extra)
        today = Provenance.of(self.run, *recipe, self.competition, self.folds, self.rows)
        return Lineage(self.run, today, config.model.pretrained, self._others.models, self._others.predict)

    @cached_property
    def folder_claim(self) -> Claim:
        return Claim.of(self.lineage, self.config.recipe_keys(), self.shard_store)

    def claim(self) -> Claim:
        """Take the run's folder for this config, or refuse if it holds another's work."""
        config, recipe = self.config, self.config.recipe_keys()
        dumped = config.model_dump(mode="json", exclude_unset=True)
        record = RunRecord(
            key=key_of(recipe), recipe=recipe, config=dumped, directory=str(Path.cwd()), task=self.metric.task
        )
        self.folder_claim.take(record, config.train.resume_from, mounts.inputs())
        self.fold_store.copy_to(self.run)
        return self.folder_claim

    def train(self, fold: int | None, *, same_data: bool = False) -> list[FitResult]:
        """Train one fold or all, but for the models that are finished.

        Those may be older than the data, unless there is more to train or `same_data` is asked for.
        """
        self._start_workers(fold)
        claim = self.claim()
        check_fold(fold, self.folds.count)
        device, fits = self.config.device, wanted_fits(self.config.train, self.folds.count, fold)
        results = {result.fit: result for result in self.run.results()}
        if device.fill_cores and device.mode == "folds":
            fits = with_extra_seeds(fits, list(results), lambda: choose(device).cores)
        if same_data or not results.keys() >= set(fits):
            claim.require_same_data()
        # Under torchrun only the first machine has the results, so each rank must ask about every fit.
        if pending := [fit for fit in fits if fit not in results or launched_ranks() > 1]:
            results |= {result.fit: result for result in self._train(pending)}
        return [results[fit] for fit in fits]

    def validate(self, results: Sequence[FitResult]) -> list[FitResult]:
        """`results` with the scores that today's labels, images and metric give them, without TTA."""
        models = self.models(results)
        self._predict(models, requests := models.plain())
        scores = {r.fit: score_of(models.read(r), self.competition, self.metric) for r in requests}
        return [result.model_copy(update={"score": scores.get(result.fit)}) for result in results]

    def predict(self, results: Sequence[FitResult]) -> PredictionRecord:
        """Predict the out-of-fold and test rows with these finished models, and average them."""
        models, options = self.models(results), self.config.predict
        for note in models.notes:
            console.warn(f"{note}.")
        self._predict(models, models.requests(options))
        record = average_fits(models, options, self.metric)
        if not self.is_other:  # A blend's table gives its members' scores, by name.
            say_score(record, self.metric.task.metric.name)
        return record

    def embeddings(
        self, rows: np.ndarray | None = None, *, flip: int = 0, crop: Crop | None = None
    ) -> np.ndarray:
        """(rows, features) of the untrained model, by default for all rows. A skipped image's are NaN."""
        rows = np.arange(len(self.competition.ids)) if rows is None else np.asarray(rows, np.int64)
        plan = choose(self.config.device)
        pool, views = self.pool(plan, plan.cores), Views((crop or Crop(),), (flip,))
        return Dispatcher(plan, pool).embed(self.job(plan, pool.processes), rows, views)[0]

    def stored_oof(self, run: RunFolder) -> StoredOof:
        """Any run's out-of-fold predictions, checked against its weights and today's rows."""
        return self._others.stored_oof(run)

    def blend(self, fold: int | None, accept: Accept | None = None) -> BlendRecord:
        if not self.config.ensemble.members:
            self._start_workers(fold)
        config, truth, files = self.config, self.truth, self.paths.blend(self.config.name)
        columns = stack_columns(config.ensemble, self.competition, truth, config.task.group)
        blender = Blender(
            config.ensemble, self.metric, files, self.competition, config.task, self.root, columns
        )
        check_fold(fold, self.folds.count)
        members = read_members(config.ensemble, self.run, self.competition, partial(self._predict_run, fold))
        parts = self._blend_parts([member.run for member in members], columns.needed, data=True, images=True)
        return blender.blend(truth, members, fold, parts, accept)

    def stored_blend(self, *, images: bool = True) -> BlendRecord | None:
        """This config's blend, which is refused if anything at hand has changed since. Nothing is fetched."""
        if record := BlendRecord.find(path := self.paths.blend(self.config.name).record):
            runs = [member.run for member in record.members]
            columns = record.stacking.columns if record.stacking else ()
            parts = self._blend_parts(runs, columns, data=False, images=False)
            with suppress(InputError):  # Someone who trains on Kaggle may have only the sample submission.
                parts = self._blend_parts(runs, columns, data=bool(self.source.at_hand()), images=images)
            require_fresh(record, path, parts)
        return record

    def bundle(self) -> Package:
        config = self.config
        settings = rerun_settings(config.name, config.task, config.model.metadata, config.kaggle.rerun_hours)
        if not self.stored_blend(images=False):
            self.blend(None)
        for_images = libraries.for_folders(self.source.at_hand(), [config.task.test_images])
        return build_bundle(config.name, settings, self.paths, for_images | set(config.kaggle.libraries))

    def job(self, plan: DevicePlan, loaders: int = 1) -> Job:
        """What a worker needs in order to train or predict. It packs the shards."""
        config, until = self.config, self.stop_at or deadline(self.config.train.hours, plan, self._started)
        data = self.competition, self.folds, self.shards, self.rows.pixels
        return Job(self.run, config.recipe, config.loader, *data, self.paths.cache, {}, until, loaders)

    def training_job(self, fits: Sequence[Fit], plan: DevicePlan, loaders: int = 1) -> Job:
        """`job`, with what each of `fits` is made from, which is put on record."""
        sources = {fit: self.lineage.sources(fit) for fit in fits}
        job = self.job(plan, loaders)
        skipped = self.rows.ids[~job.shards.usable]
        begin = self.folder_claim.begin
        return replace(job, sources={fit: begin(fit, sources[fit], skipped) for fit in fits})

    def preflight_arguments(self, fits: int) -> tuple[Any, ...]:
        recipe = self.config.recipe
        images = self.shard_store.files.sample(recipe.input.stored_size)
        return recipe, self.competition, fits, self.paths.data, images

    def _start_workers(self, fold: int | None) -> None:
        """If there seems to be training to do, torch is imported while the folds are made."""
        _ = self.metric  # A mistake in the tables leaves no folder for the log.
        with suppress(InputError):  # Each is raised again in its turn.
            finished = {result.fit for result in self.run.results()}
            if pending := set(wanted_fits(self.config.train, self.config.folds.count, fold)) - finished:
                self.pool(choose(self.config.device), len(pending)).start()

    def _train(self, fits: list[Fit]) -> list[FitResult]:
        plan = choose(self.config.device)
        for fit in fits:  # A leak is refused before the device starts.
            self.lineage.sources(fit)
        workers = Dispatcher(plan, self.pool(plan, len(fits)))
        cores = workers.preflight(self.preflight_arguments(len(fits)))
        return workers.train(self.training_job(fits, plan, workers.pool.processes), fits, cores)

    def _predict(self, models: RunModels, requests: list[Request]) -> None:
        if not (pending := outdated(requests)):
            return
        for model in models.models if self.is_other else ():
            model.require_same_code()
        plan = choose(self.config.device)
        if launched_ranks() > 1:  # The other ranks left when the training ended.
            plan = plan.one_core()
        pool = self.pool(plan, len(pending))
        Dispatcher(plan, pool).predict(self.job(plan, pool.processes), models, requests, pending)

    def _predict_run(self, fold: int | None, run: RunFolder) -> PredictionRecord:
        return self.predict(self.train(fold)) if run == self.run else self._others.predict(run)

    def models(self, results: Sequence[FitResult]) -> RunModels:
        """These finished models, on today's data."""
        today = self.lineage.today
        models = {model.fit: model for model in open_models(self.run, today)}
        return today.on_todays_data(self.run, [models[r.fit] for r in results], own=not self.is_other)

    def _blend_parts(
        self, runs: Sequence[str | None], columns: Sequence[str], *, data: bool, images: bool
    ) -> Parts:
        parts = member_parts(self.config.ensemble, map(self.run.beside, filter(None, runs)))
        if data:
            parts |= table_parts(self.competition) | column_parts(self.competition, columns)
        if data and images and any(runs):
            parts |= image_parts(self.competition, self.config.task.image_options, self.paths.cache)
        return parts

    def kill_workers(self) -> None:
        """Whatever they are doing. The next stage starts new ones."""
        self._workers.__exit__(OutOfTime, OutOfTime("The time is up."), None)

    def pool(self, plan: DevicePlan, tasks: int) -> WorkerPool:
        if plan.mode == "data":
            check_batch(self.config.train.batch_size, plan.cores)
        return self._workers.pool(plan, self.config.device, self.run.log, tasks)
