"""In a worker: a frozen backbone's pooled features. Each picture is computed once, and then read."""

import hashlib
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from foldwise.artifacts.embeddings import EmbeddingCache
from foldwise.artifacts.origin import UNREADABLE, digest64
from foldwise.config.training import ProbeConfig
from foldwise.core import top_k
from foldwise.core.contents import content_key
from foldwise.core.errors import FoldwiseError, OutOfTime, some
from foldwise.core.records import key_of
from foldwise.core.top_k import Values
from foldwise.data.augment.scaling import statistics
from foldwise.device.shortcuts import takes_shortcuts, use_quicker_layers
from foldwise.inference.predict import EvalStep, predict
from foldwise.inference.tta import Views
from foldwise.modeling.backbone import Weights, backbone_part
from foldwise.modeling.checkpoint import load_network, read_checkpoint, read_gallery
from foldwise.modeling.gallery import Gallery
from foldwise.modeling.network import Network, build_segmenter, network_for, seed_host, with_preprocessing
from foldwise.modeling.spec import Metadata, ModelSpec
from foldwise.modeling.transformers_backbone import is_transformers
from foldwise.runtime.context import WorkerContext
from foldwise.runtime.heartbeat import Stopped
from foldwise.runtime.job import Job
from foldwise.targets.output import OutputTransform

_AS_THEY_ARE = OutputTransform(link="linear", names=["features"])
_LAYER = ("classifier.linear.weight", "classifier.linear.bias")
_CHUNK_SECONDS = 5.0
"""Chunks grow until one takes this long, which is about what a kill loses."""
_MOST_CELLS = 1 << 24
"""Of predictions, at a time."""


class Features(nn.Module):
    """What a network's last layer sees. A plug-in may have its own, so this listens in on it."""

    def __init__(self, network: Any) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: Tensor, metadata: Tensor | None) -> Tensor:
        if self.network.classifier or self.network.decoder:
            return self.network.features(images)
        head, seen = set(self.network.head_parameters()), []
        last = next(layer for layer in self.network.modules() if head & set(layer.parameters(recurse=False)))
        with last.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0])):
            self.network(images)
        return seen[-1].reshape(len(images), -1)


@dataclass
class Embedder:
    """The network is asked for, and goes to the device, only if some row is not in the cache."""

    context: WorkerContext
    job: Job
    spec: ModelSpec
    weights: Weights
    """The network's, on the host."""
    width: int
    network: Callable[[], Network]

    @classmethod
    def build(cls, context: WorkerContext, job: Job, start: Path | None = None) -> Self:
        """The recipe's untrained model, or that in `start`. Nothing in it depends on a fold or a seed."""
        context.heartbeat.beat("building the model", slow=True)
        model, task = job.recipe.model, job.competition.task
        items = "mean" if model.learns_items else model.items
        recipe = job.recipe.changed(
            model={"probe": model.probe or ProbeConfig(views="plain"), "items": items}
        )
        spec = ModelSpec.of(recipe, task, _AS_THEY_ARE, Metadata())
        if spec.input.scale == "train":
            rows = job.competition.train[job.shards.usable[job.competition.train]]
            mean, std = (tuple(each.tolist()) for each in statistics(job.shards, rows, spec.input))
            spec = spec.model_copy(update={"mean": mean, "std": std})
        seed_host(0)
        if task.masks and not is_transformers(model.name):
            network = build_segmenter(model, spec.input, len(task.outputs))
        else:
            network = network_for(spec, read_checkpoint(start)[0] if start else None)
        with torch.no_grad():
            width = network.features(torch.zeros(1, *spec.input.network_shape)).shape[1]
        weights = {name: tensor.clone() for name, tensor in network.state_dict().items()}
        return cls(context, job, with_preprocessing(spec, network), weights, width, lambda: network)

    def features(self, rows: np.ndarray, views: Views) -> np.ndarray:
        """float32, (views, rows, features). A row whose image was skipped is NaN."""
        usable = self.job.shards.usable[rows]
        pixels, first, places = np.unique(self._pixels[rows[usable]], return_index=True, return_inverse=True)
        singles = [Views((crop,), (flip,)) for crop in views.crops for flip in views.flips]
        values = np.full((len(singles), len(rows), self.width), np.nan, np.float32)
        for view, into in zip(singles, values, strict=True):
            into[usable] = self._of_view(rows[usable][first], pixels, view)[places]
        return values

    def _of_view(self, rows: np.ndarray, pixels: np.ndarray, view: Views) -> np.ndarray:
        context, job, peers = self.context, self.job, self.context.device.peers
        context.heartbeat.beat("reading embeddings", slow=True)
        cache = EmbeddingCache.of(job.cache, self._key, view, self.width)
        values = peers.broadcast(cache.read(pixels) if peers.is_main else np.empty(0))
        missing = np.flatnonzero(np.isnan(values[:, 0]))
        missing = missing[np.argsort(rows[missing])]  # Shards are read from end to end.
        batch_size, title = job.recipe.train.batch_size, f"Embedding, {view.names[0]}"
        done, size = 0, batch_size

        def beat(step: int) -> None:
            slow, seen = done < 2 * batch_size, done + step * batch_size
            context.heartbeat.beat("embedding", slow=slow, done=seen, total=len(missing), title=title)

        while done < len(missing):
            context.heartbeat.check(job.deadline, peers)
            beat(0)
            chunk, started = missing[done : done + size], time.monotonic()
            loader, columns = context.loader(job), job.competition.columns
            values[chunk] = predict([self._step], loader, rows[chunk], view, columns, beat)
            self._require_finite(rows[chunk], values[chunk])
            if peers.is_main:
                cache.add(pixels[chunk], values[chunk])
            seconds = peers.broadcast(time.monotonic() - started)
            done, size = done + len(chunk), size * (2 if seconds < _CHUNK_SECONDS else 1)
        return values

    def _require_finite(self, rows: np.ndarray, values: np.ndarray) -> None:
        if len(broken := rows[~np.isfinite(values).all(1)]):
            raise FoldwiseError(
                f"The features of {self.job.recipe.model.name} are not finite for "
                f"{some(self.job.competition.ids[broken], 3)}.",
                "Try device.precision=fp32, or other weights.",
            )

    @cached_property
    def _step(self) -> EvalStep:
        device, task = self.context.device, self.spec.task.model_copy(update={"masks": None})
        spec = self.spec.model_copy(update={"task": task, "head": _AS_THEY_ARE, "metadata": Metadata()})
        features = Features(self.network())
        if takes_shortcuts(device.plan, self.job.recipe):
            use_quicker_layers(features)  # The padding stays, so a row's bits do not depend on its chunk.
        return EvalStep(device.place(features), spec, device)

    @cached_property
    def _pixels(self) -> np.ndarray:
        """Shards may outlive all record of their images. A row is then known by its place in them."""
        known, shards = self.job.pixels, self.job.shards
        places = np.arange(len(shards), dtype=np.uint64) ^ np.uint64(digest64(shards.key.encode()))
        return np.where(known > UNREADABLE, known, places)

    @cached_property
    def _key(self) -> str:
        weights = hashlib.sha256()
        for name, tensor in sorted(backbone_part(self.weights).items()):
            weights.update(name.encode())
            weights.update(tensor.contiguous().flatten().view(torch.uint8).numpy().data)
        spec, options = self.spec, self.spec.image_options
        which = spec.model.name if spec.source is None else [spec.source, spec.model.name.rpartition(":")[2]]
        code = which, content_key([spec.model.name, getattr(options, "hook", None)])
        model = spec.model.model_dump(
            mode="json", include={"args", "pooling", "items"}, exclude_defaults=True
        )
        seen = spec.input.shape, spec.resize, spec.stored_size, options, spec.mean, spec.std
        arithmetic = self.job.shards.storage, self.context.device.precision
        return key_of(weights.hexdigest(), code, model, seen, arithmetic, bool(spec.task.masks))


