"""The path from pixels to predictions, for validation, `predict` and the bundle alike."""

from collections import deque
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from foldwise.core import plugins, top_k
from foldwise.core.top_k import Values
from foldwise.data.augment.on_device import to_input
from foldwise.data.loader import Loader
from foldwise.device.base import Device
from foldwise.inference import tta
from foldwise.inference.masks import predict_masks
from foldwise.inference.tta import Views
from foldwise.modeling.checkpoint import load_network, read_gallery
from foldwise.modeling.gallery import Gallery
from foldwise.modeling.spec import ModelSpec

Observer = Callable[..., None]
"""Gets this process's rows of each batch, their logits from each model's first view, and any masks."""
_MOST_WAITING = 1 << 24
"""Logits that are not read yet. Until there are this many, the device never waits for the host."""


class EvalStep:
    """The evaluation step of a network that is already on `device`: one graph for every batch and flip."""

    def __init__(self, network: nn.Module, spec: ModelSpec, device: Device) -> None:
        self.spec, self.device, self.network = spec, device, network
        self.gallery: Gallery | None = None
        """A network that embeds predicts by this. Until it has one, it predicts its embeddings."""
        self.normalisation = device.put(torch.tensor(spec.mean)), device.put(torch.tensor(spec.std))
        pure = not plugins.is_plugin(spec.model.name)
        self._step = device.compile(self._logits, self._state, pure=pure, watch=[] if pure else [network])

    @classmethod
    def load(cls, checkpoint: Path, device: Device) -> Self:
        network, spec = load_network(checkpoint)
        step = cls(device.place(network), spec, device)
        step.gallery = read_gallery(checkpoint) if spec.head.embeds else None
        return step

    def start(self, images: np.ndarray, flips: Sequence[int], columns: pd.DataFrame) -> list[Tensor]:
        """Hand a batch and its rows' table columns to the device, without waiting for it."""
        if self.network.training:
            self.device.release(self._state())  # A plug-in's `eval` may fold layers into one another.
            self.network.eval()
        inputs = {"images": self.device.put_rows(images)}
        if self.spec.metadata.width:
            inputs["metadata"] = self.device.put_rows(self.spec.metadata.encode(columns))
        started = [self._step(inputs | {"moves": self.device.put(np.array(tta.bits(f)))}) for f in flips]
        return [logits for logits in started if logits is not None]

    def finish(self, started: list[Tensor]) -> np.ndarray:
        """Predictions of shape (len(started), rows, outputs)."""
        return self.predictions(self.logits(started))

    def predictions(self, logits: np.ndarray) -> np.ndarray:
        head = self.spec.head
        if not head.embeds:
            return head.predictions(logits)
        return self.gallery.similarities(logits, len(head.names)) if self.gallery else logits

    def logits(self, started: list[Tensor]) -> np.ndarray:
        return np.stack([self.device.get_rows(logits) for logits in started])

    def _state(self) -> list[Tensor]:
        return [*self.network.parameters(), *self.network.buffers(), *self.normalisation]

    @torch.no_grad()
    def _logits(self, inputs: dict[str, Tensor]) -> Tensor:
        images = to_input(tta.flipped(inputs["images"], inputs["moves"]), None, *self.normalisation)
        network: Any = self.network
        with self.device.forward_pass():
            return (network.embed if self.spec.head.embeds else network)(
                images, inputs.get("metadata")
            ).float()


def predict(
    models: Sequence[EvalStep],
    loader: Loader,
    rows: np.ndarray,
    views: Views,
    columns: pd.DataFrame,
    before_batch: Callable[[int], None] = lambda step: None,
    observe: Observer | None = None,
    kept: int = 0,
) -> Values:
    """For each of `rows`, the mean over `views` and over `models`, which share one InputSpec.

    Each row is predicted exactly once, whatever the batch size and the core count.
    With `kept`, each model keeps only so many classes a row, as its file of predictions does.
    """
    spec = models[0].spec
    if spec.task.masks:
        return predict_masks(
            models, loader.images, loader.own_batch, rows, views.flips, before_batch, observe
        )
    columns = columns.filter([column.name for column in spec.metadata.columns])

    def read(batch_rows: np.ndarray, mask: np.ndarray, logits: list[list[Tensor]]) -> Values:
        means = []
        for model, tensors in zip(models, logits, strict=True):
            values = model.logits(tensors)
            if observe:
                observe(batch_rows[mask], values[0][mask])
            means.append(model.predictions(values).mean(0)[mask])
        if not kept:
            return np.mean(means, axis=0)
        return top_k.mean([top_k.keep(one, kept) for one in means], [m.spec.head.absent for m in models])

    own, waiting = [], deque[Any]()
    for step, crops in enumerate(loader.evaluate(rows, views.crops)):
        before_batch(step)
        if models[0].device.shortcuts:
            crops = tuple(crop.without_padding() for crop in crops)
        table = columns.iloc[crops[0].rows]
        logits = [[x for crop in crops for x in m.start(crop.images, views.flips, table)] for m in models]
        waiting.append((crops[0].rows, crops[0].mask, logits))
        if (len(waiting) - 1) * sum(x.numel() for tensors in logits for x in tensors) > _MOST_WAITING:
            own.append(read(*waiting.popleft()))
    own += [read(*batch) for batch in waiting]
    in_order = [share for batch in zip(*models[0].device.peers.gather(own), strict=True) for share in batch]
    return top_k.stacked(in_order or [top_k.repeated(np.zeros(len(spec.task.outputs), np.float32), 0, kept)])
