"""The path from pixels to predictions, for validation, `predict` and the bundle alike."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from foldwise.core import plugins
from foldwise.data.augment.on_device import to_input
from foldwise.data.loader import Loader
from foldwise.device.base import Device
from foldwise.inference import tta
from foldwise.inference.tta import Views
from foldwise.modeling.checkpoint import load_network
from foldwise.modeling.spec import ModelSpec

Observer = Callable[[np.ndarray, np.ndarray], None]
"""Gets the rows of this process in each batch, and their logits from each model's first view."""


class EvalStep:
    """The evaluation step of a network that is already on `device`: one graph for every batch and flip."""

    def __init__(self, network: nn.Module, spec: ModelSpec, device: Device) -> None:
        self.spec, self.device, self.network = spec, device, network
        self.normalisation = device.put(torch.tensor(spec.mean)), device.put(torch.tensor(spec.std))
        self._step = device.compile(
            self._logits,
            lambda: [*network.parameters(), *network.buffers(), *self.normalisation],
            pure=not plugins.is_plugin(spec.model.name),
        )

    @classmethod
    def load(cls, checkpoint: Path, device: Device) -> Self:
        network, spec = load_network(checkpoint)
        return cls(device.place(network), spec, device)

    def start(self, images: np.ndarray, flips: Sequence[int], columns: pd.DataFrame) -> list[Tensor]:
        """Hand a batch and its rows' table columns to the device, without waiting for it."""
        if self.network.training:
            self.network.eval()
        inputs = {"images": self.device.put_rows(images)}
        if self.spec.metadata.width:
            inputs["metadata"] = self.device.put_rows(self.spec.metadata.encode(columns))
        started = [self._step(inputs | {"moves": self.device.put(np.array(tta.bits(f)))}) for f in flips]
        return [logits for logits in started if logits is not None]

    def finish(self, started: list[Tensor]) -> np.ndarray:
        """Predictions of shape (len(started), rows, outputs)."""
        return self.spec.head.predictions(self.logits(started))

    def logits(self, started: list[Tensor]) -> np.ndarray:
        return np.stack([self.device.get_rows(logits) for logits in started])

    @torch.no_grad()
    def _logits(self, inputs: dict[str, Tensor]) -> Tensor:
        images = to_input(tta.flipped(inputs["images"], inputs["moves"]), None, *self.normalisation)
        with self.device.forward_pass():
            return self.network(images, inputs.get("metadata")).float()


def predict(
    models: Sequence[EvalStep],
    loader: Loader,
    rows: np.ndarray,
    views: Views,
    columns: pd.DataFrame,
    before_batch: Callable[[int], None] = lambda step: None,
    observe: Observer | None = None,
) -> np.ndarray:
    """For each of `rows`, the mean over `views` and over `models`, which share one InputSpec.

    Each row is predicted exactly once, whatever the batch size and the core count.
    """
    spec = models[0].spec
    columns = columns.filter([column.name for column in spec.metadata.columns])
    started = []
    for step, crops in enumerate(loader.evaluate(rows, views.crops)):
        before_batch(step)
        table = columns.iloc[crops[0].rows]
        logits = [[x for crop in crops for x in m.start(crop.images, views.flips, table)] for m in models]
        started.append((crops[0].rows, crops[0].mask, logits))
    # Read only now, so that the device never waits for the host between batches.
    own = []
    for batch_rows, mask, logits in started:
        means = []
        for model, tensors in zip(models, logits, strict=True):
            read = model.logits(tensors)
            if observe:
                observe(batch_rows[mask], read[0][mask])
            means.append(model.spec.head.predictions(read).mean(0))
        own.append(np.mean(means, axis=0)[mask])
    in_order = [share for batch in zip(*models[0].device.peers.gather(own), strict=True) for share in batch]
    return np.concatenate(in_order or [np.empty((0, len(spec.task.outputs)), np.float32)])