@dataclass(frozen=True)
class Probe:
    """A linear layer over an Embedder's features and the table's columns, on the host."""

    embedder: Embedder
    spec: ModelSpec
    weight: np.ndarray
    bias: np.ndarray
    gallery: Gallery | None = None

    @classmethod
    def load(cls, context: WorkerContext, job: Job, checkpoint: Path) -> Self:
        weights, spec = read_checkpoint(checkpoint)
        weight, bias = (weights[name].numpy() for name in _LAYER)
        width = weight.shape[1] - spec.metadata.width
        embedder = Embedder(context, job, spec, weights, width, lambda: load_network(checkpoint)[0])
        return cls(embedder, spec, weight, bias, read_gallery(checkpoint) if spec.head.embeds else None)

    def weights(self) -> Weights:
        """Of the whole network."""
        layer = map(torch.from_numpy, (self.weight, self.bias))
        return self.embedder.weights | dict(zip(_LAYER, layer, strict=True))

    def logits(self, features: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """(views, rows, outputs), or embeddings of length 1 if the head embeds."""
        columns = self.spec.metadata.encode(self.embedder.job.competition.columns.iloc[rows])
        of_image, of_columns = np.split(self.weight.T, [self.embedder.width])
        logits = features @ of_image + columns @ of_columns + self.bias
        if self.spec.head.embeds:
            logits /= np.linalg.norm(logits, axis=-1, keepdims=True) + 1e-6
        return logits

    def predict(self, rows: np.ndarray, views: Views, kept: int = 0) -> Values:
        """What `inference.predict` gives with the whole network."""
        features, head, gallery, parts = self.embedder.features(rows, views), self.spec.head, self.gallery, []
        step = max(_MOST_CELLS // max(len(head.names), len(gallery.classes) if gallery else 0), 1)
        for start in range(0, max(len(rows), 1), step):
            self.embedder.context.heartbeat.beat("predicting")
            logits = self.logits(features[:, start : start + step], rows[start : start + step])
            values = gallery.similarities(logits, len(head.names)) if gallery else head.predictions(logits)
            parts.append(top_k.keep(values.mean(0), kept) if kept else values.mean(0))
        return top_k.stacked(parts)


def embed_rows(
    context: WorkerContext, job: Job, rows: np.ndarray, views: Views, checkpoint: Path | None
) -> np.ndarray:
    """(views, rows, features), by the recipe's untrained model, or by the probe in `checkpoint`."""
    context.heartbeat.beat("loading the model", slow=True)
    embedder = Probe.load(context, job, checkpoint).embedder if checkpoint else Embedder.build(context, job)
    try:
        return embedder.features(rows, views)
    except Stopped as stop:
        raise OutOfTime(f"Stopped {stop}, while embedding the images. What is done is saved.") from None
