"""Linear probes: a head on cached embeddings for each fit, saved as any other finished model is."""

import time
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import lru_cache, partial
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from foldwise.artifacts.runs import Epoch, Fit, FitResult
from foldwise.core import console, top_k
from foldwise.core.errors import FoldwiseError, OutOfTime
from foldwise.core.files import locked
from foldwise.core.top_k import TopK
from foldwise.device.peers import Peers
from foldwise.inference.average import score_of
from foldwise.inference.embeddings import Embedder, Probe
from foldwise.inference.fits import held_out
from foldwise.inference.tta import Views
from foldwise.modeling.backbone import Weights
from foldwise.modeling.gallery import Gallery
from foldwise.modeling.linear_head import Examples, LinearFit, whitening
from foldwise.modeling.network import EMBEDDING
from foldwise.runtime.context import WorkerContext
from foldwise.runtime.heartbeat import Stopped
from foldwise.runtime.job import Job
from foldwise.targets import metric_for
from foldwise.training.fold_data import fold_data_for
from foldwise.training.monitor import LossMeter
from foldwise.training.state import criterion_for
from foldwise.training.trainer import save_fit, seed_of


def fit_probes(context: WorkerContext, job: Job, fits: Sequence[Fit]) -> list[FitResult]:
    """Fits that start from the same weights share one backbone."""
    embedder = lru_cache(1)(partial(Embedder.build, context, job))
    return [_fit_probe(context, job, fit, embedder) for fit in fits]


def _fit_probe(
    context: WorkerContext, job: Job, fit: Fit, embedder: Callable[[Path | None], Embedder]
) -> FitResult:
    folder, peers = job.run.fit(fit), context.device.peers
    with locked(folder.path, wait=False) if peers.is_main else nullcontext():
        if finished := peers.broadcast(FitResult.find(folder.result)):
            return finished
        try:
            return _ProbeFit(embedder(job.sources[fit].start), fit).run()
        except Stopped as stop:
            raise OutOfTime(f"Stopped {stop}, in {fit}. The embeddings so far are saved.") from None


class _ProbeFit:
    """Several processes share the embedding. Each then fits the same head, and the first saves it."""

    def __init__(self, embedder: Embedder, fit: Fit) -> None:
        self._embedder, self._context, self._job, self._fit = embedder, embedder.context, embedder.job, fit
        assert self._job.recipe.model.probe
        self._options, self._data = self._job.recipe.model.probe, fold_data_for(self._job, fit)
        self._spec = embedder.spec.model_copy(
            update={"head": self._data.spec.head, "metadata": self._data.spec.metadata}
        )
        self._criterion = criterion_for(self._job.recipe.train, self._data).eval().requires_grad_(False)
        self._prototypes: Weights = {}

    def run(self) -> FitResult:
        job, fit, data, embedder = self._job, self._fit, self._data, self._embedder
        started, valid = time.monotonic(), data.valid[job.shards.usable[data.valid]]
        plain = embedder.features(valid, Views())
        features = embedder.features(data.train, Views.of(self._options.as_tta))
        self._beat()
        probe, loss, how = (self._whiten if self._spec.head.embeds else self._fit_linear)(features)
        fitted, meter = time.monotonic(), LossMeter(self._criterion.cpu(), data.targets, Peers())
        oof = None if fit.fold is None else held_out(self._context, job, fit, probe, Views())
        if not probe.gallery:
            meter.add(valid, probe.logits(plain, valid)[0])
        metric = metric_for(job.competition.task)
        score = score_of(oof, job.competition, metric) if oof else None
        epoch = Epoch(
            epoch=0,
            loss=loss,
            valid_loss=meter.mean(),
            score=score,
            lr=0.0,
            images=len(data.train),
            data_seconds=0.0,
            compile_seconds=0.0,
            step_seconds=fitted - started,
            valid_seconds=time.monotonic() - fitted,
        )
        scored = "" if score is None else f"  {metric.name} {score:.4f}"
        console.say(f"{fit}  probe on {embedder.width:,} features  {how}  loss {loss:.4f}{scored}")
        self._context.heartbeat.beat("saving the model", slow=True)
        return save_fit(
            self._context,
            job,
            fit,
            weights=probe.weights() | self._prototypes,
            spec=self._spec,
            gallery=probe.gallery,
            oof=oof,
            metric=metric.name,
            score=score,
            history=[epoch],
            epoch_choice="last",
        )

    def _fit_linear(self, features: np.ndarray) -> tuple[Probe, float, str]:
        job, data, device = self._job, self._data, self._context.device
        # L-BFGS reads a number back at every step, which would stall XLA.
        place = device.target if device.plan.kind == "cuda" else torch.device("cpu")
        columns = np.repeat(data.metadata[None, data.train], len(features), 0)
        examples = Examples(
            torch.from_numpy(np.concatenate([features, columns], 2)).to(place),
            data.targets.take(data.train),
            np.ones(len(data.train)) if data.sampling_weights is None else data.sampling_weights,
        )
        outputs = len(data.spec.head.names)
        linear = LinearFit(examples, columns.shape[2], self._criterion.to(place), outputs, self._beat)
        groups = np.full(len(job.competition.ids), -1)
        groups[job.competition.train] = job.folds.groups
        decay = self._options.weight_decay or linear.best_decay(groups[data.train], seed_of(self._fit.seed))
        layer, loss = linear.fit(decay)
        if not np.isfinite(loss):
            raise FoldwiseError(
                f"{self._fit}: the probe's loss is not finite.",
                "Choose another train.loss, or set a larger model.probe.weight_decay.",
            )
        return Probe(self._embedder, self._spec, *layer), loss, f"weight decay {decay:.2g}"

    def _whiten(self, features: np.ndarray) -> tuple[Probe, float, str]:
        """For nearest neighbours. An individual's mean is its prototype, for a run that starts from this."""
        rows, outputs = self._data.train, len(self._spec.head.names)
        targets = self._data.targets.take(rows)
        classes = top_k.highest(TopK(targets.cells))[0]
        weight, bias = whitening(torch.from_numpy(features), classes, EMBEDDING)
        probe = Probe(
            self._embedder, self._spec, np.pad(weight, [(0, 0), (0, self._spec.metadata.width)]), bias
        )
        embeddings = probe.logits(features[:1], rows)
        sums = np.random.default_rng(0).normal(0, 1e-3, (outputs, EMBEDDING)).astype(np.float32)
        np.add.at(sums, classes, embeddings[0])
        self._prototypes = {"prototypes.weight": (means := functional.normalize(torch.from_numpy(sums)))}
        examples = Examples(torch.from_numpy(embeddings), targets, np.ones(len(rows)))
        loss = float(examples.loss(self._criterion, means.T, torch.zeros(outputs)))
        return replace(probe, gallery=Gallery.of(embeddings[0], classes)), loss, "whitened"

    def _beat(self) -> None:
        self._context.heartbeat.beat("fitting the head", slow=True)
        if self._context.device.peers.count == 1:  # Several could not agree on the step at which to stop.
            self._context.heartbeat.check(self._job.deadline, Peers())
